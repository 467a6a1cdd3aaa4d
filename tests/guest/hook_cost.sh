#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Prints the instructions that each plan adds to locks that it does not name, and checks that the
# paths it has no hook on get none. Needs `scripts/vm --count-instructions`.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_cost
costs=/sys/kernel/debug/locktune_cost
read -ra stock <$costs
row() { printf '%-36s%10s%10s%10s%10s%10s%10s%10s\n' "$@"; }
row '' free free free free contended contended contended
row '' spinlock mutex write read spinlock mutex write
row stock "${stock[@]}"

# costs_only LOCK=POLICY MARKS: MARKS has, for each column, + if it is taxed and - if it is not.
costs_only() {
	local now added=() marks='' i
	write_plan plan.toml '' "$1"
	apply plan.toml
	read -ra now <$costs
	for i in "${!now[@]}"; do
		added+=("$(printf %+d $((now[i] - stock[i])))")
		if ((now[i] > stock[i] + 1)); then marks+=+; else marks+=-; fi
	done
	row "$1" "${added[@]}"
	same "$marks" "$2"
}

costs_only rename_lock=ron ----+--
costs_only pcpu_alloc_mutex=cst -----+-
costs_only mm_struct.mmap_lock=cst ------+
costs_only pcpu_alloc_mutex=tclock -----+-
costs_only uts_sem=tclock --+---+
costs_only address_space.i_mmap_rwsem=tclock --+---+
costs_only files_struct.file_lock=tclock +---++-
revert
ok "a plan taxes only the paths that it needs hooked"
