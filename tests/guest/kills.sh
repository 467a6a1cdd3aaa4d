#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Kills each command of a persisted plan before each of its changes. Needs 2 CPUs or more.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

record=/var/lib/locktune/persisted.json
write_plan old.toml '' sighand_struct.siglock
write_plan new.toml '' files_struct.file_lock

# Sets `tuned` and `kept` to the lock in force and the one for the next boot, as the kernel and the
# disk have them. status has to agree, and revert to leave nothing.
look() {
	tuned='' kept='' marked=false
	[[ ! -e $config || ! $(<$config) =~ lock\ ([a-z]+)_ ]] || tuned=${BASH_REMATCH[1]}
	[[ ! -e $record ]] || read -r kept marked < <(jq -r '"\(.plan | capture("name = \"(?<n>[a-z]+)").n) \(.in_force)"' $record)
	same "$(status '"\([.locks[].name | split("_")[0]] | add // "") \(.persisted)"')" "$tuned $([[ $kept ]] && echo true || echo false)"
	revert
	assert_stock
	[[ ! -e $record ]]
}

# at_each_step SET_UP COMMAND STATE...: each STATE is TUNED/KEPT/MARKED. All must be seen, and no other.
at_each_step() {
	local call count seen=() command
	read -ra command <<<"$2"
	for call in fsync finit_module delete_module unlink; do
		for ((count = 1; ; count++)); do
			$1
			killed_at "$call:$count" locktune "${command[@]}" || count=
			look
			seen+=("$tuned/$kept/$marked")
			[[ $count ]] || break
		done
	done
	same "$(printf '%s\n' "${seen[@]}" | sort -u | xargs)" "$(printf '%s\n' "${@:3}" | sort | xargs)"
	ok "$2, killed at $((${#seen[@]} - 4)) steps"
}

persisted() { apply --persist old.toml 2>/dev/null; }
stopped() { persisted && locktune boot stop >/dev/null; }

# The mark is on disk for as long as the persisted plan is in the kernel.
at_each_step persisted 'apply --persist new.toml' {sighand,files}/sighand/true files/files/true
at_each_step stopped 'boot start' /sighand/{false,true} sighand/sighand/true
at_each_step persisted 'boot stop' /sighand/{false,true}
at_each_step persisted revert sighand/sighand/true {sighand,}//false
apply old.toml
revert
same "$(ls -AI profile.json /var/lib/locktune)" lock
ok "no draft outlives the next command"
