#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# The debug kernel's checkers each report a planted bug. The reports also make scripts/vm fail, so
# this test needs a guest of its own, with 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

has_logged() { [[ $(dmesg) == *$1* ]]; }

load_module locktune_table
write_plan plan.toml '' table_mutex=tclock
apply plan.toml

# This comes first, because a report from KASAN turns lockdep off.
table race --until delegation 4*inversion:mutex
has_logged "circular locking dependency*invert_lock_order"
ok "lockdep catches a lock-order inversion in a delegated section"

table race --until delegation 4*use_after_free:mutex
has_logged "KASAN: slab-use-after-free in use_after_free"
ok "KASAN catches a use after free in a delegated section"

modprobe locktorture torture_type=lock_busted nwriters_stress=2 stutter=0 shuffle_interval=0 verbose=0
eventually has_logged "WARNING*lock_torture_writer"
rmmod locktorture
has_logged "End of test: FAILURE"
ok "locktorture catches a lock that does not lock"
