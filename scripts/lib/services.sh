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
