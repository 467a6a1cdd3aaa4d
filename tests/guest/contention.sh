#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# probe finds waiters and holders on a distribution's kernel. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

cp "$fixtures/planted" /usr/local/bin/
load_module locktune_test
staging=/sys/kernel/debug/locktune_test
mkdir spool
mkfifo go
exec 3<>go
planted wrapper 4 2 <go >/dev/null 3>&- &
loads=($!)
(cd spool && exec planted directory 3 2) <go >/dev/null 3>&- &
loads+=($!)

locktune probe --only locks --duration 600 -o profile.json >/dev/null 2>log 3>&- &
probe=$!
eventually grep -q watching log
echo 0 1 2 3 >$staging/sequence
echo 1 >$staging/rwlock
echo 0 1 2 3 >$staging/sequence
echo 0 >$staging/rwlock
# The programs begin at the end of their input.
exec 3>&-
wait "${loads[@]}"
kill -TERM $probe
wait $probe

# lock NAME FILTER
lock() { jq -cr --arg name "$1" ".locks[] | select(.name == \$name) | $2" profile.json; }

same "$(lock locktune_test:staged_rwlock '[.kind, .contended]')" '["rwlock",3]'
ok "the wait in an rwlock's inner spinlock is counted once"

# The first of the three waiters spins on the pending bit, which no tracepoint sees.
same "$(lock locktune_test:staged_locks '[.contended, .spin_ns > 0, (.waiters[0].stack | any(test("take_in_turn")))]')" '[2,true,true]'
ok "a spinlock's waiters have their stacks, and sampling finds the one that is not traced"

same "$(lock log_flush '.holders[0] | [.process, .state, .call, (.stack | index("log_flush") != null)]')" \
	'["planted","sleeping","clock_nanosleep",true]'
same "$(jq -r '.findings[] | select(.lock == "log_flush") | .id' profile.json)" holder-sleeps
ok "a running program's mutex has its holder"

same "$(lock inode.i_rwsem '.nature.instances | to_entries | max_by(.value).key')" "$PWD/spool"
same "$(lock inode.i_rwsem '[.waiters, .holders | any(.stack | index("replace_file"))]')" '[true,true]'
ok "a directory's lock has its type, its path and the program's stacks"
