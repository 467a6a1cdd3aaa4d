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

# grow SPINLOCK_COUNTER MUTEX_COUNTER RWSEM_COUNTER
grow() {
	local lock
	for lock in "${locks[@]}"; do
		grows "$lock" "$1" 3
		shift
	done
}

load_module locktune_table
write_plan plan.toml '' "${locks[@]/%/=tclock}"
apply plan.toml
for function in "${functions[@]}"; do echo "r:locks/$function $function"; done >$tracing/kprobe_events
# ftrace takes a second to find a name, but accepts a line number of its list.
numbers=$(IFS='|' && grep -nEx "(${functions[*]})( .*)?" $tracing/available_filter_functions | cut -d: -f1)
echo "$numbers" >$tracing/set_ftrace_filter
start table race --endless 3*frames:{spinlock,mutex,rwsem}
grow combined combined combined

echo function_graph >$tracing/current_tracer
# mutex_lock() ends in a jump, so a tracer that takes its return address hides its caller.
# On 6.1, so does down_write(), and on 7.3, _raw_spin_lock().
case $(</proc/sys/kernel/osrelease) in
6.1.*) rwsem=section ;;
7.*) spinlock=section ;;
esac
grow "${spinlock-context}" section "${rwsem-context}"
read_counter table_mutex combined
before=$count
grows table_mutex section 20
counts table_mutex combined -eq "$before"
grep -qm1 section_frame $tracing/trace_pipe
echo nop >$tracing/current_tracer
grow combined combined combined
ok "the function-graph tracer starts and stops during delegation"

echo 1 >$tracing/events/locks/enable
grow "${spinlock-combined}" section "${rwsem-combined}"
echo 0 >$tracing/events/locks/enable
grow combined combined combined
finish
same "$(awk '$2 > 0' $tracing/kprobe_profile | wc -l)" ${#functions[@]}
[[ $(<$stats) != *stopped=[1-9]* ]]
revert
echo | tee $tracing/{kprobe_events,set_ftrace_filter} >/dev/null
ok "kretprobes on the lock and unlock functions travel with their sections"
