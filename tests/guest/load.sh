#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# RON under load: interrupts, NMIs, nesting, hotplug, and CYCLES applies and reverts. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

cycles=${1:?usage: load.sh CYCLES}
load_test_module

# until_stopped COMMAND...
until_stopped() {
	while [[ ! -e stop ]]; do "$@" >/dev/null; done
}
stress() { echo 200 >/sys/kernel/debug/locktune_test/stress; }

loads=()
start() {
	until_stopped "$@" &
	loads+=($!)
}
finish() {
	touch stop
	for load in "${loads[@]}"; do wait "$load"; done
	loads=()
	rm stop
}

write_plan all.toml 2,0,3,1 outer_test_lock inner_test_lock irq_test_lock nmi_test_lock \
	raw_spin_rq_lock_nested files_struct.file_lock
apply all.toml
for _ in 1 2 3; do start stress; done
eventually status_holds '.locks[0].ordered > 100 and .locks[1].handovers > 0 and .locks[2].handovers > 0 and .nested > 0'
same "$(status '.locks[3].handovers')" 0
finish
ok "nested locks and interrupts go through gates, and NMIs around them"

start churn fd 4 1
for cpu in 3 1 2; do
	echo 0 >/sys/devices/system/cpu/cpu$cpu/online
	before=$(status '.locks[5].handovers')
	eventually status_holds ".locks[5].handovers > $before"
	echo 1 >/sys/devices/system/cpu/cpu$cpu/online
done
revert
echo 0 >/sys/devices/system/cpu/cpu3/online
write_plan three.toml 2,1,0 files_struct.file_lock
apply three.toml
echo 1 >/sys/devices/system/cpu/cpu3/online
eventually status_holds 'any(.pairs[]; .to == 3)'
finish
revert
ok "CPUs leave and join, even one that the plan does not list"

# Three threads make a queue, and leave a CPU for the cycles.
start churn fd 3 3
write_plan four.toml 1,3,0,2 files_struct.file_lock
busy_cycles=0
for ((cycle = 0; cycle < cycles; cycle++)); do
	apply four.toml
	[[ $(</proc/locktune_ron/stats) == *" handovers=0 "* ]] || busy_cycles=$((busy_cycles + 1))
	revert
done
finish
assert_stock
((busy_cycles * 2 > cycles)) || fail "only $busy_cycles cycles saw contention"
ok "$cycles cycles of apply and revert under load, $busy_cycles of them with handovers"
