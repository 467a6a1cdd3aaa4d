#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Prints the median shootdowns of each workload with ABIS off and on, from alternating runs. Where the
# kernel has BTF, it also checks what probe estimates, with ABIS off, against what ABIS then avoids.
# usage: counts.sh [ROUNDS]
set -euo pipefail
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

rounds=${1-3}
mkdir /sys/fs/cgroup/tight
echo 32M >/sys/fs/cgroup/tight/memory.max

median() { printf '%s\n' "$@" | sort -n | sed -n "$((($# + 1) / 2))p"; }

# run WORKLOAD [WRAPPER...]
run() {
	local cgroup=/sys/fs/cgroup
	[[ $1 != mmap-read ]] || cgroup+=/tight
	"${@:2}" sh -c "echo 0 >$cgroup/cgroup.procs && exec shootdowns $1 $disk"
}

# compare_estimate WORKLOAD: both figures are for the whole run, with its preparation.
compare_estimate() {
	local counter avoided=0 all=0
	for counter in "${!noted[@]}"; do
		all=$((all + $(growth "$counter")))
		[[ $counter != avoided/* ]] || avoided=$((avoided + $(growth "$counter")))
	done
	echo never >$abis/enabled
	run "$1" locktune probe --only tlb -o profile.json -- &>/dev/null
	jq -r --argjson real "$((100 * avoided / (all ? all : 1)))" '.tlb | ([.senders[].requests] | add // 0) as $requests
		| (.avoidable // {likely: 0, at_most: 0} | map_values(. * 100 | round)) as {$likely, $at_most}
		| "  avoided \($real)%; estimated \($likely)%, at most \($at_most)%, of \($requests) requests"
		| if $requests < 100 or ($real >= $likely - 10 and $real <= $at_most + 10) then . else error end' profile.json
}

for workload in migrate cow-mt mmap-read msync-mt anon-r-seq synced-unmap decommit; do
	off=() on=()
	note
	for ((round = 0; round < rounds; round++)); do
		echo never >$abis/enabled
		off+=("$(run $workload)")
		echo always >$abis/enabled
		on+=("$(run $workload)")
	done
	reasons=
	for counter in "${!noted[@]}"; do ! have_grown "$counter" || reasons+=" $counter=$(growth "$counter")"; done
	echo "$workload: $(median "${off[@]}") off (${off[*]}), $(median "${on[@]}") on (${on[*]});$reasons"
	[[ ! -e /sys/kernel/btf/vmlinux ]] || compare_estimate $workload
done
echo never >$abis/enabled
rmdir /sys/fs/cgroup/tight
