#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Programs notice nothing when the bypass comes, dies or goes.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

plan_bypass plan.toml $planned/{awkward,preads}
apply plan.toml
launch $planned/preads
becomes_hot
service=$(status .bypass.service.pid)
kill -KILL "$service"
eventually status_holds '.bypass | (.service.running | not) and .cache_bytes == 0'
remember earlier
runs_in_user_mode
! has_grown 'hits|calls' || fail "the hook outlived the service"
apply plan.toml
becomes_hot
status_holds ".bypass.service | .running and .pid != $service"
ends_as_native
ok "a program carries on when the service is killed, and apply starts another"

write_plan both.toml '' mm_struct.mmap_lock=cst
plan_bypass both.toml $planned/awkward
launch $planned/awkward threads
becomes_hot
revert
assert_native
apply both.toml
becomes_hot
start churn mmap 4 300
grows_beside() {
	local stats=/proc/locktune_locks/stats
	grows "$@"
}
grows_beside mm_struct.mmap_lock handovers
same "$(status '.components | sort')" '["bypass","cst"]'
finish
ends_as_native
ok "revert and apply under busy threads, with a lock in the same plan"

is_asleep_inside() {
	local wchan
	read_totals
	for wchan in "/proc/$pid/task"/*/wchan; do
		[[ $(<"$wchan") != *@(pipe_|ep_poll|epoll_wait)* ]] || ((total[tasks] != 1)) || return 0
	done
	return 1
}

# fall_asleep CALL
fall_asleep() {
	launch $planned/awkward "asleep_in_$1"
	becomes_hot
	next_phase
	eventually is_asleep_inside
}

for call in read epoll; do
	fall_asleep $call
	revert
	assert_native
	ends_as_native
	apply plan.toml
done
ok "revert does not wait for a chained read or epoll_wait, which see nothing"

fall_asleep write
refused "native already" revert
ends_as_native
revert
assert_native
ok "revert leaves a half-done write alone, and succeeds after it"
