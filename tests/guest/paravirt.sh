#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A guest that knows it is one has no queue for RON to order.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

write_plan plan.toml '' files_struct.file_lock
refused paravirtual apply plan.toml
assert_stock
ok "apply refuses paravirtual spinlocks"
