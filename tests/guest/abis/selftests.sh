#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# The kernel's own mm selftests give the same verdicts with ABIS on as off.
set -euo pipefail
list=$PWD/tests/guest/abis/selftests.list
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

echo 64 >/proc/sys/vm/nr_hugepages

# Times and addresses differ between any two runs, so only the verdicts are kept.
verdicts() {
	local status=0
	"./$1" "${@:2}" >log 2>&1 || status=$?
	sed -nE 's/\x1b\[[0-9]*m//g; s/^((not )?ok [0-9]+).*(# (SKIP|XFAIL)).*/\1 \3/p; t; s/^((not )?ok [0-9]+).*/\1/p; t
		s/^Testing .*\.\.\. (done|skipped|failed).*/\1/p; t; s/.*\.\.\. (OK|Fail|Skip).*/\1/p' log
	echo "status $status"
}

note
while read -ra test; do
	cp "$fixtures/selftests/${test[0]}" .
	echo never >$abis/enabled
	off=$(verdicts "${test[@]}" </dev/null)
	echo always >$abis/enabled
	on=$(verdicts "${test[@]}" </dev/null)
	[[ $on == "$off" ]] || fail "${test[*]} differs:"$'\n'"$(diff <(echo "$off") <(echo "$on"))"
	ok "${test[*]}: $(grep -cE '^(ok [0-9]+|done|OK)$' <<<"$on" || true) of $(($(wc -l <<<"$on") - 1)) pass, with ${on##*$'\n'}"
done <"$list"
have_grown avoided/uncached
ok "ABIS avoided $(growth avoided/uncached) shootdowns meanwhile"
echo never >$abis/enabled
