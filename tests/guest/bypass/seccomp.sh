#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# With `seccomp = true`, calls are chained under a filter, and each of its actions has its native outcome.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

plan_bypass plan.toml $planned/awkward
echo 'seccomp = true' >>plan.toml
refused "the table must say whose" locktune apply plan.toml
echo 'users = ["root"]' >>plan.toml
apply plan.toml
status_holds '.bypass.coverage[0].seccomp'

for action in errno no_tracer trap notify notify_continue kill_thread; do
	follow $planned/awkward filter_$action hot hot
done
for action in kill_process kill_last_thread; do follow $planned/awkward filter_$action hot; done
read_totals
same "${total[tasks]}" 0
ok "allow, errno, trace, trap, notify and kill act as they do natively, and a killed thread leaves the module"

if on_debug_kernel; then
	skip "the log of filtered calls: this kernel has no audit"
else
	# The kernel prints only so many of its audit records in five seconds.
	sysctl -q kernel.printk_ratelimit=0
	follow $planned/awkward filter_log hot
	# entries FOLDER: what the kernel logged of that copy's calls, without what differs between runs.
	entries() { dmesg | sed -n "s|.*exe=\"$1/awkward\" \(.*\) ip=.*\(...\) code=0x7ffc0000|\1 \2|p"; }
	has_logged() { [[ $(entries $native | wc -l) == 3 ]]; }
	eventually has_logged
	same "$(entries $planned)" "$(entries $native)"
	ok "the kernel logs a chained call as it does a native one"
fi

for case in seccomp seccomp_from_thread; do follow $planned/awkward $case hot hot; done
ok "no call escapes a filter that arrives in mid-chain, from this thread or another"

follow $planned/awkward filter_arriving_tracer hot hits
ok "a tracer that arrives while a chained call is being filtered sees that call, and can change it"

launch $planned/awkward asleep_in_filter
becomes_hot
next_phase
read_totals
same "${total[tasks]}" 1
refused "native already" revert
ends_as_native
revert
assert_native
ok "revert leaves a call alone that its supervisor has yet to answer"
