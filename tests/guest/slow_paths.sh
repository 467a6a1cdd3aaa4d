#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Where the contention tracepoints see nothing, kprobes do. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

# probed COMMAND...: writes profile.json for the time that the command takes.
probed() {
	local probe
	: >log
	locktune probe --only locks --duration 600 -o profile.json >/dev/null 2>log &
	probe=$!
	eventually grep -q watching log
	"$@"
	kill -TERM $probe
	wait $probe
}

# lock NAME FILTER
lock() { jq -cr --arg name "$1" ".locks[] | select(.name == \$name) | $2" profile.json; }

load_module locktune_test
stage() { echo 0 1 2 3 >/sys/kernel/debug/locktune_test/sequence; }
staged() { lock locktune_test:staged_locks '[.kind, .contended, .queue_depth.max, .cpus, .call_sites[].function, .wait_ns > 2e8]'; }
wanted='["spinlock",3,3,[1,2,3],"locktune_test:take_in_turn",true]'
probed stage
same "$(staged)" "$wanted"
write_plan staged.toml '' locktune_test:staged_locks
apply staged.toml
probed stage
same "$(staged)" "$wanted"
counts locktune_test:staged_locks handovers -gt 0
revert
ok "probe counts a staged queue exactly, on stock and under RON, and names its lock and caller"

# Later kernels have tracepoints for the locks that sleep.
[[ $(uname -r) == 5.* ]] || exit 0

load_module locktune_table
sleepers() { lock "locktune_table:table_$1" "select(.kind == \"$1\") | [.call_sites[].function]"; }
write_plan sleeping.toml '' table_rwsem=cst
apply sleeping.toml
start table race --endless 3*sleeping:{mutex,rwsem}
probed pause 2
finish
revert
same "$(sleepers mutex) $(sleepers rwsem)" '["locktune_table:section_sleeping"] ["locktune_table:section_sleeping"]'
jq -e 'any(.unavailable[]; .what == "other kernel locks")' profile.json >/dev/null
ok "it names the callers of mutexes and rwsems, through CST too, and says which kinds it cannot see"

start table race --endless 24*sleeping:mutex
probed pause 2
finish
same "$(jq '.lost_lock_events > 0' profile.json) $(lock locktune_table:table_mutex 'select(.kind == "mutex") | .queue_depth.max <= 12')" 'true true'
ok "the waits for which the kernel has no return probe left are counted as lost"

churn fd 4 300 >/dev/null &
loads=($!)
locktune probe --only locks -o profile.json -- churn futex 4 2 &>/dev/null
finish
same "$(jq -c '[.locks[].name] | [.[0], index("files_struct.file_lock")]' profile.json)" '["futex_hash_bucket.lock",null]'
ok "a command's locks are told from those of other processes"
