#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Every workload and every disruption in turn, for SECONDS.
set -euo pipefail
# shellcheck source=tests/guest/disruptions.sh
. tests/guest/disruptions.sh

end=$((SECONDS + ${1:?usage: soak.sh SECONDS}))
# There is an odd number of workloads, so that each meets both plans.
workloads=(fd rename filemap hostname mmap fork percpu)
if on_debug_kernel; then
	skip "the percpu workload: this kernel has no BPF"
	workloads[-1]=fd
fi

for ((round = 0; SECONDS < end; round++)); do
	start_tables
	start "${at_low_priority[@]}" churn "${workloads[round % ${#workloads[@]}]}" 4 86400
	apply "${plans[round % 2]}"
	"${at_low_priority[@]}" table race --stranger uid 8*plain:mutex
	kill_waiters
	replug $((round % 3 + 1))
	cycle $((round + 1))
	finish
done
ok "$round rounds of the soak"
