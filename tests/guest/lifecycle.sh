#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# apply and revert leave the old state or the new one, whatever goes wrong. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

write_plan plan.toml 0,2,1,3 files_struct.file_lock
write_plan second.toml 3,1,2,0 sighand_struct.siglock mm_struct.page_table_lock
write_plan stock.toml ''

same "$(locktune apply --dry-run plan.toml | head -1)" "Would load RON for files_struct.file_lock"
assert_stock
ok "a dry run changes nothing"

write_plan bad.toml 0,1,2,3,4,5,6,7 files_struct.file_lock
refused "another topology" apply bad.toml
write_plan bad.toml '' files_struct.file_lock mm_struct.mmap_lock
refused "kind is rwsem" apply bad.toml
write_plan bad.toml '' files_struct.file_lock=tclock mm_struct.mmap_lock=tclock
refused 'mmap_lock: delegation is refused*policy = "cst"' apply bad.toml
write_plan bad.toml '' inode_hash_lock=tclock
refused 'not been audited*policy = "ron"' apply bad.toml
write_plan bad.toml '' rename_lock=cst
refused 'kind is spinlock*policy = "ron"' apply bad.toml
refused "needs root" as_nobody locktune apply plan.toml
assert_stock
ok "a plan that cannot be had in full is not had in part"

apply plan.toml
same "$(status '[.components, .order]')" '[["ron"],[0,2,1,3]]'
start churn fd 4 300
grows files_struct.file_lock handovers
finish
before=$(status '.locks[0].handovers')
same "$(locktune apply plan.toml | head -1)" "Already applied: RON for files_struct.file_lock"
status_holds ".locks[0].handovers >= $before"
same "$(as_nobody locktune status --json | jq -r '.locks[0].name')" files_struct.file_lock
refused "needs root" as_nobody locktune revert
ok "apply is idempotent, and anyone can read the status"

in_force=$(<$config)
ron=$'order 0\nlock a ron spinlock' tclock=$'order 0\nlock a tclock mutex\naddress 1 2'
for text in '' 'order 0 1' "${ron#*$'\n'}" "${ron/0/0 0}" "${ron/0/9999}" "${ron/0/-1}" \
	$'order 0\ntask files_struct.file_lock' "$ron"$'\ntask other' "$ron"$'\naddress 2 1' "$ron"$'\ncaller 1' \
	$'order 0\nlock a' "$ron b" "${ron/ron/other}" "${ron/spinlock/other}" "${ron/spinlock/mutex}" "${ron/ron/cst}" \
	"$tclock" "$tclock"$'\nsection 2 1' "$tclock"$'\nsection 1 2 other' "$tclock"$'\nsection 1 2\nshares other' \
	"$ron"$'\nbatch 65' "$ron"$'\nmax_wait_ms 0' 'lease -1' \
	"${tclock/mutex/sleeping}"$'\nsection 1 2' $'off\n'"$ron" "order 0$(printf '\nlock a%d ron spinlock' {1..65})"; do
	refused "dd: " configure "$text"
done
refused "Permission denied" as_nobody cat $config
same "$(<$config)" "$in_force"
ok "the module refuses bad configurations and keeps the old one"

apply stock.toml
assert_stock
ok "a plan with nothing to tune unloads the module"

for step in flock:1 fsync:1 fsync:2 finit_module:1 write:2 write:3 fsync:4; do
	killed_at $step locktune apply plan.toml
	if [[ -e /sys/module/locktune_locks ]]; then
		[[ -e /var/lib/locktune/journal.json ]] || fail "$step: the module came before its undo"
	fi
	revert
	assert_stock
done
killed_at write:2 locktune apply plan.toml
same "$(status '[.components, .locks, (.warnings[0] | contains("interrupted"))]')" '[[],[],true]'
apply plan.toml
same "$(status '[.locks[0].name, .warnings]')" '["files_struct.file_lock",[]]'
for step in delete_module:1 unlink:1; do
	apply plan.toml
	killed_at $step locktune revert
	revert
	assert_stock
done
same "$(ls -AI profile.json /var/lib/locktune)" lock
ok "apply and revert can be killed at every step"

failing_write() { strace -qq -o /dev/null -P $config -e inject=write:error=ENOMEM locktune apply "$1"; }
refused "nothing was changed" failing_write plan.toml
assert_stock
apply plan.toml
refused "nothing was changed" failing_write second.toml
same "$(status '[.locks[].name, .warnings]')" '["files_struct.file_lock",[]]'
failing_last_step() { strace -qq -o /dev/null -e inject=fsync:error=ENOSPC:when=3 locktune apply "$1"; }
refused "nothing was changed" failing_last_step second.toml
same "$(status '[.locks[].name, .warnings]')" '["files_struct.file_lock",[]]'
revert
refused "nothing was changed" failing_last_step plan.toml
assert_stock
apply plan.toml
ok "a step that fails is rolled back"

echo garbage >/var/lib/locktune/journal.json
revert 2>/dev/null
assert_stock
mount -t tmpfs -o size=4k,mode=755 tmpfs /var/lib/locktune
echo full >/var/lib/locktune/filler
refused "No space" apply plan.toml
assert_stock
umount /var/lib/locktune
ok "a ruined journal does not block revert, and a full disk blocks apply"

racers=()
for plan in plan second plan second; do
	apply $plan.toml &
	racers+=($!)
done
for racer in "${racers[@]}"; do wait "$racer"; done
same "$(status .warnings)" '[]'
revert
ok "simultaneous applies take turns"

module=$(echo /var/cache/locktune/modules/*/locktune_locks.ko)
chown 65534 "$module"
refused "not trusted" apply plan.toml
# Not even for its owner, whose other processes may have no such rights.
capable=+sys_module,+sys_admin,+dac_override
LOCKTUNE_CACHE_DIR=/var/cache/locktune refused "locks.ko, so it is not trusted" \
	as_nobody --inh-caps=$capable --ambient-caps=$capable locktune apply plan.toml
chown 0 "$module"
echo 2 >/proc/sys/kernel/kptr_restrict
write_plan named.toml '' rename_lock
refused kptr_restrict apply named.toml
LOCKTUNE_CACHE_DIR=/run/empty unshare -m bash -c 'mount -t tmpfs tmpfs /lib/modules && locktune apply plan.toml' 2>said &&
	fail "applied without headers"
grep -q "apt install linux-headers" said
refused 'make to build the module with' env PATH=/usr/local/bin LOCKTUNE_CACHE_DIR=/run/empty locktune apply plan.toml
echo integrity >/sys/kernel/security/lockdown
refused "only signed modules" apply plan.toml
assert_stock
ok "a planted module, hidden addresses, missing headers and lockdown are named"
