# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What load.sh and soak.sh do to locks that are in use. Needs 4 CPUs.
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module emulator_repair
load_module locktune_table
# Each plan has all three policies, and each of these locks changes its policy between them.
write_plan first.toml 1,3,0,2 files_struct.file_lock=ron table_{spinlock,mutex}=tclock table_rwsem=cst \
	{table_inner_mutex,rename_lock,address_space.i_mmap_rwsem}=tclock mm_struct.mmap_lock=cst
write_plan second.toml 0,2,1,3 files_struct.file_lock=tclock table_spinlock=ron table_mutex=cst \
	{table_rwsem,table_inner_mutex,uts_sem,pcpu_alloc_mutex}=tclock rename_lock=ron
plans=(first.toml second.toml)

# The loads run at low priority. At a normal one, an apply on the debug kernel takes a minute.
at_low_priority=(nice -n 19)

start_tables() {
	start "${at_low_priority[@]}" table race --endless --signal 10 {plain,frames,nested}:spinlock:inner_spinlock \
		{sleeping,interruptible,nested,out_of_order}:mutex:inner_mutex {sleeping,killable,downgrade,read}:rwsem
}

tables_are_served() {
	local lock
	for lock in table_{spinlock,mutex,rwsem}; do grows "$lock" handovers; done
	[[ $(<$stats) != *stopped=[1-9]* ]]
}

# replug CPU
replug() {
	echo 0 >"/sys/devices/system/cpu/cpu$1/online"
	tables_are_served
	echo 1 >"/sys/devices/system/cpu/cpu$1/online"
}

kill_waiters() {
	local status=0
	"${at_low_priority[@]}" table race --endless 2*{killable,sleeping}:{mutex,rwsem} &
	eventually waits_for_sigterm $!
	tables_are_served
	kill -KILL $!
	wait $! 2>/dev/null || status=$?
	same $status 137
}

# A low-priority task can wait for a CPU for longer than revert waits for it. One that is stuck still fails.
reverted() {
	local said
	said=$(revert 2>&1) && return
	[[ $said == *"run locktune revert again"* ]] || fail "$said"
	echo "revert had to be run again" >&2
	return 1
}

# cycle NUMBER
cycle() {
	apply "${plans[$1 % 2]}"
	tables_are_served
	eventually reverted
	assert_stock
}
