#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# probe's timings leave other work alone, and end. Needs 4 CPUs, and the kernel argument isolcpus=3.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

# probe [OPTION...]: the probe must end by itself.
probe() { timeout -s KILL $patience locktune probe -o profile.json "$@" &>said || fail "$(<said)"; }
found() { jq -cr "$1" profile.json; }
why_skipped() { found '[.unavailable[] | select(.what == "latency.skipped_cpus").reason] | join("; ")'; }

taskset -pc 0-3 $$ >/dev/null
probe --only latency --latency-budget 1
same "$(found '.latency | [.cpus, .skipped_cpus, .partial]')" '[[0,1,2],[3],true]'
[[ $(why_skipped) == "CPU 3: isolated"* ]] || fail "$(why_skipped)"
taskset -pc 0-2 $$ >/dev/null
probe --only latency --latency-budget 1 --isolated-cpus
same "$(found '.latency | [.cpus, .partial]')" '[[0,1,2,3],false]'
ok "an isolated CPU is timed only on request"

echo -1 >/proc/sys/kernel/sched_rt_runtime_us
# Linux 6.12 keeps a share of each CPU for ordinary tasks, which those who run real-time work remove.
for share in /sys/kernel/debug/sched/fair_server/cpu[23]; do
	[[ $(<"$share/runtime") == 0 ]] || echo 0 >"$share/runtime"
done

# spin_on CPU
spin_on() {
	taskset -c "$1" chrt --fifo 50 sh -c "echo >spinning$1; while :; do :; done" &
	spinner=$!
	disown $spinner
	eventually test -e "spinning$1"
}

# holds_cpu CPU: whatever would attach to the kernel says so instead. Ends the spinner.
holds_cpu() {
	timeout $patience locktune stat --count 1 --interval 0.1 &>said
	grep -q "holds CPU $1" said || fail "$(<said)"
	refused "holds CPU $1" timeout $patience locktune apply plan.toml
	kill -KILL $spinner
}

write_plan plan.toml '' files_struct.file_lock
taskset -pc 0-1 $$ >/dev/null
spin_on 3
holds_cpu 3
ok "nothing is traced or applied while a real-time task holds an isolated CPU"

apply plan.toml
rm spinning3
spin_on 3
locktune revert &>said &
eventually grep -q "cannot finish while.*holds CPU 3" said
kill -KILL $spinner
wait $!
assert_stock
ok "revert says what it is waiting for, and finishes once that task has gone"

spin_on 2
taskset -pc 0-2 $$ >/dev/null
probe --latency-budget 1
holds_cpu 2
same "$(found '[.latency.cpus, .syscall.cost_ns > 0]')" '[[0,1],true]'
[[ $(why_skipped) == *"CPU 2: "*"real-time task"* ]] || fail "$(why_skipped)"
same "$(found '[.locks, any(.unavailable[]; .what == "locks" and (.reason | contains("holds CPU 2")))]')" '[null,true]'
ok "a CPU that a real-time task holds is given up, and the others are timed"

cgroup=/sys/fs/cgroup/limited
[[ -e ${cgroup%/*}/cgroup.procs ]] || mount -t cgroup2 none "${cgroup%/*}"
echo +cpu >"${cgroup%/*}/cgroup.subtree_control"
mkdir $cgroup
echo '800000 1000000' >$cgroup/cpu.max
# throttling_of COMMAND...: the periods in which it was throttled, in the cgroup.
throttling_of() {
	local before
	before=$(sed -n 's/^nr_throttled //p' $cgroup/cpu.stat)
	(echo 0 >$cgroup/cgroup.procs && "$@" >&2)
	echo $(($(sed -n 's/^nr_throttled //p' $cgroup/cpu.stat) - before))
}
periods=$(LOCKTUNE_PYTHON=/none throttling_of probe --only latency --latency-budget 6)
# Its start-up is not paced, and takes an emulated CPU long.
((periods <= 1)) || fail "the cgroup was throttled in $periods periods"
same "$(found '[.latency.matrix_ns[][] | select(. > 0)] | length')" 6
unpaced=$(throttling_of stress-ng --quiet --cpu 2 --timeout 4)
((unpaced > 1)) || fail "throttling is not counted"
ok "under a quota the matrix is whole, and the cgroup was throttled in $periods periods"
