#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Waiters get the lock in the order of the plan, and only where the plan says. Needs 6 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

controls=/sys/kernel/debug/locktune_test

# served HOLDER WAITER...
served() {
	echo "$*" >$controls/sequence
	cat $controls/sequence
}

load_module locktune_test
same "$(served 0 1 2 3 4 5)" "1 2 3 4 5"
ok "the stock lock serves in arrival order"

write_plan odd.toml 0,4,1,5,3,2 staged_locks
apply odd.toml
same "$(served 0 1 2 3 4 5)" "1 5 3 2 4"
same "$(served 5 2 3 1 0 4)" "2 0 4 1 3"
same "$(status '.locks[0] | [.handovers, .ordered, .collisions]')" "[10,8,0]"
ok "RON follows an odd ring, and counts each handover"

# The first grant of each CPU is timed.
same "$(status '[.pairs[] | select(.mean_handover_ns > 0) | [.from, .to]] | sort')" "[[0,4],[1,5],[2,4],[3,2],[4,1],[5,3]]"
ok "costs are kept for the pairs that handed over"

write_plan reversed.toml 5,4,3,2,1,0 locktune_test:staged_locks
apply reversed.toml
same "$(served 0 3 1 4 2 5)" "3 2 1 5 4"
ok "a new plan replaces the ring"

echo 1 >$controls/collide
same "$(served 0 1 2 3 | tr ' ' '\n' | sort | xargs)" "1 2 3"
same "$(status '.locks[0].collisions')" 1
echo 0 >$controls/collide
ok "a second lock on the same RON queue takes the stock queue"

# A caller is looked for only from the second waiter on.
write_plan caller.toml 0,4,1,5,3,2 take_in_turn
apply caller.toml
same "$(served 0 2 1 4 3 5)" "2 1 5 3 4"
ok "a lock can be named by its caller"

write_plan other.toml 0,4,1,5,3,2 outer_test_lock no_such_function
refused "no such symbol" apply other.toml
write_plan other.toml 0,4,1,5,3,2 outer_test_lock on_interrupt
apply other.toml
same "$(served 0 1 2 3 4 5)" "1 2 3 4 5"
same "$(status '[.locks[].handovers]')" "[0,0]"
ok "locks outside the plan stay stock"

echo 'parameters.max_wait_ms = 50' | cat odd.toml - >impatient.toml
apply impatient.toml
served 0 1 2 3 4 5 >/dev/null
same "$(served 0 1 2 3 4 5)" "1 2 3 4 5"
same "$(status '.locks[0] | [.policy, .fallback_reason]')" \
	'["stock","the watchdog saw a waiter exceed its bound of 50 ms"]'
ok "the watchdog returns a lock to stock, and status says so"

apply odd.toml
rmmod locktune_test
same "$(status '.locks[0].policy')" stock
load_module locktune_test
same "$(served 0 1 2 3 4 5)" "1 2 3 4 5"
apply odd.toml
same "$(served 0 1 2 3 4 5)" "1 5 3 2 4"
ok "a lock lapses with its module, until the plan is applied again"

revert
same "$(served 0 1 2 3 4 5)" "1 2 3 4 5"
assert_stock
ok "revert brings arrival order back"
