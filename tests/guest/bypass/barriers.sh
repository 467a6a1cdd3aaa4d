#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# In the running kernel, the end of a path calls the barriers that a system call's entry calls.
# Needs a kernel that untrains returns, and gdb.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

plan_bypass plan.toml $planned/awkward
apply plan.toml

address_of() { grep -m1 -w "$1" /proc/kallsyms | cut -d' ' -f1; }

# calls_in SYMBOL LAST: the targets of the calls from there to the first line that has LAST.
calls_in() {
	gdb -nx -batch -ex 'set architecture i386:x86-64' -c /proc/kcore -ex "x/120i 0x$(address_of "$1")" 2>/dev/null >code
	grep -q "$2" code || fail "$1 has no $2: $(<code)"
	sed -n "/$2/q; s/.*call  *0x//p" code
}

at_entry=$(calls_in entry_SYSCALL_64_after_hwframe "call .*$(address_of do_syscall_64)")
same "$at_entry" "$(address_of entry_untrain_ret)"
same "$(calls_in ub_leave 'pop  *%r15')" "$at_entry"
follow $planned/awkward load_unmapped hot,fault
ok "a path ends with the entry code's barriers, and gives native results with them"
revert
assert_native
