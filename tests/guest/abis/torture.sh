#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# No thread sees a stale translation, while ABIS avoids and sends shootdowns for each reason.
# usage: torture.sh [SECONDS]
set -euo pipefail
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

seconds=${1-4}
large_folios=/sys/kernel/mm/transparent_hugepage/hugepages-16kB/enabled

race() {
	said=$(stale_tlb "$seconds" $disk) || fail "$said"
	[[ $said != *=0* ]] && have_grown "$@"
}

# races_until COUNTER...: `eventually` would hide a failure's message.
races_until() {
	local deadline=$((SECONDS + patience))
	note
	until race "$@"; do ((SECONDS < deadline)) || fail "not all of $* grew: $said"; done
}

apply abis.toml
races_until avoided/{uncached,idle} sent/{accessed,recent,pending}
ok "no stale translation: $(growth avoided/uncached) uncached, $(growth avoided/idle) idle, $(growth sent/accessed) accessed; ${said##*$'\n'}"

echo always >$large_folios
echo y >/sys/kernel/mm/lru_gen/enabled
while true; do
	for mode in never always chosen always; do
		echo $mode >$abis/enabled
		pause 0.1
	done
done &
switcher=$!
races_until avoided/uncached sent/{accessed,untracked}
kill $switcher
wait $switcher || true
echo never >$large_folios
echo n >/sys/kernel/mm/lru_gen/enabled
revert
ok "nor with large folios and MGLRU, while ABIS is switched on and off"
