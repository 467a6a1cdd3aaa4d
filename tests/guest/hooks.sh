#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Every hook taxes the whole machine, so a plan gets only those that it needs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

# Without the suffixes that the compiler adds, and the patterns that match them.
plain_names() { sed -E 's/[.* ].*//' | LC_ALL=C sort -u | paste -sd' '; }
hooked() { plain_names </sys/kernel/tracing/enabled_functions; }

# needs LOCK=POLICY FUNCTIONS
needs() {
	write_plan plan.toml '' "$1"
	apply plan.toml
	same "$1: $(hooked)" "$1: $2"
	same "$1: $(status '.hooks[]' | plain_names)" "$1: $2"
}

same "$(hooked)" ""
needs rename_lock=ron native_queued_spin_lock_slowpath
needs rename_lock=tclock "_raw_spin_unlock native_queued_spin_lock_slowpath"
needs pcpu_alloc_mutex=cst __mutex_lock
needs pcpu_alloc_mutex=tclock "__mutex_lock __mutex_unlock_slowpath"
needs mm_struct.mmap_lock=cst rwsem_down_write_slowpath
needs uts_sem=tclock "downgrade_write rwsem_down_write_slowpath up_write"
ok "each policy hooks only what its kind of lock needs, and a new plan unhooks the rest"

configure off
same "$(hooked)$(<$config)" ""
apply plan.toml
revert
same "$(hooked)" ""
ok "nothing is hooked without a plan"

# To this module, the kernel is one whose compiler has inlined the function.
cp -r /var/cache/locktune /run/misnamed
LC_ALL=C sed -i 's/rwsem_down_write_slowpath\*/rwsem_down_write_lostpath*/' /run/misnamed/modules/*/locktune_locks.ko
export LOCKTUNE_CACHE_DIR=/run/misnamed
write_plan sleeping.toml '' rename_lock mm_struct.mmap_lock=cst
refused "nothing was changed*cannot trace rwsem_down_write_lostpath:" apply sleeping.toml
assert_stock
needs rename_lock=ron native_queued_spin_lock_slowpath
refused "cannot trace rwsem_down_write_lostpath:" apply sleeping.toml
same "$(hooked) $(status '[.locks[].name, .warnings]')" 'native_queued_spin_lock_slowpath ["rename_lock",[]]'
revert
ok "a function that cannot be hooked is named, and the earlier plan stays"
