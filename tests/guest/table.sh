#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Every way to take a lock keeps a hash table whole, delegated or not. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

load_module locktune_table
sleeping=(mutex rwsem)
# The kinds that can nest, as OUTER:INNER.
pairs=(spinlock:inner_spinlock {mutex,rwsem}:inner_{spinlock,mutex,rwsem})

table race --until two_writers,reader_with_writer,wrong_contents 3*plain:broken read:broken
refused "saw*two_writers" table race --until delegation,wrong_contents 4*plain:broken
table race --until wrong_thread,other_uid --stranger uid 2*impostor:mutex
ok "the checks catch a lock that does not lock, and a section on the wrong thread"

write_plan tclock.toml 0,2,1,3 table_{,inner_}{spinlock,mutex,rwsem}=tclock table_irq_spinlock=tclock
apply tclock.toml
refused "left waits to the stock lock*section=[1-9]" table race --until delegation 4*unlisted:mutex
ok "a race does not wait for a delegation that the module refuses"

for lock in spinlock "${sleeping[@]}"; do
	table race --until delegation 4*plain:"$lock"
	table race --until delegation 4*frames:"$lock"
done
for lock in "${sleeping[@]}"; do table race --until delegation 6*sleeping:"$lock"; done
ok "sections are delegated: plain, in protected frames, and sleeping"

for pair in "${pairs[@]}"; do table race --until delegation 4*nested:"$pair"; done
for pair in mutex:inner_mutex mutex:inner_spinlock rwsem:inner_rwsem; do
	table race --until redelegation 4*nested:$pair 4*plain:"${pair#*:}"
done
ok "sections nest, and a delegated one is delegated again at its inner lock"

table race --until sent_home 4*unmarked:spinlock:inner_spinlock
for pair in "${pairs[@]}"; do table race --until sent_home 4*out_of_order:"$pair"; done
# A single task never waits for its first lock, so it is delegated by the second.
for pair in mutex:inner_spinlock mutex:inner_mutex rwsem:inner_rwsem; do
	table race --until sent_home out_of_order:$pair 3*plain:"${pair#*:}"
done
for lock in table_{,inner_}{mutex,rwsem} table_inner_spinlock; do counts "$lock" sent_home -gt 0; done
ok "locks are released out of order, whichever of the two is delegated"

table race --until delegation,signal --signal 10 3*interruptible:mutex 3*killable:mutex
table race --until delegation --signal 10 --never signal 4*killable:rwsem
table race --until delegation 4*plain:rwsem 2*read:rwsem
table race --until sent_home 3*downgrade:rwsem 2*plain:rwsem read:rwsem
ok "signals, readers and downgrades go on beside delegation"

# stays_stock LOCK CAUSE ROLE...
stays_stock() {
	start table race --endless --never delegation "${@:3}"
	grows "table_$1" "$2" 3
	finish
}
for lock in spinlock "${sleeping[@]}"; do stays_stock "$lock" section 4*unlisted:"$lock"; done
for context in irqsave bh rcu; do stays_stock spinlock context 4*$context:spinlock; done
stays_stock irq_spinlock context 2*interrupt:irq_spinlock 2*irqsave:irq_spinlock
ok "unlisted functions, interrupts and other special contexts stay stock"

[[ $(<$stats) != *stopped=[1-9]* ]]
start table race --endless 4*unmarked:mutex:inner_spinlock
eventually counts table_mutex stopped -eq 1
finish
table race --never delegation --until contention 4*plain:mutex
status_holds '.warnings | length == 1 and (.[0] | contains("table_mutex"))'
apply tclock.toml
table race --until delegation 4*plain:mutex
ok "an unbalanced section stops its lock's delegation, until the plan is applied again"

write_plan cst.toml '' table_{,inner_}{mutex,rwsem}=cst
apply cst.toml
start table race --endless --never delegation --until signal --signal 10 {unlisted,interruptible,sleeping}:mutex \
	{killable,downgrade,read}:rwsem nested:mutex:inner_rwsem out_of_order:rwsem:inner_mutex
for lock in table_{mutex,rwsem}; do grows "$lock" parks; done
finish
ok "CST keeps the same tables whole, and delegates nothing"

refused "contended, but nothing is delegated" table race --until delegation 4*plain:mutex
revert
ok "a race does not wait for a delegation once the lock has been contended enough"
