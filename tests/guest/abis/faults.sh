#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# On a kernel with faults.patch: the torture catches each planted fault, and passes with direct
# insertion forced on. An emulated TLB forgets what was inserted, but the rest of that code runs.
set -euo pipefail
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

fault=/sys/module/kernel/parameters/abis_fault

# catches FAULT [KIND]
catches() {
	local status=0
	echo "$1" >$fault
	said=$(stale_tlb "$patience" $disk "${@:2}") || status=$?
	echo 0 >$fault
	[[ $status == 3 && $said == *"stale translation after ${2-}"* ]] || fail "fault $* gave status $status: $said"
}

echo 3 >$fault
apply abis.toml
echo 0 >$fault
same "$(status .tlb.insertion)" on
note
deadline=$((SECONDS + patience))
until have_grown avoided/private sent/one_cpu; do
	((SECONDS < deadline)) || fail "no flush was private"
	stale_tlb 3 $disk >&2
done 2>torture.log
ok "with insertion forced: $(growth avoided/private) local flushes, and $(growth sent/one_cpu) for one other CPU"

for kind in unmap discard protect cow migrate reclaim write_back; do catches 1 $kind; done
ok "ignoring the accessed bit is caught after each kind of change"
catches 2
ok "ageing that calls a PTE uncached is caught"
revert
