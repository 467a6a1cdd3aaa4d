#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Spinlock policies in a guest that knows it is one, and whose host leaves it its CPUs.
# usage: paravirt.sh ron[,tclock]
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

host=/sys/module/host/parameters
load_module locktune_table
write_plan ron.toml '' table_spinlock

# The emulator's host is no quiet one, so a plan may have to be applied again before it gets that far.
# reaches PLAN LOCK COUNTER
reaches() {
	counts "$2" "$3" -gt 0 && return
	counts "$2" stopped -eq 0 || apply "$1"
	return 1
}

apply ron.toml
grep -qx 'host shared' $config
start table race --endless 3*plain:spinlock
eventually reaches ron.toml table_spinlock ordered
finish
ok "RON serves a spinlock in front of the guest's slow path"

if [[ $1 == *tclock* ]]; then
	write_plan tclock.toml '' table_{spinlock,mutex}=tclock table_rwsem=cst
	apply tclock.toml
	# The unlisted waiter takes the guest's slow path, where it may halt until the unlock wakes it.
	start table race --endless 3*plain:spinlock unlisted:spinlock
	eventually reaches tclock.toml table_spinlock combined
	finish
	table race --until delegation 4*sleeping:mutex 4*sleeping:rwsem
	counts table_rwsem handovers -gt 0
	ok "so do TCLocks, and mutexes and rwsems have CST and TCLocks there"
fi

if [[ $(</proc/cmdline) != *emulated_host* ]]; then
	revert
	exit
fi

apply ron.toml
start table race --endless 3*plain:spinlock
echo 6 >$host/preempted
eventually reaches ron.toml table_spinlock preempted
echo 0 >$host/preempted
finish
ok "the turn passes over a vCPU that the host has preempted"

write_plan both.toml '' table_spinlock table_mutex=cst
apply both.toml
pause 2.5
counts table_spinlock stopped -eq 0
echo 300000000 >$host/stolen_ns
eventually counts table_spinlock stopped -eq 4
same "$(status '[.locks[] | [.policy, (.fallback_reason // "" | contains("to its host"))]]')" '[["stock",true],["cst",false]]'
revert
ok "stolen time returns the spinlocks to stock, and status says so"
