#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Prints the median shootdowns of each workload with ABIS off and on, from alternating runs.
# usage: counts.sh [ROUNDS]
set -euo pipefail
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

rounds=${1-5}
mkdir /sys/fs/cgroup/tight
echo 32M >/sys/fs/cgroup/tight/memory.max

median() { printf '%s\n' "$@" | sort -n | sed -n "$((($# + 1) / 2))p"; }

run() (
	[[ $1 != mmap-read ]] || echo $BASHPID >/sys/fs/cgroup/tight/cgroup.procs
	exec shootdowns "$1" $disk
)

for workload in migrate cow-mt mmap-read msync-mt anon-r-seq synced-unmap; do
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
done
echo never >$abis/enabled
rmdir /sys/fs/cgroup/tight
