#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Only the users and cgroups that the plan names run translated code, and only while they are those.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

cgroups=/sys/fs/cgroup
[[ -e $cgroups/cgroup.procs ]] || mount -t cgroup2 none $cgroups
nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)

# plan_for LINE...: for awkward, with these lines in its table.
plan_for() {
	rm -f plan.toml
	plan_bypass plan.toml $planned/awkward
	printf '%s\n' "$@" >>plan.toml
}

# says PATTERN COMMAND...
says() {
	local said
	said=$("${@:2}" 2>&1) || fail "${*:2}: $said"
	[[ $said == *$1* ]] || fail "${*:2}: wanted '$1', got: $said"
}

move_to() {
	mkdir -p "$cgroups$1"
	echo "$pid" >"$cgroups$1/cgroup.procs"
	remember earlier
}

plan_for
says "awkward: for the processes of root" locktune apply plan.toml
launch "${nobody[@]}" $planned/awkward plain
is_left_native uncovered
same "$(status '.bypass | [.hits, .misses, .loads, .processes, .coverage[].users]')" '[0,0,0,[],[0]]'
says "pid $pid stays native: it runs as nobody*for the processes of root" locktune status
ok "a table that names nobody leaves another user native and unfollowed, and status says so"

plan_for 'users = ["nobody", 3999998, "3999999"]'
says "Would reconfigure*of nobody, uid 3999998, uid 3999999" locktune apply --dry-run plan.toml
apply plan.toml
becomes_hot
ends_as_native
launch $planned/awkward plain
is_left_native uncovered
ends_as_native
ok "users covers those that it names, and then not root"

plan_for
apply plan.toml
follow $planned/awkward change_user hot uncovered hot uncovered hot uncovered hot uncovered hot
if [[ -e /proc/self/ns/user ]]; then
	follow $planned/awkward change_user_namespace hot uncovered
else
	skip "a change of user namespace: this kernel has none"
fi
ok "a change of the real, effective, saved or file system user, or of namespace, counts at once"

service='/system.slice/my\x2dapp 1.service'
plan_for "cgroup = '$cgroups$service/'"
apply --persist plan.toml 2>/dev/null
locktune boot stop >/dev/null
says "does not exist now*for the processes of any user in the cgroup /system.slice/my" locktune boot start
launch "${nobody[@]}" $planned/awkward plain
for outside in / /system.slice "${service}2" "${service%e}" "/other$service"; do
	move_to "$outside"
	is_left_native uncovered
done
for inside in "$service" "$service/workers/1"; do
	move_to "$inside"
	becomes_hot
done
same "$(status '.bypass.coverage[0].cgroup, .warnings')" "$service"$'\n[]'
ok "a persisted plan starts before its cgroup exists, and covers that cgroup and those below it"

move_to /
stays_native uncovered
rmdir "$cgroups$service"{/workers/1,/workers,}
move_to "$service"
becomes_hot
ok "a process that leaves goes native, and a cgroup that is made again is covered again"

# The guard has only what the module reports to go back to.
plan_for "cgroup = '$service'" 'users = [0]'
apply --confirm-within 600 plan.toml 2>/dev/null
is_left_native uncovered
kill -TERM "$(jq .guard.pid /var/lib/locktune/guard.json)"
becomes_hot
same "$(status '.bypass.coverage[0] | .users, .cgroup')" $'[]\n'"$service"
ends_as_native
ok "with both keys a process must match both, and the guard brings the earlier coverage back"

revert
plan_for 'users = ["no-such-user"]'
refused "there is no user called no-such-user" apply plan.toml
assert_native
