#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Debian's redis-server under its own unit, with that unit's filters, is bypassed only with `seccomp = true`.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh
# shellcheck source=tests/guest/systemd.sh
. "$fixtures/../../tests/guest/systemd.sh"
patience=240

cp -L --remove-destination "$fixtures"/services/usr/bin/redis-{server,benchmark,cli} /usr/bin/
cp "$fixtures/services/lib/systemd/system/redis-server.service" /lib/systemd/system/
id redis &>/dev/null || useradd --system redis
install -d -o redis /var/{lib,log}/redis
install -D -o redis "$fixtures/services/etc/redis/redis.conf" /etc/redis/redis.conf
start_systemd
inside systemctl start redis-server
[[ $(<"/proc/$(pidof redis-server)/status") == *Seccomp:$'\t'2* ]] || fail "the unit has no filter"

load() {
	redis-benchmark -q -c 20 -n 500 -t set,get >/dev/null
	same "$(redis-cli <<<$'set key value\nget key')" $'OK\nvalue'
}
loads_until() { load && has_grown "$@"; }

plan_bypass plan.toml /usr/bin/redis-server
printf 'users = ["redis"]\ncgroup = "/system.slice/redis-server.service"\n' >>plan.toml
inside locktune apply plan.toml >/dev/null
remember earlier
eventually loads_until seccomp 2000
! has_grown hits || fail "calls were chained without seccomp = true"

echo 'seccomp = true' >>plan.toml
inside locktune apply plan.toml >/dev/null
remember earlier
eventually loads_until hits 5000
ok "redis-server answers correctly under its unit, with $((total[hits] - earlier[hits])) hits"
inside locktune revert >/dev/null
load
assert_native
