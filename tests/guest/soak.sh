#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Every workload and every upheaval in turn, for SECONDS.
set -euo pipefail
# shellcheck source=tests/guest/upheavals.sh
. tests/guest/upheavals.sh

end=$((SECONDS + ${1:?usage: soak.sh SECONDS}))
# An odd number, so that each meets both plans.
workloads=(fd rename filemap hostname mmap fork percpu)
! on_debug_kernel || workloads[-1]=fd

for ((round = 0; SECONDS < end; round++)); do
	start_tables
	start "${meekly[@]}" churn "${workloads[round % ${#workloads[@]}]}" 4 86400
	apply "${plans[round % 2]}"
	"${meekly[@]}" table race --stranger uid 8*plain:mutex
	kill_waiters
	replug $((round % 3 + 1))
	cycle $((round + 1))
	finish
done
ok "$round rounds of the soak"
