# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Fetches the servers that tests use; source it after kernels.sh. Installing their packages would
# start them on the host, so they are only unpacked.
: "${checkout:?}" "${dev_cache:?}"

unpack_services() {
	apt_update_once
	unpack_packages "$1" auditd nginx redis-server redis-tools
}

unpack_prometheus() {
	apt_update_once
	unpack_packages "$1" prometheus
}

# Packs Debian's memcached and MariaDB with their units, and an empty database, for a guest to unpack.
pack_servers() {
	apt_update_once
	unpack_packages "$1" memcached mariadb-{server,server-core,client,client-core}
	mkdir -p "$1/var/lib/mysql" "$1/etc/mysql"
	"$1/usr/bin/mariadb-install-db" --no-defaults --basedir="$1/usr" --datadir="$1/var/lib/mysql" --force \
		--innodb-log-file-size=4M --auth-root-authentication-method=normal --skip-test-db >/dev/null
	cp "$1/usr/share/memcached/memcached.conf.default" "$1/etc/memcached.conf"
	tar -C "$1" -cf "$1/servers.tar" --owner=0 --group=0 lib/systemd/system/{memcached,mariadb}.service etc/memcached.conf \
		etc/mysql var/lib/mysql usr/{sbin/mariadbd,share/memcached,share/mysql} \
		usr/bin/{memcached,mariadb-slap,galera_recovery,my_print_defaults}
}

# need_packed_servers: links target/guest/servers.tar to them.
need_packed_servers() {
	need_packages libevent-2.1-7 libnuma1 libpcre2-8-0 libpmem1 libsasl2-2 liburing2 perl systemd
	cached "$dev_cache/servers" pack_servers
	ln -sfn "$dev_cache/servers/servers.tar" "$checkout/target/guest/servers.tar"
}

# need_promtool: puts it on the PATH.
need_promtool() {
	cached "$dev_cache/prometheus" unpack_prometheus
	PATH=$PATH:$dev_cache/prometheus/usr/bin
}

# need_services: links target/guest/services to their files.
need_services() {
	need_packages libatomic1 libauparse0 libcap-ng0 libjemalloc2 liblzf1 libpcre2-8-0 libssl3 libsystemd0 wrk
	cached "$dev_cache/services" unpack_services
	mkdir -p "$checkout/target/guest"
	ln -sfn "$dev_cache/services" "$checkout/target/guest/services"
}
