# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Helpers for the tests of ABIS, which need the `abis` guest with two nodes.
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

abis=/sys/kernel/mm/abis
disk=/mnt
[[ -e /usr/local/bin/stale_tlb ]] || {
	cp "$fixtures"/{shootdowns,stale_tlb} /usr/local/bin/
	mkfs.ext2 -q -b 4096 /dev/ram0
	mount /dev/ram0 $disk
	mkswap -q /dev/ram1
	swapon /dev/ram1
	mount -t cgroup2 none /sys/fs/cgroup
	echo +memory >/sys/fs/cgroup/cgroup.subtree_control
}
printf 'schema_version = 1\n[abis]\nenabled = true\n' >abis.toml

declare -A noted
# note: remembers the kernel's counters.
note() {
	local file
	for file in "$abis"/{avoided,sent}/*; do noted[${file#"$abis"/}]=$(<"$file"); done
}

# growth GROUP/REASON: since `note`.
growth() { echo $(($(<"$abis/$1") - noted[$1])); }

have_grown() {
	local counter
	for counter; do (($(<"$abis/$counter") > noted[$counter])) || return; done
}
