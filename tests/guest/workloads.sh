#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# The catalogue's real locks under programs that check their own results. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

write_plan plan.toml 0,2,1,3 mm_struct.mmap_lock=cst \
	{files_struct.file_lock,rename_lock,address_space.i_mmap_rwsem,uts_sem,pcpu_alloc_mutex}=tclock
apply plan.toml

# shows WORKLOAD TASKS LOCK COUNTER...
shows() {
	local counter
	start churn "$1" "$2" 300
	for counter in "${@:4}"; do grows "$3" "$counter" 3; done
	finish
	ok "churn $1 is right, and $3 counts: ${*:4}"
}

shows fd 4 files_struct.file_lock combined
shows rename 4 rename_lock combined
shows filemap 8 address_space.i_mmap_rwsem combined
shows hostname 8 uts_sem combined
shows mmap 8 mm_struct.mmap_lock handovers parks
shows fork 4 mm_struct.mmap_lock handovers
if on_debug_kernel; then
	skip "the percpu workload: this kernel has no BPF"
else
	shows percpu 4 pcpu_alloc_mutex combined
fi

stress-ng --quiet --verify --timeout 3 --temp-path /dev/shm --dup 1 --open 1 --open-max 256 --rename 3 \
	--mmap 2 --mmap-bytes 1M --mmap-file --pthread 1 --pthread-max 8 --fork 2 --set 1
ok "stress-ng verifies its descriptor, rename, mapping and process stressors"

status_holds '.warnings == [] and any(.locks[].batch_sizes[]; .min > 1 and .count > 0) and
	any(.locks[]; .combined > 0 and .mean_handover_ns > 0)'
revert
ok "batches were larger than one, handovers were timed, and no lock stopped delegating"
