#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# RON with nested locks, interrupts and NMIs, and on a CPU that joins later. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_test
write_plan all.toml 2,0,3,1 outer_test_lock inner_test_lock irq_test_lock nmi_test_lock raw_spin_rq_lock_nested
apply all.toml
stressors=()
for _ in 1 2 3; do
	while [[ ! -e stop ]]; do echo 50 >/sys/kernel/debug/locktune_test/stress; done &
	stressors+=($!)
done
grows outer_test_lock ordered 100
for lock in inner_test_lock irq_test_lock; do eventually counts $lock handovers -gt 0; done
saw_nesting() { [[ $(<$stats) != "ring nested=0 "* ]]; }
eventually saw_nesting
: >stop
for stressor in "${stressors[@]}"; do wait "$stressor"; done
counts nmi_test_lock handovers -eq 0
revert
ok "nested locks and interrupts go through RON queues, and NMIs do not"

echo 0 >/sys/devices/system/cpu/cpu3/online
write_plan three.toml 2,1,0 files_struct.file_lock
apply three.toml
echo 1 >/sys/devices/system/cpu/cpu3/online
start churn fd 4 300
eventually status_holds 'any(.pairs[]; .to == 3)'
finish
revert
ok "a CPU that the plan does not list gets a place in the ring"
