#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# All three policies under load: live changes, hotplug, SIGKILL, and CYCLES applies and reverts.
set -euo pipefail
# shellcheck source=tests/guest/disruptions.sh
. tests/guest/disruptions.sh

cycles=${1:?usage: load.sh CYCLES}
start_tables
start "${at_low_priority[@]}" churn fd 2 86400

for plan in 0 1; do
	apply "${plans[plan]}"
	for _ in 1 2; do kill_waiters; done
	replug $((plan + 2))
done
eventually reverted
ok "policies change, waiters are killed, and CPUs leave and join"

for ((number = 0; number < cycles; number++)); do cycle $number; done
finish
ok "$cycles cycles of apply and revert under load, each with handovers"
