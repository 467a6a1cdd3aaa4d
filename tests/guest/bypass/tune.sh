#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# tune switches bypass for a running program, and only for one that was named. Emulated times mean
# nothing, so the score is its hits.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

plan_bypass plan.toml $planned/preads
# The clock keeps the rate above zero while nothing is bypassed.
metric="echo \$((\$(grep -som1 'hits=[0-9]*' $stats | cut -d= -f2) + \$(date +%s%3N)))"
exec {output}< <(exec $planned/preads)
locktune tune --plan plan.toml --metric "$metric" --counter --trial-time 0.2 --settle-time 0.6 \
	-o won.toml >said 2>&1 || fail "$(<said)"
[[ $(<won.toml) == *'[[bypass]]'* ]] || fail "$(<said)"
assert_native
kill -USR1 $!
same "$(grep -c checksum <&"$output")" 1
ok "tune switches bypass on and off under a running program, and unloads it"

setpriv --reuid=65534 --regid=65534 --clear-groups $planned/preads >/dev/null &
server=$!
survey() {
	locktune tune --metric "$metric" --counter --settle-time 0.6 --budget 200 -o won.toml "$@" >said 2>&1 ||
		fail "$(<said)"
}
survey --trial-time 0.2
[[ $(cat said won.toml) != *"bypass for"* ]] || fail "$(<said)"
same "$(grep -c '^\[\[bypass' won.toml)" 0
ok "tune tries no bypass for a program that nobody named"

# The load is as busy as the server, and is no part of its family.
survey --pid $server -- $native/preads 0.2
[[ $(<said) == *"bypass for $planned/preads as nobody"* && $(<said) != *"bypass for $native"* ]] || fail "$(<said)"
grep -qxF 'users = ["nobody"]' won.toml || fail "$(cat said won.toml)"
kill -USR1 $server
wait $server
assert_native
ok "tune --pid tries bypass for that process and its user, and not for the load"
