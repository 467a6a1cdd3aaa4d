#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# probe and top see real contention, with a plan and without. Needs 4 CPUs on 2 nodes.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

same "$(locktune topology --json | jq -c '[.cpus[].node]')" '[0,0,1,1]'

load_module locktune_test
# Of three waiters the first does not queue: it spins on the stock lock's pending bit.
probe_staged() {
	locktune probe --only locks --duration 60 -o profile.json >/dev/null 2>log &
	eventually grep -q watching log
	echo 0 1 2 3 >/sys/kernel/debug/locktune_test/sequence
	kill -TERM $!
	wait $!
	jq -c '.locks[] | select(.name == "locktune_test:staged_locks")
		| [.kind, .contended, .queue_depth.max, .cpus, .call_sites[].function, .wait_ns > 2e8]' profile.json
}
wanted='["spinlock",2,2,[2,3],"locktune_test:take_in_turn",true]'
same "$(probe_staged)" "$wanted"
ok "probe counts a staged queue exactly, and names its lock and caller"

write_plan staged.toml '' locktune_test:staged_locks
apply staged.toml
same "$(probe_staged)" "$wanted"
revert
ok "it sees the same queue under RON"

load_module locktune_table
write_plan sleeping.toml '' table_mutex=tclock table_rwsem=cst
apply sleeping.toml
start table race --endless 3*sleeping:{mutex,rwsem}
locktune probe --only locks --duration 1 -o profile.json >/dev/null 2>&1
finish
revert
# Each has a spinlock inside, which may be contended too.
same "$(jq -c '[.locks[] | select(.kind != "spinlock" and (.name | test("table_(mutex|rwsem)")))
	| [.kind, .call_sites[].function]] | sort' profile.json)" \
	'[["mutex","locktune_table:section_sleeping"],["rwsem","locktune_table:section_sleeping"]]'
ok "it names the callers of sleeping locks through TCLocks and CST"

locktune probe --latency-budget 2 -o profile.json -- churn fd 4 3 >summary 2>/dev/null
same "$(jq -c '[(.latency.matrix_ns | length), (.order.cpus | sort), .machine.spinlock]' profile.json)" '[4,[0,1,2,3],"native"]'
same "$(jq -r '.locks[0].name' profile.json)" files_struct.file_lock
same "$(jq -c '[.workload, .latency, .syscall, .tlb | .origin] | unique' profile.json)" '["emulated"]'
# Each kernel's verifier has its own limits.
same "$(jq -c '[.syscall.hot.executables[0].path, (.tlb.senders | type)]' profile.json)" '["/usr/local/bin/churn","array"]'
! grep '(measured' summary || fail "an emulated time is called measured"
locktune plan profile.json -o plan.toml >/dev/null
grep -q "too few cores" plan.toml
same "$(locktune apply plan.toml)" "The plan tunes no kernel lock; nothing to change."
ok "a workload's lock leads the profile, and a small machine stays stock"
