# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Helpers for the tests in this folder, which tests/guest/run starts in guests.

[[ ${LOCKTUNE_GUEST-} ]] || {
	echo "this test changes the kernel: run it through tests/guest/run" >&2
	exit 1
}

fixtures=$PWD/target/guest
patience=90
config=/proc/locktune_locks/config
stats=/proc/locktune_locks/stats
step_aside=/sys/module/locktune_locks/parameters/step_aside
cd "$(mktemp -d)" || exit
# The checkout is not cached, and so programs start slowly from it.
cp "$fixtures"/{churn,table} /usr/local/bin/
chmod 755 .
mkfifo silence
set -o errtrace
trap '((BASH_SUBSHELL)) || fail "$BASH_COMMAND"' ERR

ok() { echo "ok $* ($SECONDS s)"; }

fail() {
	echo "FAILED at ${BASH_SOURCE[-1]}:${BASH_LINENO[-2]}: $*" >&2
	[[ ! -r $stats ]] || grep -v ^hook $stats >&2 || true
	tmux capture-pane -p >&2 2>/dev/null || true
	exit 1
}

# skip WHAT: a part of a test cannot run in this guest. That is a failure, unless tests/guest/run has
# allowed it with `--may-skip`, which the default run never does.
skip() {
	[[ ${LOCKTUNE_GUEST_MAY_SKIP-} ]] || fail "this guest may skip nothing, but lacks what it needs for $*"
	echo "SKIPPED $*"
}

# same FOUND WANTED
same() { [[ $1 == "$2" ]] || fail "found '$1', wanted '$2'"; }

# refused PATTERN COMMAND...: the command exits with 1, and says PATTERN.
refused() {
	local said status=0
	said=$("${@:2}" 2>&1) || status=$?
	[[ $status == 1 && $said == *$1* ]] || fail "${*:2}: wanted '$1', got status $status: $said"
}

# write_plan FILE ORDER LOCK[=POLICY]...: ORDER is as "0,2,1", or empty. The default is RON.
write_plan() {
	local lock
	{
		echo 'schema_version = 1'
		[[ -z $2 ]] || echo "order = [$2]"
		for lock in "${@:3}"; do
			[[ $lock == *=* ]] || lock+="=ron"
			printf '[[lock]]\nname = "%s"\npolicy = "%s"\n' "${lock%=*}" "${lock#*=}"
		done
	} >"$1"
}

# An emulator's timings would keep the policies out of most tests, so they are told not to step aside.
apply() {
	local said status=0
	said=$(locktune apply "$@" 2>&1 >/dev/null) || status=$?
	[[ -z $said || $said == 'note: '*selftest* && $said != *$'\n'* ]] || echo "$said" >&2
	((status == 0)) || return "$status"
	[[ ! -e $step_aside ]] || echo N >$step_aside
}
revert() { locktune revert >/dev/null; }
status() { locktune status --json 2>/dev/null | jq -cr "$1"; }

# killed_at SYSCALL:WHEN COMMAND...: kills the command at that call. It is false if the command
# succeeds without getting that far.
killed_at() {
	local status=0
	{ strace -qq -o /dev/null -e "inject=${1%:*}:signal=KILL:when=${1#*:}" "${@:2}"; } &>/dev/null || status=$?
	[[ $status == 0 || $status == 137 ]] || fail "${*:2} gave status $status"
	((status))
}

# configure TEXT: gives the module a configuration directly, without locktune's checks.
configure() { dd bs=1M iflag=fullblock status=none of=$config <<<"$1"; }

# Starting a process takes an emulated CPU a tenth of a second, so waiting and polling start none.
pause() { read -rt "$1" <>silence || true; }

# read_counter LOCK KEY: sets `count` to a counter, or to the fallbacks with that cause.
read_counter() {
	local lines line
	mapfile -t lines <$stats
	for line in "${lines[@]}"; do
		if [[ $line == "lock name=$1 "* && $line =~ [\ ,=]$2[=:]([0-9]+) ]]; then
			count=${BASH_REMATCH[1]}
			return
		fi
	done
	fail "$1 has no counter called $2: ${lines[*]}"
}

# counts LOCK KEY OPERATOR NUMBER
counts() {
	read_counter "$1" "$2"
	test "$count" "$3" "$4"
}

# grows LOCK KEY [BY]: waits until that counter has grown by so much, or by 1.
grows() {
	read_counter "$1" "$2"
	eventually counts "$1" "$2" -ge $((count + ${3-1}))
}

# eventually COMMAND...: repeats the command until it succeeds, and fails after `patience` seconds.
eventually() {
	local deadline=$((SECONDS + patience))
	until "$@" >/dev/null; do
		((SECONDS < deadline)) || fail "this never held: $*"
		pause 0.1
	done
}

status_holds() { [[ $(status "$1") == true ]]; }

assert_stock() {
	[[ ! -e /sys/module/locktune_locks && ! -e /var/lib/locktune/journal.json ]] ||
		fail "something was left behind"
}

# load_module locktune_test|locktune_objects|locktune_table
load_module() {
	local folder
	folder=$fixtures/$(</proc/sys/kernel/osrelease)
	[[ $1 != locktune_table ]] || folder+=/table
	[[ -e /sys/module/$1 ]] || insmod "$folder/$1.ko"
}

on_debug_kernel() { [[ -e /proc/lockdep_stats ]]; }

loads=()

# start COMMAND...: starts a load, which runs until `finish` and then exits with its verdict.
start() {
	"$@" >/dev/null &
	loads+=($!)
	eventually waits_for_sigterm $!
}

# Both churn and table start their workers, and then call rt_sigtimedwait(), whose number is 128.
waits_for_sigterm() { [[ $(<"/proc/$1/syscall") == "128 "* ]]; }

finish() {
	local load
	kill -TERM "${loads[@]}"
	for load in "${loads[@]}"; do wait "$load"; done
	loads=()
}

# open_top OPTION...
open_top() { tmux -u new-session -d -x 120 -y 40 "locktune top $*; echo \"top ended with \$?\"; sleep 60"; }
screen_has() { tmux capture-pane -p | grep -E "$1"; }

as_nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }
