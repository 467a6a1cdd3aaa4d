#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# On a kernel with faults.patch: the checks of the other tests catch the planted faults.
set -euo pipefail
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

# catches FAULT [KIND]
catches() {
	local status=0
	echo "$1" >$fault
	said=$(stale_tlb "$patience" $disk "${@:2}") || status=$?
	echo 0 >$fault
	[[ $status == 3 && $said == *"stale translation after ${2-}"* ]] || fail "fault $* gave status $status: $said"
}

apply abis.toml
# mprotect does not look at the bit.
for kind in unmap discard cow migrate reclaim write_back; do catches 1 $kind; done
ok "ignoring the accessed bit is caught after each kind of change"
catches 2
ok "ageing that calls a PTE uncached is caught"

echo 7 >$fault
! barriers_interrupt || fail "a skipped barrier went unnoticed"
have_grown avoided/uncached || fail "no barrier was skipped"
ok "an mprotect that interrupts nobody is caught: $(growth avoided/uncached) of 200 barriers were lost"
revert

echo 8 >$fault
charge_for ageing
((charge < 512)) || fail "the cgroup was charged $charge KiB for another's allocation"
echo 0 >$fault
ok "charging the wrong cgroup is caught"
