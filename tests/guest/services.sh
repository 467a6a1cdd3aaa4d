#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Debian's memcached and MariaDB, under their own units and the real systemd, get their pthread
# policies from a persisted plan, and have them again in the next boot.
# usage: services.sh first_boot|next_boot
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh
# shellcheck source=tests/guest/systemd.sh
. "$OLDPWD/tests/guest/systemd.sh"
patience=240

tar -C / --keep-directory-symlink -xf "$fixtures/servers.tar"
for user in memcache mysql; do id $user &>/dev/null || useradd --system $user; done
install -d -o memcache /run/memcached
install -d -o mysql /run/mysqld
ln -s mariadb.service /lib/systemd/system/mysql.service
chown -R mysql: /var/lib/mysql
printf '[mariadbd]\nbind-address = 127.0.0.1\ninnodb_log_file_size = 4M\ninnodb_buffer_pool_size = 16M\n' >/etc/mysql/my.cnf
# It would check every table, which takes an emulated CPU minutes.
printf '#!/bin/sh\n' | install /dev/stdin /etc/mysql/debian-start
cp "$fixtures/memcached_load" /usr/local/bin/

holds() { inside locktune status --json 2>/dev/null | jq -e "$1"; }
main_pid() { inside systemctl show --value --property MainPID "$1"; }
states() { inside locktune status --json 2>/dev/null | jq -r '[.services[].state] | join(" ")'; }
# uses_policy UNIT: one of the service's locks has been contended under auto.
uses_policy() { holds "any(.locks[]; .pid == $(main_pid "$1") and .policy == \"auto\" and .contended > 0)"; }
load_memcached() { memcached_load 11211 8 2 >/dev/null; }
load_mariadb() {
	mariadb-slap --concurrency=8 --number-of-queries=400 --create-schema=mysql --query='SELECT COUNT(*) FROM db' >/dev/null
}
memcached_is_tuned() { load_memcached && uses_policy memcached; }
mariadb_is_tuned() { load_mariadb && uses_policy mariadb; }

case $1 in
first_boot)
	start_systemd
	inside systemctl enable --quiet --now memcached mariadb
	eventually load_memcached
	pids=$(main_pid memcached && main_pid mariadb)
	tune=(inside locktune tune --unit memcached --budget 40 --trial-time 0.2 --settle-time 0.01 --metric 'echo 1')
	printf 'schema_version = 1\n[[lock]]\nscope = "user"\nname = "any"\npolicy = "ron"\n' >candidates.toml
	"${tune[@]}" --plan candidates.toml -o won.toml | grep -q -- '--restart gives it that'
	printf 'schema_version = 1\nservice = [{ unit = "memcached", policy = "auto" }, { unit = "mysql", policy = "auto" }]\n' >plan.toml
	inside locktune apply --persist plan.toml | grep -q 'systemctl restart mariadb.service'
	same "$(main_pid memcached && main_pid mariadb) $(states)" "$pids awaits_restart awaits_restart"
	ok "neither tune nor apply restarts a service unasked"

	inside systemctl restart memcached mariadb
	eventually memcached_is_tuned
	eventually mariadb_is_tuned
	holds '.warnings == [] and ([.programs[].uid] | all(. > 0))' >/dev/null
	ok "both have their policies after a restart, each as its own user"
	inside systemctl start halted.target
	save_disk services
	;;
next_boot)
	load_disk services
	start_systemd
	eventually memcached_is_tuned
	eventually mariadb_is_tuned
	same "$(states)" "tuned tuned"
	ok "both have them in the next boot"

	pids=$(main_pid memcached && main_pid mariadb)
	inside locktune revert | grep -q 'memcached.service has stock locks now'
	holds '.components == [] and .services == [] and (.programs | length) == 2' >/dev/null
	same "$(main_pid memcached && main_pid mariadb)$(find /etc/systemd/system /run/locktun[e] -name '*locktune*' 2>/dev/null)" "$pids"
	load_memcached
	load_mariadb
	inside systemctl restart memcached
	holds '(.programs | length) == 1' >/dev/null
	ok "revert makes them stock as they run, and takes the drop-ins away"

	inside locktune tune --unit memcached --restart --budget 60 --max-candidates 1 -o won.toml \
		--plan <(printf 'schema_version = 1\n[[lock]]\nscope = "user"\nname = "any"\npolicy = "ron"\n') \
		--metric 'locktune status --json 2>/dev/null | grep -c "planned_policy.*ron" | sed s/^/1/' \
		--trial-time 0.05 --settle-time 0.01 >said
	grep -q '^unit = "memcached.service"' won.toml || fail "$(<said)"
	same "$(find /run/systemd/system /etc/systemd/system -name '*locktune*')" ''
	inside locktune apply --persist won.toml 2>/dev/null | grep -q 'memcached.service has its policies now'
	ok "tune restarts a service when asked, and its plan lasts with no further restart"
	;;
esac
