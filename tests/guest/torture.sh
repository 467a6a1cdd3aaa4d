#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# locktorture passes with RON on its lock, and lockdep stays on. Needs the debug kernel.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

write_plan plan.toml 0,2,1,3 torture_spinlock
for type in spin_lock spin_lock_irq; do
	dmesg --clear
	modprobe locktorture torture_type=$type nwriters_stress=4 stutter=0 shuffle_interval=0 long_hold=1 verbose=0
	apply plan.toml
	sleep 8
	eventually status_holds '.locks[0].ordered > 200'
	rmmod locktorture
	revert
	[[ $(dmesg) == *"End of test: SUCCESS"* ]] || fail "locktorture: $(dmesg | tail -5)"
	ok "locktorture $type"
done

same "$(awk '$1 == "debug_locks:" { print $2 }' /proc/lockdep_stats)" 1
ok "lockdep is still watching"

locktune probe --only locks,tlb --duration 0.2 -o profile.json >/dev/null 2>&1
same "$(jq -c '[.locks, (.unavailable[] | select(.what == "locks") | .reason | contains("BTF")), .tlb.shootdowns_per_s >= 0]' profile.json)" \
	'[null,true,true]'
ok "without BTF, probe says so and measures the rest"
