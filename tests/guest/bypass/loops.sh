#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Which programs are bypassed, how well, and what status and top say of them. Needs INET.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

plan_bypass plan.toml $planned/{awkward,packets,preads}
apply plan.toml

launch $native/preads
has_read() { [[ $(<"/proc/$pid/io") =~ syscr:\ ([0-9]+) ]] && ((BASH_REMATCH[1] > 50000)); }
eventually has_read
same "$(status '.bypass | [.hits, .misses, .loads, .processes, .service.running]')" '[0,0,0,[],true]'
ends_as_native
ok "a program outside the plan is untouched"

[[ -e /proc/locktune_bypass/control ]]
refused "Permission denied" as_nobody dd if=/proc/locktune_bypass/control count=0
refused "busy" dd if=/proc/locktune_bypass/control count=0
ok "only root can open the control file, and only once"

for program in packets preads; do
	launch $planned/$program
	becomes_hot
	eventually process_holds '.hit_rate >= 0.95 and .chain_length > 10 and .cache_bytes > 0'
	rate=$(status ".bypass.processes[] | select(.pid == $pid).hit_rate * 1000 | floor / 10")
	ends_as_native
	ok "$program gives the native checksum, at a hit rate of $rate%"
done

launch $planned/preads
becomes_hot
same "$(as_nobody locktune status --json | jq -c '.bypass | [.hits > 0, .processes]')" '[true,[]]'
open_top --interval 1
eventually screen_has Overview
tmux send-keys 5
eventually screen_has "preads.* (9[0-9]|100)(\.[0-9]+)?%"
tmux kill-server
ends_as_native
ok "top shows the program's hit rate, and other users see only totals"

# images_until_hot: for a new process, whose code lies at other addresses each time.
images_until_hot() {
	launch $planned/awkward long_path
	becomes_hot
	images=$((total[loads] - earlier[loads]))
	ends_as_native
}
images_until_hot
first=$images
images_until_hot
((first > 20 && images < 4)) || fail "the first process took $first images, and the second $images"
ok "a new process starts from what its executable has taught: $images images in place of $first"

launch $planned/awkward serialising
eventually process_holds 'any(.sites[]; .state == "retired" and .hits == 0 and .exits.instruction > 0)'
remember earlier
eventually has_grown calls 5000
! has_grown misses || fail "a retired site still runs"
ends_as_native
ok "a site that only misses is retired"

launch $planned/awkward seccomp
becomes_hot
next_phase
stays_native seccomp
ends_as_native

launch $planned/awkward plain
becomes_hot
strace -qq -o seeks -p "$pid" &
tracer=$!
stays_native ptrace
kill $tracer
wait $tracer || true
# Each seek goes one byte further than the last.
same "$(awk -F', ' '/^lseek/ { gaps += seen++ && $2 != last + 1; last = $2 } END { print (seen > 50), gaps }' seeks)" "1 0"
becomes_hot
echo 1 >/sys/kernel/tracing/events/syscalls/sys_enter_lseek/enable
stays_native tracing
echo 0 >/sys/kernel/tracing/events/syscalls/sys_enter_lseek/enable
becomes_hot
ends_as_native
ok "status names seccomp, ptrace and tracing, and strace sees every call"
revert
assert_native
