#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# locktune bench compares stock with each policy, and leaves nothing behind. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

locktune bench --kernel --json --rounds 1 --duration 0.2 >bench.json 2>/dev/null
assert_stock
same "$(jq -c '[.origin, (.caveat | contains("no evidence")), ([.results[].workload] | unique | length),
	all(.results[]; .ops_per_s > 0 and .failure == null and .unavailable == null),
	([.results[] | select(.handovers > 0).policy] | unique)]' bench.json)" '["emulated",true,6,true,["cst","ron","tclock"]]'
ok "bench runs every kernel workload under every policy, and disowns emulated times"

write_plan plan.toml '' files_struct.file_lock
apply plan.toml
refused "locktune revert" locktune bench --kernel
revert
ok "bench leaves an applied plan alone"
