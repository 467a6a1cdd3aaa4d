#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Each policy steps aside and comes back under load, and the data stays whole. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_table
for tuned in spinlock={ron,tclock} {mutex,rwsem}={cst,tclock}; do
	kind=${tuned%=*}
	write_plan plan.toml 0,2,1,3 "table_$tuned"
	locktune apply plan.toml >/dev/null
	same "$(<$step_aside)" Y
	start table race --endless 4*plain:"$kind"
	grows "table_$kind" aside 10
	echo N >$step_aside
	grows "table_$kind" handovers 1500
	echo Y >$step_aside
	grows "table_$kind" aside 10
	finish
	status_holds '.locks[0] | .policy != "stock" and .fallbacks.aside > 0'
done
revert
ok "every policy steps aside by default, and can be told not to"
