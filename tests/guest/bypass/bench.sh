#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# locktune bench compares native calls with bypassed ones and io_uring, and leaves nothing behind.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

locktune bench --bypass --json --sizes 64 --rounds 1 --duration 0.2 >bench.json 2>/dev/null
assert_native
same "$(jq -c '[.origin, (.results[] | .method, .ratio > 0, .hit_rate > 0.9 and .crossings_avoided > 0.9)]' bench.json)" \
	'["emulated","native",true,false,"bypassed",true,true,"io_uring",true,false]'
ok "bench runs all three methods, and only the bypassed one has hits"
