#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Fails allocations one by one while the modules load and take a plan. Needs the debug kernel.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

for kind in failslab fail_page_alloc; do
	echo N >/sys/kernel/debug/$kind/ignore-gfp-wait
	echo 0 >/sys/kernel/debug/$kind/verbose
done
echo N >/sys/kernel/debug/fail_page_alloc/ignore-gfp-highmem
echo 0 >/sys/kernel/debug/fail_page_alloc/min-order

write_plan old.toml '' rename_lock
write_plan new.toml '' files_struct.file_lock uts_sem=tclock mm_struct.mmap_lock=cst
apply new.toml
cp $config new
apply old.toml
cp $config old
"$fixtures/starve" configure $config new old
start churn rename 4 300
grows rename_lock handovers
finish
revert
ok "a configuration that is short of memory leaves the old one in force"

for module in /var/cache/locktune/modules/*/*.ko; do "$fixtures/starve" load "$module"; done
assert_stock
ok "a module that is short of memory does not load, and leaves nothing"
