# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Helpers for the tests in this folder, which tests/guest/run starts in guests.

[[ ${LOCKTUNE_GUEST-} ]] || {
	echo "this test changes the kernel: run it through tests/guest/run" >&2
	exit 1
}

fixtures=$PWD/target/guest
PATH=$PATH:$fixtures
cd "$(mktemp -d)" || exit
chmod 755 .
trap 'echo "FAILED at ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND"' ERR

ok() { echo "ok $*"; }

fail() {
	echo "FAILED $*"
	exit 1
}

# same FOUND WANTED
same() { [[ $1 == "$2" ]] || fail "at line ${BASH_LINENO[0]}: found '$1', wanted '$2'"; }

# refused PATTERN COMMAND...: the command exits with 1, and says PATTERN.
refused() {
	local said status=0
	said=$("${@:2}" 2>&1) || status=$?
	[[ $status == 1 && $said == *$1* ]] || fail "${*:2}: wanted '$1', got status $status: $said"
}

# write_plan FILE ORDER LOCK...: ORDER is as "0,2,1", or empty.
write_plan() {
	local lock
	{
		echo 'schema_version = 1'
		[[ -z $2 ]] || echo "order = [$2]"
		for lock in "${@:3}"; do
			printf '[[lock]]\nname = "%s"\npolicy = "ron"\n' "$lock"
		done
	} >"$1"
}

apply() { locktune apply "$@" >/dev/null; }
revert() { locktune revert >/dev/null; }
status() { locktune status --json 2>/dev/null | jq -cr "$1"; }

# eventually COMMAND...: for what emulated CPUs get to in their own time.
eventually() {
	local deadline=$((SECONDS + 90))
	until "$@" >/dev/null; do
		((SECONDS < deadline)) || fail "this never held: $*"
		sleep 0.3
	done
}

status_holds() { [[ $(status "$1") == true ]]; }

assert_stock() {
	[[ ! -e /sys/module/locktune_ron && ! -e /var/lib/locktune/journal.json ]] ||
		fail "at line ${BASH_LINENO[0]}: something was left behind"
}

load_test_module() { insmod "$fixtures/$(uname -r)/locktune_test.ko"; }

as_nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }
