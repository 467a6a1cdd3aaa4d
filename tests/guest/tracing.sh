#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Tracers that keep return addresses per thread, on delegated locks. Needs kprobes.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

tracing=/sys/kernel/tracing
# section_frame is entered on one thread and left on another.
functions=(_raw_spin_lock _raw_spin_unlock mutex_lock mutex_unlock down_write up_write section_frame)
locks=(table_{spinlock,mutex,rwsem})

all_grow() {
	local lock
	for lock in "${locks[@]}"; do grows "$lock" "$1" 3; done
}

load_module locktune_table
write_plan plan.toml '' "${locks[@]/%/=tclock}"
apply plan.toml
start table race --endless 3*frames:{spinlock,mutex,rwsem}
all_grow combined

echo "${functions[*]}" >$tracing/set_ftrace_filter
echo function_graph >$tracing/current_tracer
all_grow context
grep -qm1 section_frame $tracing/trace
echo nop >$tracing/current_tracer
echo >$tracing/set_ftrace_filter
all_grow combined
ok "the function-graph tracer starts and stops during delegation"

for function in "${functions[@]}"; do echo "r:locks/$function $function"; done >$tracing/kprobe_events
echo 1 >$tracing/events/locks/enable
all_grow handovers
echo 0 >$tracing/events/locks/enable
same "$(awk '$2 > 0' $tracing/kprobe_profile | wc -l)" ${#functions[@]}
echo >$tracing/kprobe_events
all_grow combined
finish
[[ $(<$stats) != *stopped=1* ]]
revert
ok "so do kretprobes on the lock and unlock functions"
