#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# With more vCPUs than the host has CPUs, a spinlock policy falls back and does not collapse.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

lock=files_struct.file_lock
operations() { churn fd "$(nproc)" 4 | grep -om1 '[0-9]*' | head -1; }

for policy in ${1//,/ }; do
	write_plan plan.toml '' $lock="$policy"
	stock=0 tuned=0 stops=0
	for _ in 1 2 3; do
		stock=$((stock + $(operations)))
		# Not even stepping aside helps it here.
		apply plan.toml
		tuned=$((tuned + $(operations)))
		! counts $lock stopped -eq 4 || stops=$((stops + 1))
		revert
	done
	((stops)) || fail "$policy never went back to stock"
	# A queue that waits for every preempted vCPU does a hundredth of the work, or less.
	((tuned * 5 > stock)) || fail "$policy did $tuned operations, and stock $stock"
	ok "$policy went back to stock in $stops of 3 runs, and did $((100 * tuned / stock))% of stock's work (emulated)"
done
