#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# On a kernel with faults.patch: direct insertion runs only when it is asked for, and only while every
# CPU passes every self-test. An emulated TLB forgets what was inserted, but the rest of that code runs.
set -euo pipefail
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

# Whether the page faults of a new process on that CPU insert anything.
inserts_on() {
	local before
	before=$(<$abis/inserted)
	taskset -c "$1" true
	(($(<$abis/inserted) > before))
}

inserts_nowhere() { if inserts_on 0 || inserts_on 1; then fail "a CPU inserts"; fi; }

replug() {
	echo 0 >/sys/devices/system/cpu/cpu1/online
	echo 1 >/sys/devices/system/cpu/cpu1/online
}

forget_self_tests() {
	echo -1 >$fault
	echo never >$abis/enabled
	echo 0 >$fault
}

echo 1 >/sys/module/kernel/parameters/abis_keeps
apply abis.toml
inserts_nowhere
same "$(locktune apply inserting.toml)" "Switched ABIS on for all processes, with direct insertion"
same "$(status .tlb.insertion)" on
replug
inserts_on 0
inserts_on 1
ok "CPUs that are fit for insertion use it only when the plan asks"

inserts_written_pages || fail "only $written of 512 written pages were inserted"
ok "pages that are written between write-backs are inserted: about $written of 512"
echo 9 >$fault
! inserts_written_pages || fail "a kernel that leaves them out went unnoticed"
echo 0 >$fault

note
deadline=$((SECONDS + patience))
until have_grown avoided/private sent/one_cpu; do
	((SECONDS < deadline)) || fail "no flush was private"
	said=$(stale_tlb 3 $disk) || fail "$said"
done
ok "no stale translation: $(growth avoided/private) local flushes, and $(growth sent/one_cpu) for one other CPU"
eventually barriers_interrupt

apply --confirm-within 1 abis.toml
inserts_again() { [[ $(<$abis/insertion) == on ]]; }
eventually inserts_again
revert
same "$(<$abis/insertion_enabled)" 0
echo always >$abis/enabled
inserts_nowhere
echo never >$abis/enabled
ok "the guard brings insertion back, and revert switches it off"

apply inserting.toml
echo 3 >$fault
replug
echo 0 >$fault
inserts_nowhere
status_holds '.components == ["abis"] and .tlb.insertion == "unsafe" and any(.warnings[]; contains("every CPU"))'
replug
refused "failed its self-test" locktune apply inserting.toml
inserts_nowhere
revert
forget_self_tests
ok "a CPU that fails as it comes online stops insertion on all, for good"

# refuses FAULT WORD CAUSE
refuses() {
	echo "$1" >$fault
	refused "$3" locktune apply inserting.toml
	same "$(<$abis/enabled) $(<$abis/insertion)" "never $2"
	assert_stock
	# Tracking needs none of these.
	echo always >$abis/enabled
	inserts_nowhere
	forget_self_tests
}
refuses 3 unsafe "failed its self-test"
refuses 4 unsafe "failed its self-test"
refuses 5 paravirt hypervisor
ok "a lost dirty bit, a lost remote flush and paravirtual flushes each refuse insertion, and not ABIS"

apply inserting.toml
echo 6 >$fault
replug
inserts_nowhere
! is_spared || fail "a flush was avoided after a CPU had failed"
status_holds '.components == [] and any(.warnings[]; contains("every flush is sent"))'
refused "might cache a page unseen" locktune apply abis.toml
revert
forget_self_tests
ok "a CPU that caches a PTE without marking it stops all of ABIS"
