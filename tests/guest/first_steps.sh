#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# probe, apply and top work with no arguments.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh
latest=/var/lib/locktune/profile.json

rm -f $latest
refused 'run locktune probe first' locktune apply
locktune probe --latency-budget 0.5 2>said | jq -e '.workload.description == "the whole machine"' >/dev/null
grep -q '^In short' said
locktune apply 2>/dev/null | grep -q 'so nothing was changed'
assert_stock
ok "a bare probe watches the machine, and a quiet one is left alone"

# Emulated CPUs give no evidence for a policy, so the profile is given some.
jq '[range(4)] as $cpus | .order = null | .workload += { duration_s: 5, busy_cpus: 4 } |
	.latency += { stable: true, interference: null,
		matrix_ns: [$cpus[] as $i | [$cpus[] | if . % 2 == $i % 2 then 20 else 300 end]] } |
	.locks = [{ name: "mm_struct.mmap_lock", scope: "kernel", kind: "rwsem", contended: 3000000,
		wait_ns: 60000000000, queue_depth: { mean: 13, max: 14 } }]' $latest >contended.json
cp $latest quiet.json
cp contended.json $latest
refused 'CST for mm_struct.mmap_lock: *modelled*Would load*add --yes' locktune apply
tmux -u new-session -d -x 120 -y 40 \
	"locktune apply; echo declined; locktune apply; locktune top --pid $$; sleep 60"
eventually screen_has 'Apply this\? \[y/N\]'
tmux send-keys Enter
eventually screen_has '^declined'
assert_stock
ok "apply shows its reasons, and changes nothing unless it is told to"

tmux send-keys y Enter
eventually screen_has 'y keeps the plan, or it is undone in [0-4]:'
tmux send-keys 4
eventually screen_has 'Core latency \(emulated\)'
tmux send-keys y
eventually screen_has 'Confirmed'
tmux kill-server
same "$(status '[.components, .confirm_within_s]')" '[["cst"],null]'
ok "it applies under the guard, and top finds the profile and keeps the plan"

cp quiet.json $latest
locktune apply --yes 2>/dev/null | grep -q 'Nothing more'
same "$(status .components)" '["cst"]'
revert
cp contended.json $latest
apply --yes 2>/dev/null
status_holds '.components == ["cst"] and .confirm_within_s > 200'
revert
rm $latest
ok "a quiet profile unloads nothing, and --yes is guarded too"
