#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A module that is wrong about the stock locks refuses them by name, and changes nothing.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

cp -r /var/cache/locktune /run/misled
cp "$fixtures/$(uname -r)/misled/locktune_locks.ko" /run/misled/modules/*/
export LOCKTUNE_CACHE_DIR=/run/misled

# fails_by LOCK=POLICY PATTERN
fails_by() {
	write_plan plan.toml '' "$1"
	refused "nothing was changed*this kernel's $2" apply plan.toml
	assert_stock
}

fails_by files_struct.file_lock "spinlock fails the self-test*unlocking a spinlock leaves its pending bit"
fails_by pcpu_alloc_mutex=cst "mutex fails the self-test*a sleeper sets a flag of its own"
fails_by mm_struct.mmap_lock=cst "rwsem fails the self-test*a sleeping lock records its owner"
ok "the self-test catches a wrong assumption about each kind of lock"
