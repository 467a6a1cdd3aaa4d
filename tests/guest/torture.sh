#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# locktorture passes under each policy. Needs the debug kernel.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

# torture TYPE LOCK POLICY:COUNTER...: the policies replace each other while locktorture runs.
torture() {
	local step
	dmesg --clear
	modprobe locktorture torture_type="$1" nwriters_stress=4 nreaders_stress=1 stutter=0 shuffle_interval=0 \
		long_hold=1 rt_boost=0 verbose=0
	for step in "${@:3}"; do
		write_plan plan.toml 0,2,1,3 "$2=${step%:*}"
		apply plan.toml
		grows "$2" "${step#*:}" 200
		counts "$2" stopped -eq 0
	done
	rmmod locktorture
	[[ $(dmesg) == *"End of test: SUCCESS"* ]] || fail "locktorture: $(dmesg | tail -5)"
	ok "locktorture $1: ${*:3}"
}

torture spin_lock torture_spinlock ron:ordered tclock:combined
torture spin_lock_irq torture_spinlock ron:ordered
torture mutex_lock torture_mutex tclock:combined cst:handovers
torture rwsem_lock torture_rwsem tclock:combined cst:handovers
revert

locktune probe --tracer libbpf --only locks,tlb --duration 0.2 -o profile.json >/dev/null 2>&1
same "$(jq -c '[.locks, (.unavailable[] | select(.what == "locks") | .reason | contains("BTF")), .tlb.shootdowns_per_s >= 0]' profile.json)" \
	'[null,true,true]'
ok "without BTF, probe says so and measures the rest"
