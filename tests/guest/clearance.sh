#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A kernel whose source the audit did not read is cleared by its machine code, or not at all.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

version=/proc/sys/kernel/version

load_module locktune_objects
write_plan planted.toml '' checked_lock=tclock
said=$(locktune apply planted.toml 2>&1)
[[ $said == *"delegates in clean_section"$'\n'*"skipped planted_section ("*"count_by_pid reads current->pid)"* ]] || fail "$said"
same "$(grep -c ^section $config)" 1
revert
ok "a use of current that is planted in a callee is caught, and its section alone stays stock"

write_plan spinlock.toml '' rename_lock=tclock
write_plan mutex.toml '' pcpu_alloc_mutex=tclock
write_plan checked.toml '' {files_struct.file_lock,rename_lock,address_space.i_mmap_rwsem,uts_sem}=tclock
write_plan reordered.toml '' rename_lock pcpu_alloc_mutex=cst
apply --persist mutex.toml 2>/dev/null
grep -q '^shares .*allocator' $config
locktune boot stop >/dev/null
audited=$(<$version)

echo "#1 SMP PREEMPT_DYNAMIC Debian $(uname -r | cut -d. -f1,2).999-1+vendor1 (2027-01-01)" >unread
mount --bind unread $version
# As if an earlier version had persisted the plan on this very kernel.
record=/var/lib/locktune/persisted.json
persisted=$(<$record)
echo "${persisted/"$audited"/$(<unread)}" >$record
refused "did not read*999-1+vendor1*CST" locktune boot start
assert_stock
revert

said=$(locktune apply checked.toml 2>&1)
for function in alloc_fd ksys_dup3 close_fd d_move d_exchange unlink_file_vma _sys_sethostname; do
	grep -q "delegates in .*$function" <<<"$said" || fail "$function is not cleared: $said"
done
revert
ok "a vendor's kernel is cleared by its code, for all but the lock whose sections allocate"

mount --bind /dev/null /proc/kcore
refused "rename_lock*$(uname -r)*999-1+vendor1*RON" locktune apply spinlock.toml
refused "pcpu_alloc_mutex*too far to follow*999-1+vendor1*CST" locktune apply mutex.toml
said=$(locktune tune --plan spinlock.toml -- true 2>&1) || true
[[ $said == *999-1+vendor1*RON* ]] || fail "$said"
assert_stock
apply reordered.toml
open_top --interval 1
eventually screen_has Overview
tmux send-keys 2 / rename_lock Enter
eventually screen_has 'rename_lock +kernel +spinlock +ron'
tmux send-keys s G Enter y
eventually screen_has 'delegation is refused'
tmux kill-server
same "$(status '[.locks[].policy]')" '["ron","cst"]'
revert
umount $version /proc/kcore
ok "apply, tune, top and boot refuse to delegate code that is neither read nor checked"
