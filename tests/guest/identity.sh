#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A section runs only on a thread that shares the identity that it can see. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_table
[[ -e /sys/fs/cgroup/stranger ]] || {
	mount -t cgroup2 none /sys/fs/cgroup
	mkdir /sys/fs/cgroup/stranger
	echo threaded >/sys/fs/cgroup/stranger/cgroup.type
}

write_plan plan.toml '' table_{spinlock,mutex,rwsem,inner_mutex}=tclock
apply plan.toml
for lock in spinlock mutex rwsem; do table race --stranger uid --until delegation 8*plain:$lock; done
ok "two users contend for each kind of lock, and never run each other's sections"

table race --stranger files --until delegation --never other_files 8*plain:inner_mutex
ok "the catalogue's \`shares\` reaches the module"

in_force=$(<$config)
mutex_line='lock table_mutex tclock mutex'
for respect in credentials files mm namespaces cgroup mempolicy; do
	table race --stranger $respect --until other_$respect 8*plain:rwsem
	configure "${in_force/$mutex_line/$mutex_line$'\n'shares ${respect/mempolicy/allocator}}"
	table race --stranger $respect --until delegation --never other_$respect 8*plain:mutex
done
revert
ok "tasks that differ in any one respect are mixed without \`shares\`, and kept apart with it"
