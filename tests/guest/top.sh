#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# top under load: it follows apply and revert, switches a lock itself, and records all that.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

locktune probe --only latency --latency-budget 1 -o profile.json &>/dev/null
write_plan plan.toml '' sighand_struct.siglock files_struct.file_lock
echo 'reason = "a hunch"' >>plan.toml
start churn fd 4 900
open_top --profile profile.json --record recording
eventually screen_has 'files_struct.file_lock +kernel +spinlock +stock +[0-9.]+ +[1-9]'
screen_has 'CPU [0-9]+% of 4' >/dev/null

apply plan.toml
tmux send-keys / file_lock Enter Enter
eventually screen_has 'The plan chose ron: a hunch'
eventually screen_has '(alloc_fd|file_close_fd|close_fd_get_file|put_unused_fd|do_dup2) +[0-9.]+%'
tmux send-keys 4
eventually screen_has '[0-9] [nµm]s modelled; .* in arrival order'
eventually screen_has '[0-3] → [0-3] +[0-9.]+ [nµm]s +[0-9.]+ [nµm]s'
screen_has '● ring' >/dev/null
ok "top follows apply, with the plan's reason, call sites, and timed against modelled handovers"

tmux send-keys 3 s j Enter y
eventually screen_has 'files_struct.file_lock +tclock +[1-9][^ ]* +[0-9.]+% .*█'
same "$(status '[.locks[] | .name, .policy]')" '["sighand_struct.siglock","ron","files_struct.file_lock","tclock"]'
same "$(jq -c '[.state, .undo[].name]' /var/lib/locktune/journal.json)" '["applied","locktune_locks"]'
tmux send-keys 7
eventually screen_has 'files_struct.file_lock \(kernel spinlock\): ron → tclock'
ok "a switch from the screen is journalled, spares the other lock, and is compared"

revert
tmux send-keys 2
eventually screen_has 'files_struct.file_lock +kernel +spinlock +stock'
tmux send-keys s j Enter y
eventually screen_has 'files_struct.file_lock +kernel +spinlock +ron'
tmux send-keys s g Enter y q
eventually screen_has 'top ended with 0'
tmux kill-server
assert_stock
finish
same "$(jq -sc '[.[].sample.marks[]? | select(startswith("files"))[24:]][:4]' recording)" \
	'["stock → ron","ron → tclock","tclock → stock","stock → ron"]'
ok "the screen loads the module and unloads it, and the recording marks each change"
