#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# The kernel's own mm selftests give the same verdicts with ABIS on as off.
# usage: selftests.sh PATTERN
set -euo pipefail
list=$PWD/tests/guest/abis/selftests.list
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

echo 160 >/proc/sys/vm/nr_hugepages

# Times and addresses differ between any two runs, so only the verdicts are kept.
verdicts() {
	local status=0
	# protection_keys ends in a child, and the pipe waits for that.
	"./$1" "${@:2}" 2>&1 | cat >log || status=$?
	sed -E 's/\x1b\[[0-9]*m//g' log | sed -nE 's/^((not )?ok [0-9]+).*(# (SKIP|XFAIL)).*/\1 \3/p; t; s/^((not )?ok [0-9]+).*/\1/p; t
		s/^Testing .*\.\.\. (done|skipped|failed).*/\1/p; t; s/.*\.\.\. (OK|Fail|Skip).*/\1/p; t
		s/^(bounces: .* userfaults: .*|done \(all tests OK\))$/OK/p'
	echo "status $status"
}

note
failed=()
while read -ra test; do
	# shellcheck disable=SC2053 # It is a pattern.
	[[ ${test[0]} == $1 ]] || continue
	cp "$fixtures/selftests/${test[0]}" .
	echo never >$abis/enabled
	off=$(verdicts "${test[@]}" </dev/null)
	echo always >$abis/enabled
	on=$(verdicts "${test[@]}" </dev/null)
	passes=$(grep -cE '^(ok [0-9]+|done|OK)$' <<<"$on") || true
	if diff <(echo "$off") <(echo "$on") && ((passes)); then
		ok "${test[*]}: $passes of $(($(wc -l <<<"$on") - 1)) pass, with ${on##*$'\n'}"
	else
		tail log
		failed+=("${test[0]}")
	fi
done <"$list"
((${#failed[@]} == 0)) || fail "these differ, or pass nothing: ${failed[*]}"
# Most have one thread, so the flushes that ABIS skips for them are not counted.
echo "shootdowns meanwhile: $(growth avoided/uncached) avoided as uncached, $(growth sent/accessed) sent as accessed"
echo never >$abis/enabled
