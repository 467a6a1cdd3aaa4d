#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A service gets its policies in each of systemd's sandboxes, and starts with stock locks whenever it cannot.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh
# shellcheck source=tests/guest/systemd.sh
. "$OLDPWD/tests/guest/systemd.sh"

cp "$fixtures/contend" /usr/local/bin/
idle='ExecStart=/usr/bin/sleep infinity'
write_unit hardened DynamicUser=yes PrivateTmp=yes PrivateDevices=yes ProtectSystem=strict SystemCallFilter=@system-service \
	'SystemCallFilter=~@resources @privileged' SystemCallFilter=sched_setaffinity \
	'ExecStart=/bin/sh -c "sleep infinity | contend"'
write_unit user User=daemon Environment=LD_PRELOAD=libm.so.6 Restart=always "$idle" \
	'ExecStartPost=+/bin/sh -c "! grep segment /proc/$$$$/maps"'
write_unit changing 'ExecStart=/usr/bin/setpriv --reuid=1 --regid=1 --clear-groups /usr/bin/sleep infinity'
write_unit narrow 'SystemCallFilter=~flock' "$idle"
start_systemd

holds() { inside locktune status --json 2>/dev/null | jq -e "$1"; }
# is UNIT STATE [REASON]
is() { holds "any(.services[]; .unit == \"$1.service\" and .state == \"$2\" and (.reason // \"\" | contains(\"${3-}\")))"; }
main_pid() { inside systemctl show --value --property MainPID "$1"; }
plan_for() {
	echo 'schema_version = 1'
	printf '[[service]]\nunit = "%s"\npolicy = "tclock"\n' "$@"
}

plan_for user narrow >plan.toml
refused 'nothing was changed: narrow.service: its filter forbids*SystemCallFilter=flock' inside locktune apply --persist plan.toml
plan_for absent >plan.toml
refused 'absent.service: systemd has no unit' inside locktune apply --persist plan.toml
same "$(find /etc/systemd/system -name '*locktune*')" ''
ok "a service that cannot have the library is refused"

plan_for hardened user changing >plan.toml
inside locktune apply --persist plan.toml >/dev/null
inside systemctl start hardened
eventually holds 'any(.locks[]; .name == "hot_lock" and .policy == "tclock" and .combined > 0)'
inside systemctl stop hardened
ok "sections are delegated under DynamicUser, ProtectSystem=strict and a filter"

inside systemctl start user changing
eventually holds '[.programs[] | select(.unit == "changing.service" and .uid == 1 and .attached == 2)] != []'
eventually is user tuned
inside grep -q 'libm\.so' "/proc/$(main_pid user)/maps"
! as_nobody ls /dev/shm/locktune-service-*/ 2>/dev/null || fail "another user can find a segment"
ok "a unit keeps its own preloads, root's helpers keep out, and a daemon may change its user"

inside kill -KILL "$(main_pid user)"
eventually is user tuned
inside kill -SEGV "$(main_pid user)"
eventually is user stock 'failed when it last had the library'
inside systemctl restart user
eventually is user tuned
same "$(find /dev/shm -maxdepth 1 -name 'locktune-service-*-user.service' | wc -l)" 1
ok "the start after a crash is stock, and the next one is not"

# starts_stock REASON
starts_stock() {
	inside systemctl restart changing
	eventually is changing stock "$1"
}
mkdir /etc/systemd/system/changing.service.d/ -p
printf '[Service]\nSystemCallFilter=~madvise\n' >/etc/systemd/system/changing.service.d/later.conf
inside systemctl daemon-reload
starts_stock 'its filter forbids'
rm /etc/systemd/system/changing.service.d/later.conf
inside systemctl daemon-reload

printf 'order = [0, 1]\n' | cat - plan.toml >ordered.toml
inside locktune apply --persist ordered.toml >/dev/null
sed -i 's/order = \[0, 1\]/order = [0, 1, 2]/g' /var/lib/locktune/services.json
starts_stock 'another topology'
inside locktune apply --persist plan.toml >/dev/null
rm /var/cache/locktune/liblocktune-*
inside mount -o remount,ro,bind /var/cache/locktune
starts_stock 'Read-only'
mv /usr/local/bin/locktune{,.gone}
inside systemctl restart changing
inside systemctl is-active --quiet changing
mv /usr/local/bin/locktune{.gone,}
ok "a narrower filter, another topology, a read-only cache and a missing locktune each leave it running"

inside systemctl stop user changing
inside locktune revert >/dev/null
same "$(find /etc/systemd/system /run /dev/shm -name '*locktune*' -not -path '/run/systemd/units/*')" ''
ok "revert leaves nothing"
