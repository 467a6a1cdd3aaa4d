#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# No command delegates on a kernel whose source the audit did not read.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

version=/proc/sys/kernel/version
[[ $(<$version) == "$(uname -v)" ]] || echo "note: the catalogue does not list this guest's kernel, $(uname -v)"

write_plan spinlock.toml '' rename_lock=tclock
write_plan mutex.toml '' pcpu_alloc_mutex=tclock
write_plan reordered.toml '' rename_lock pcpu_alloc_mutex=cst
apply mutex.toml
grep -q '^shares .*allocator' $config
revert
apply --persist spinlock.toml 2>/dev/null
locktune boot stop >/dev/null
audited=$(<$version)

echo "#1 SMP PREEMPT_DYNAMIC Debian $(uname -r | cut -d. -f1,2).999-1+vendor1 (2027-01-01)" >unread
mount --bind unread $version
# As if an earlier version had persisted the plan on this very kernel.
record=/var/lib/locktune/persisted.json
persisted=$(<$record)
echo "${persisted/"$audited"/$(<unread)}" >$record
refused "audit read*999-1+vendor1*RON" locktune boot start
assert_stock
revert

refused "rename_lock*$(uname -r)*999-1+vendor1*RON" locktune apply spinlock.toml
refused "pcpu_alloc_mutex*999-1+vendor1*CST" locktune apply mutex.toml
said=$(locktune tune --plan spinlock.toml -- true 2>&1) || true
[[ $said == *999-1+vendor1*RON* ]] || fail "$said"
assert_stock
apply reordered.toml
open_top --interval 1
eventually screen_has Overview
tmux send-keys 2 / rename_lock Enter
eventually screen_has 'rename_lock +kernel +spinlock +ron'
tmux send-keys s G Enter y
eventually screen_has 'the audit read'
tmux kill-server
same "$(status '[.locks[].policy]')" '["ron","cst"]'
revert
umount $version
ok "apply, tune, top and boot refuse to delegate on an unread kernel, which can have RON and CST"
