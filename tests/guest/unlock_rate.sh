#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Prints how many instructions the kernel runs for each call of the unlock functions that TCLocks
# hooks. The model charges the hooks by these figures. Needs `scripts/vm --count-instructions`.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

tracing=/sys/kernel/tracing
[[ -e $tracing/kprobe_events ]] || mount -t tracefs none $tracing
printf 'p %s\n' _raw_spin_unlock up_write >$tracing/kprobe_events
mkdir /dev/shm/work
cd /dev/shm/work
cp /usr/bin/{dd,rm,touch} /usr/local/bin

creating_files() { touch {1..2000} && rm {1..2000}; }
opening_files() { for _ in {1..4000}; do : </dev/null; done; }
writing_a_file() { dd if=/dev/zero of=file bs=4k count=8000 status=none && rm file; }
using_a_pipe() { dd if=/dev/zero bs=512 count=20000 status=none | dd of=/dev/null status=none; }
forking() { for _ in {1..100}; do (:); done; }

calls() { awk '{ printf "%s ", $2 }' $tracing/kprobe_profile; }

# An instruction takes a nanosecond. The probes would add to the time, so each load runs twice.
TIMEFORMAT=%S
printf '%-16s%14s%14s\n' '' spin_unlock up_write
for load in creating_files opening_files writing_a_file using_a_pipe forking; do
	seconds=$({ time $load; } 2>&1)
	read -r spinlocks_before rwsems_before <<<"$(calls)"
	echo 1 >$tracing/events/kprobes/enable
	$load
	echo 0 >$tracing/events/kprobes/enable
	read -r spinlocks rwsems <<<"$(calls)"
	instructions=$((10#${seconds/./} * 1000000))
	printf '%-16s%14d%14d\n' $load $((instructions / (spinlocks - spinlocks_before))) \
		$((instructions / (rwsems - rwsems_before)))
done
ok "the unlocks were counted"
