#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A guest that knows it is one has no spinlock queue, but its sleeping locks can be tuned.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

for policy in ron tclock; do
	write_plan plan.toml '' files_struct.file_lock=$policy mm_struct.mmap_lock=cst
	refused paravirtual apply plan.toml
done
assert_stock
ok "apply refuses paravirtual spinlocks"

load_module locktune_table
write_plan plan.toml '' table_mutex=tclock table_rwsem=cst
apply plan.toml
table race --until delegation 4*sleeping:mutex 4*sleeping:rwsem
counts table_rwsem handovers -gt 0
revert
ok "mutexes and rwsems have CST and TCLocks there"
