#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Staged queues under TCLocks and CST. Needs 6 CPUs on 2 nodes, and --count-instructions.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_table
# "2@1" is CPU 2's section on CPU 1's thread, "2+" is another user, and "2!" ended by a signal.
# scene WANTED ARGUMENT...
scene() {
	local found
	found=$(table scene "${@:2}") || fail "scene ${*:2}: $found"
	# shellcheck disable=SC2053 # It is a pattern.
	[[ $found == $1 ]] || fail "scene ${*:2}: found '$found', wanted '$1'"
}

signals_end_waits() {
	local lock_and_signal lock signal
	for lock_and_signal in mutex:9 mutex:10 rwsem:9; do
		lock=${lock_and_signal%:*} signal=${lock_and_signal#*:}
		read_counter "table_$lock" signal
		scene "2! 0 1" --signal "$signal" "$lock" 0 1 2
		counts "table_$lock" signal -gt "$count"
		scene "1! 0" --signal "$signal" "$lock" 0 1
	done
}

lingers=/sys/kernel/debug/locktune_table/lingers
is_lingering() { [[ $(<$lingers) == Y ]]; }

# drains WANTED ARGUMENT...
drains() {
	scene "$@" &
	eventually is_lingering
	refused "every lock is stock already" revert
	status_holds '.draining > 0 and .locks == []'
	echo N >$lingers
	wait $!
	revert
	assert_stock
}

# Its waiter sleeps behind a holder that lingers, so only the timer can notice.
trips_the_watchdog() {
	write_plan impatient.toml '' "table_mutex=$1"
	echo 'parameters.max_wait_ms = 100' >>impatient.toml
	apply impatient.toml
	scene "0 1" --linger holder mutex 0 1 &
	eventually is_lingering
	eventually counts table_mutex stopped -gt 0
	echo N >$lingers
	wait $!
	status_holds '.locks[0] | .policy == "stock" and (.fallback_reason | contains("watchdog"))'
	read_counter table_mutex handovers
	scene "0 ? ?" mutex 0 1 2
	counts table_mutex handovers -eq "$count"
}

# A stock mutex or rwsem promises no order: its spinners can overtake each other on their way to sleep.
scene "0 1 3 2 5" spinlock 0 1 3 2 5
for lock in mutex rwsem; do scene "0 ? ? ? ?" $lock 0 1 3 2 5; done
ok "the stock locks delegate nothing, and a spinlock serves in arrival order"

write_plan odd.toml 0,4,1,5,3,2 table_{spinlock,mutex,rwsem}=tclock
apply odd.toml
for lock in spinlock mutex rwsem; do
	scene "0 5@1 3@1 2@1 4@1 1" --delegations 4 $lock 0 1 2 3 4 5
	scene "5 0@2 4@2 1@2 3@2 2" --delegations 4 $lock 5 2 3 1 0 4
done
status_holds 'all(.locks[]; .policy == "tclock" and .combined >= 8 and
	any(.batch_sizes[]; .min == 3 and .max == 4 and .count >= 2))'
ok "the first waiter runs the others as one batch, round an odd ring"

# Each user has a head, and the stock lock decides between the two.
first='3@1 1' second='[24][+]@[24][+] [24][+]'
for lock in spinlock mutex rwsem; do
	scene "0 @($first $second|$second $first)" --delegations 2 $lock 0 1 2+ 3 4+
done
ok "two users in one queue each run only their own sections"

signals_end_waits
ok "TCLocks: a signal ends a killable or interruptible wait while the lock is held"

write_plan reversed.toml 5,4,3,2,1,0 table_mutex=tclock
apply reversed.toml
scene "0 2@3 1@3 5@3 4@3 3" --delegations 4 mutex 0 3 1 4 2 5
scene "0 ? ? ?" rwsem 0 3 1 4
ok "a new plan replaces the ring, and frees the locks that it leaves out"

echo 'parameters.batch = 2' | cat reversed.toml - >brief.toml
apply brief.toml
scene "0 2@3 1@3 *" --delegations 2 mutex 0 3 1 4 2 5
status_holds '.locks[0].batch_sizes | all(.max <= 2 or .count == 0)'
ok "a plan bounds the batch"

refused "fell short*combined=3 " table scene --delegations 4 mutex 0 3 1 4 2 5
write_plan hasty.toml '' table_spinlock=tclock
echo 'parameters.spin_ns = 10000' >>hasty.toml
apply hasty.toml
refused "fell short*timeout=2 " table scene --delegations 2 spinlock 0 1 2 3
refused "repeating*stalled in every attempt" table scene --delegations 2 --gap-us 1000 spinlock 0 1 2 3
apply reversed.toml
ok "a scene that falls short fails at once, unless its tasks were late, and then after a few attempts"

drains "0 2@1 1" --linger delegated --delegations 1 mutex 0 1 2
ok "revert waits for a delegated section that sleeps"

for policy in tclock cst; do trips_the_watchdog $policy; done
ok "the watchdog sees a sleeper that waits too long, and later waiters get the stock lock"

write_plan cst.toml '' table_{mutex,rwsem}=cst
apply cst.toml
for lock in mutex rwsem; do
	scene "0 1 2 3" $lock 0 1 3 2
	scene "0 4 5 1" $lock 0 4 1 5
done
status_holds 'all(.locks[]; .policy == "cst" and .handovers >= 6 and .parks >= 4 and .combined == 0)'
ok "CST serves its own node first"

signals_end_waits
ok "CST: a signal ends a killable or interruptible wait while the lock is held"

drains "0 1" --linger holder rwsem 0 1
ok "revert waits for a sleeper behind a held lock"
