#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# RON and CST on a kernel that can have no more than those. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_table
write_plan plan.toml '' table_spinlock table_{,inner_}{mutex,rwsem}=cst mm_struct.mmap_lock=cst files_struct.file_lock
apply plan.toml
start table race --endless --never delegation --until signal --signal 10 {unlisted,interruptible,sleeping}:mutex \
	{killable,downgrade,read}:rwsem nested:mutex:inner_rwsem out_of_order:rwsem:inner_mutex 3*plain:spinlock
for lock in table_{mutex,rwsem}; do grows "$lock" parks; done
grows table_spinlock handovers 10
finish
for load in fd:files_struct.file_lock mmap:mm_struct.mmap_lock; do
	start churn "${load%:*}" 6 300
	grows "${load#*:}" handovers 10
	finish
done
ok "RON and CST keep the tables, the descriptors and the mappings whole"

# Each lock function leaves its own number of frames between its caller and its slow path.
for pattern in plain:mutex plain:rwsem killable:mutex killable:rwsem interruptible:mutex; do
	function=section_${pattern%:*}
	write_plan plan.toml '' "$function=cst"
	apply plan.toml
	read_counter "$function" handovers
	table race --until contention 4*unlisted:"${pattern#*:}"
	counts "$function" handovers -eq "$count"
	start table race --endless 4*"$pattern"
	grows "$function" handovers 3
	finish
done
ok "a sleeping lock can be named by the function that takes it, in each way to wait"

write_plan plan.toml '' rename_lock=tclock
refused "TCLocks need a kernel built with*RON" apply plan.toml
revert
assert_stock
ok "TCLocks are refused, with the option that the kernel lacks"
