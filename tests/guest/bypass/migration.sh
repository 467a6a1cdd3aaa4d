#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Moving a page that many idle processes have translated does not wait for them. Needs two nodes.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

workers=48
plan_bypass plan.toml $planned/awkward
apply plan.toml
launch $planned/awkward migrate_shared_code
all_are_translated() { (($(grep -c '^process .* cache_bytes=[1-9]' $stats) >= workers)); }
eventually all_are_translated
next_phase
eventually has_grown drops $workers
ends_as_native
ok "a page moves without waiting for $workers idle workers, and each loses its translation"
revert
assert_native
