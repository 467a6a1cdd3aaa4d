# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Helpers for the tests of ABIS, which need the `abis` guest with two nodes.
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

abis=/sys/kernel/mm/abis
# Only the `abis-faulty` guest has it.
# shellcheck disable=SC2034
fault=/sys/module/kernel/parameters/abis_fault
disk=/mnt
[[ -e /usr/local/bin/stale_tlb ]] || {
	cp "$fixtures"/{page_tables,shootdowns,stale_tlb} /usr/local/bin/
	if [[ ! -e /dev/ram0 ]]; then
		modprobe brd rd_nr=2 rd_size=262144
		modprobe --all crc32c ext4
	fi
	mkfs.ext2 -q -b 4096 /dev/ram0
	mount /dev/ram0 $disk
	mkswap -q /dev/ram1
	swapon /dev/ram1
	mount -t cgroup2 none /sys/fs/cgroup
	echo +memory >/sys/fs/cgroup/cgroup.subtree_control
}
printf 'schema_version = 1\n[abis]\nenabled = true\n' >abis.toml
echo 'insertion = true' | cat abis.toml - >inserting.toml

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

# spares WORKLOAD: the workload discards 128 pages a CPU. There is no shootdown to avoid while the other
# CPU runs something else, so this can fail once in a while.
spares() {
	note
	shootdowns "$1" $disk >/dev/null
	(($(growth avoided/uncached) > 128))
}

# Write-back has flushed the pages that this workload discards.
is_spared() { spares synced-unmap; }

# The workload makes 200 barriers. The other CPU needs no interrupt while it runs something else, so
# this can fail once in a while.
barriers_interrupt() {
	note
	(($(shootdowns barrier $disk) >= 200 && $(growth sent/mprotect) >= 200))
}

# charge_for HOW: sets `charge` to the slab memory in KiB of a cgroup whose process has 2,048 page
# tables. ABIS meets them at a `fault`, in `ageing` by a process outside the cgroup, or `never`.
charge_for() {
	local cgroup=/sys/fs/cgroup/charged key bytes
	mkdir $cgroup
	if [[ $1 == fault ]]; then echo always; else echo never; fi >$abis/enabled
	start sh -c "echo 0 >$cgroup/cgroup.procs && exec page_tables 2048"
	if [[ $1 == ageing ]]; then
		echo always >$abis/enabled
		echo 1 >"/proc/${loads[0]}/clear_refs"
	fi
	echo never >$abis/enabled
	while read -r key bytes; do
		# shellcheck disable=SC2034
		[[ $key != slab_unreclaimable ]] || charge=$((bytes / 1024))
	done <$cgroup/memory.stat
	finish
	rmdir $cgroup
}

# Whether the 512 write faults of msync-mt insert their pages. The other workload starts up alike, and has none.
inserts_written_pages() {
	local first second third
	first=$(<$abis/inserted)
	shootdowns barrier $disk >/dev/null
	second=$(<$abis/inserted)
	shootdowns msync-mt $disk >/dev/null
	third=$(<$abis/inserted)
	written=$((third - second - (second - first)))
	((written > 384))
}
