#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Prints the instructions that each plan adds to locks that it does not name, and checks that the
# paths it has no hook on get none, and that no plan adds 300 to a spinlock's wait.
# Needs `scripts/vm --count-instructions`.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_cost
costs=/sys/kernel/debug/locktune_cost
read -ra stock <$costs
row() { printf '%-36s%10s%10s%10s%10s%10s%10s%10s%10s%10s\n' "$@"; }
row '' free free free free contended contended contended queued queued
row '' spinlock mutex write read spinlock mutex write spinlock rwlock
row stock "${stock[@]}"

# costs NAME MARKS: MARKS has, for each column, + if it is taxed and - if it is not.
costs() {
	local now added=() marks='' i
	read -ra now <$costs
	for i in "${!now[@]}"; do
		added+=("$(printf %+d $((now[i] - stock[i])))")
		if ((now[i] > stock[i] + 1)); then marks+=+; else marks+=-; fi
	done
	row "$1" "${added[@]}"
	same "$marks" "$2"
	# The first column is what the unlock adds.
	((added[7] - added[0] < 300 && added[8] < 300)) || fail "$1 costs other spinlocks too much"
}

# costs_only LOCK=POLICY MARKS
costs_only() {
	write_plan plan.toml '' "$1"
	apply plan.toml
	costs "$@"
}

# largest_plan POLICY KIND: prints as many addresses and callers as the module takes, all in unused memory.
largest_plan() {
	local range
	echo "order 0"
	for ((range = 0; range < 256; range++)); do
		((range % 4)) || echo "lock lock$range $1 $2"
		printf '%s %x %x\n' address $((4096 * range + 64)) $((4096 * range + 128)) \
			caller $((4096 * range + 64)) $((4096 * range + 128))
	done
}

costs_only rename_lock=ron ----+--++
costs_only alloc_fd=ron ----+--++
costs_only pcpu_alloc_mutex=cst -----+---
costs_only mm_struct.mmap_lock=cst ------+--
costs_only pcpu_alloc_mutex=tclock -----+---
costs_only uts_sem=tclock --+---+--
costs_only address_space.i_mmap_rwsem=tclock --+---+--
costs_only files_struct.file_lock=tclock +---++-++
configure "$(largest_plan ron spinlock)"
costs 'the largest plan, ron' ----+--++
configure "$(largest_plan cst sleeping)"
costs 'the largest plan, cst' -----++--
revert
ok "a plan taxes only the paths that it needs hooked, and by a bounded amount"
