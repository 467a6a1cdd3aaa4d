#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A lock that is named by its type and field gets its policy, whoever takes it. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_objects
spinlocks=(inode.i_lock dentry.d_lock address_space.i_pages zone.lock)
# Before 5.11, the page lists' lock was the node's.
[[ $(uname -r) == 5.10.* ]] || spinlocks+=(lruvec.lru_lock)
write_plan plan.toml '' "${spinlocks[@]}" futex_hash_bucket.lock inode.i_rwsem=cst pipe_inode_info.mutex=cst
apply plan.toml

# contend NAME: three tasks take that lock some hundred times each.
contend() {
	local tasks=()
	for _ in 1 2 3; do
		echo "$1" >/sys/kernel/debug/locktune_objects/contend &
		tasks+=($!)
	done
	for task in "${tasks[@]}"; do wait "$task"; done
}

# reaches LOCK HANDOVERS
reaches() { contend "$1" && counts "$1" handovers -ge "$2"; }

for _ in 1 2 3; do contend stranger; done
# The tests' own processes wait for a few such locks.
for lock in "${spinlocks[@]}" inode.i_rwsem; do counts "$lock" handovers -lt 50; done
ok "a lock among stray pointers is taken for none of the types"

for lock in "${spinlocks[@]}" inode.i_rwsem; do eventually reaches "$lock" 200; done
ok "RON serves ${spinlocks[*]}, and CST inode.i_rwsem, from a function that the plan does not name"

for load in futex:futex_hash_bucket.lock pipe:pipe_inode_info.mutex; do
	start churn "${load%:*}" 4 300
	grows "${load#*:}" handovers 10
	finish
done
revert
ok "futex buckets have RON, and a pipe's mutex CST"

write_plan plan.toml '' pipe_inode_info.mutex=tclock
refused "user memory*CST" apply plan.toml
assert_stock
ok "the audit's refusal is given"
