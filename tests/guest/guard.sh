#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A plan that is on trial goes away by itself: under `apply --confirm-within`, and under `tune`.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

record=/var/lib/locktune/guard.json
write_plan old.toml '' sighand_struct.siglock
write_plan new.toml '' files_struct.file_lock

guard_pid() { jq -r .guard.pid $record; }
in_force() { [[ $(<$config) == *"lock $1 "* ]]; }
has_acted() { [[ $(<$record) == *'"outcome": "'* ]]; }

apply --confirm-within 1s new.toml
eventually has_acted
assert_stock
status_holds '.warnings[0] | contains("not confirmed in time")'
refused "no plan is waiting" locktune confirm
ok "a plan that is not confirmed is undone, and status says so"

apply --confirm-within 10m old.toml
status_holds '.confirm_within_s > 500'
refused "unless you run locktune confirm" apply new.toml
guard=$(guard_pid)
locktune confirm >/dev/null
eventually test ! -e "/proc/$guard/exe"
same "$(status '[.locks[].name, .confirm_within_s, .warnings]')" '["sighand_struct.siglock",null,[]]'
ok "a confirmed plan stays, and its guard goes"

# The last of apply's writes is its message.
strace -qq -o /dev/null -P "$PWD/said" -e inject=write:signal=KILL \
	locktune apply --confirm-within 10m new.toml >said &
wait $! 2>/dev/null && fail "apply was not killed"
in_force files_struct.file_lock
kill -TERM "$(guard_pid)"
eventually has_acted
same "$(status '[.locks[].name]')" '["sighand_struct.siglock"]'
ok "the guard outlives a killed apply, and brings back the earlier plan"

apply --confirm-within 5s new.toml
kill -KILL "$(guard_pid)"
eventually counts files_struct.file_lock stopped -gt 0
status_holds '.components == [] and (.locks[0].fallback_reason | contains("not confirmed")) and
	any(.warnings[]; contains("has been killed"))'
apply old.toml
ok "without its guard, a plan still lapses in the module"

# Its score doubles under the new plan, and it leaves a sign of each such trial.
cat >score <<'END'
#!/usr/bin/env bash
case $(</proc/locktune_locks/config) in
*sighand_struct.siglock*) exit 1 ;;
*file_lock*) : >tried && sleep "$1" && echo 200 ;;
*) echo 100 ;;
esac
END
chmod +x score
tune=(locktune tune --plan new.toml --score '\d+' -o won.toml --)
"${tune[@]}" ./score 0 >said 2>&1 || fail "$(<said)"
[[ $(<won.toml) == *'policy = "ron"'*'2.00x in the score (emulated'* ]]
same "$(status '[.locks[].name, .warnings]')" '["sighand_struct.siglock",[]]'
ok "tune switches a kernel lock, and puts the earlier plan back"

rm tried
"${tune[@]}" ./score 600 &>/dev/null &
eventually test -e tried
kill -KILL $!
wait $! 2>/dev/null || true
eventually has_acted
status_holds '[.locks[].name] == ["sighand_struct.siglock"] and (.warnings[0] | contains("cut short"))'
revert
assert_stock
same "$(ls -AI profile.json /var/lib/locktune)" lock
ok "so does its guard, if tune is killed"
