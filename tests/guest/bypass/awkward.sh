#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Each case of tests/workloads/awkward does what it does natively, and did run translated.
# usage: awkward.sh [PATTERN]
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

selected=${1-*}

listed=' ' ran=0

# check 'CASE...' EVIDENCE...
check() {
	local name
	for name in $1; do
		listed+="$name "
		# shellcheck disable=SC2053 # It is a pattern.
		[[ $name == $selected ]] || continue
		follow $planned/awkward "$name" "${@:2}"
		((++ran))
	done
}

# Reports only on a group of which something was selected.
passed() {
	((ran == 0)) || ok "$1: $ran cases"
	ran=0
}

# A planted fault: this copy differs in one bit of a register that the loops never change.
LC_ALL=C sed 's/\x49\xb9\x09\x09/\x49\xb9\x08\x09/g' $planned/awkward >awkward
chmod +x awkward
plan_bypass plan.toml $planned/awkward "$PWD/awkward"
apply plan.toml
refused "differs from its native run*r9=0x909090909090908" follow ./awkward load_unmapped hot,fault
ok "the comparison catches one wrong bit in a register"

check 'load_kernel load_kernel_indexed load_kernel_tls load_non_canonical load_above_47_bits load_unmapped' hot,fault
check 'store_kernel store_non_canonical store_unmapped store_across_pages store_read_only first_touch' hot,fault
check 'load_flags_unread stack_kernel stack_non_canonical' hot,fault
check stack_unused state
passed "bad addresses and stack pointers"

check 'divide_by_zero divide_overflow misaligned_vector misaligned_atomic split_atomic' hot,fault
# QEMU sets the exception's flag, but never traps.
check vector_exception hot
check 'privileged_read privileged_cli breakpoint' hot,instruction
passed "instructions that trap"

check 'jump_kernel jump_non_canonical call_data return_kernel return_unmapped' 'hot,target|fault|code'
check endless hot,budget spinning
check endless_indirect hot,budget
passed "wild jumps and endless loops"

check 'rewrite_remap rewrite_from_thread' hot drops,hot drops,hot
check rewrite_beside_forks hot,shared drops,translated translated
# The first write makes the page a private copy, which is never translated.
check 'rewrite_mprotect rewrite_proc_mem' hot drops,code ''
check rewrite_anonymous code '' ''
# The working folder is on tmpfs, where a file could change unseen.
check 'rewrite_file rewrite_alias rewrite_passing_alias' code '' ''
passed "rewritten code"

if on_debug_kernel; then
	skip "files that are rewritten on a disk: this kernel has no ext4"
else
	need_disk ext4
	pushd /mnt/ext4 >/dev/null
	check 'rewrite_file rewrite_passing_alias' learned drops,learned drops,hot
	check rewrite_alias learned drops,code ''
	popd >/dev/null
	passed "files that are rewritten on a disk"
fi

check 'signal_interrupts signal_restarts signal_mask signal_from_call' hot,pending
check 'plain threads' hot
check fork hot hot hot
check exec hot hot
check serialising instruction
passed "signals, threads, fork and exec"

check 'seccomp seccomp_from_thread' hot seccomp
check ptrace hot ptrace hot
passed "filters and tracers that arrive midway"

# lifecycle.sh, coverage.sh, migration.sh and seccomp.sh have the rest.
for name in $($native/awkward); do
	[[ $listed == *" $name "* || $name == @(asleep_|change_user|filter_|long_path|migrate_)* ]] || fail "$name is never run"
done
revert
assert_native
