#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Loading and removing images interrupts no CPU that runs none of them. The last CPU must be isolated.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

interrupts() { awk -v column=$(($(nproc --all) + 1)) '/^ *(CAL|TLB):/ { sum += $column } END { print sum }' /proc/interrupts; }

plan_bypass plan.toml $planned/awkward
apply plan.toml
# The module patches its own calls once, after the first.
follow $planned/awkward plain hot
read_totals
before=$(interrupts) images=${total[loads]}
for _ in {1..10}; do follow $planned/awkward rewrite_remap hot drops,hot drops,hot; done
received=$(($(interrupts) - before)) images=$((total[loads] - images))
# Whatever frees vmalloc memory, such as an exiting thread, causes a flush now and then.
((received < images / 4)) || fail "the isolated CPU got $received interrupts for $images images"
ok "the isolated CPU got $received interrupts while $images images came and went"
revert
