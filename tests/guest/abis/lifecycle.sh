#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# apply, switch, status, top and revert with ABIS, and the modules on its kernel.
set -euo pipefail
# shellcheck source=tests/guest/abis/lib.sh
. tests/guest/abis/lib.sh

same "$(status '[.components, .tlb.processes, .tlb.insertion, .tlb.avoided]')" '[[],null,"untested",0]'
same "$(locktune apply --dry-run abis.toml)" "Would switch ABIS on for all processes"
refused "needs root" as_nobody locktune apply abis.toml
! is_spared || fail "ABIS is on at boot"
same "$(locktune apply abis.toml)" "Switched ABIS on for all processes"
eventually is_spared
status_holds '.components == ["abis"] and (.tlb | .avoided > 128 and .sent == (.sent_by_reason | add))'
same "$(status .tlb.insertion) $(<$abis/inserted)" "off 0"
ok "ABIS is off until applied, and insertion stays off"

# The emulated CPU has no PCID.
refused "did not keep the self-test's entry" locktune apply inserting.toml
same "$(status '[.components, .tlb.insertion]')" '[["abis"],"not_kept"]'
ok "a plan that asks for insertion fails its self-test, and changes nothing"

eventually barriers_interrupt
ok "mprotect interrupts the other CPU: $(growth sent/mprotect) times for 200 barriers"

! spares discard || fail "pages that were in use were spared"
eventually spares decommit
ok "after PROT_NONE, $(growth avoided/uncached) of 256 discards need no shootdown"
echo 1 >/proc/sys/kernel/numa_balancing
eventually spares hinted
echo 0 >/proc/sys/kernel/numa_balancing
ok "after NUMA balancing's hints, $(growth avoided/uncached) of 256 need none"

stale_tlb "$patience" $disk >/dev/null &
racer=$!
eventually status_holds ".tlb | .avoided as \$all | .by_process[0]
	| .pid == $racer and .process == \"stale_tlb\" and .sent > 0 and .avoided > 0 and .avoided < \$all"
kill -USR1 $racer
wait $racer
ok "status counts shootdowns by process"

revert
# Each page table's software PTEs take 2 KiB.
charge_for never
((charge < 512))
for how in fault ageing; do
	charge_for $how
	((charge > 3584)) || fail "the cgroup was charged $charge KiB after $how"
done
ok "software PTEs are charged to the process's cgroup, whoever allocates them"

# A score must be positive, and ABIS may avoid every shootdown.
locktune tune --plan abis.toml --score '\d+' --lower-is-better -o won.toml \
	-- sh -c "echo \$((\$(shootdowns synced-unmap $disk) + 1))" >said 2>&1 || fail "$(<said)"
same "$(<$abis/enabled)" never
same "$(locktune apply won.toml)" "Switched ABIS on for all processes"
ok "tune finds that ABIS saves shootdowns: $(grep -o 'won: [^ ]*' said)"

locktune switch $$ --abis off >/dev/null
! is_spared || fail "a process that is off was tracked"
refused "Permission denied" as_nobody locktune switch $$ --abis on
echo 'processes = "chosen"' | cat abis.toml - >chosen.toml
apply chosen.toml
locktune switch $$ --abis default >/dev/null
! is_spared || fail "a process that was not chosen was tracked"
locktune switch $$ --abis on >/dev/null
eventually is_spared
ok "one process's choice overrules the plan, and its children inherit it"

echo 0 >/sys/devices/system/cpu/cpu1/online
echo 1 >/sys/devices/system/cpu/cpu1/online
open_top --interval 1
eventually screen_has Overview
tmux send-keys 6
shows_reason() { is_spared && pause 0.5 && [[ $(tmux capture-pane -p) =~ uncached\ +[1-9] ]]; }
eventually shows_reason
tmux kill-server
ok "top shows avoided shootdowns by reason, after a CPU has gone and come back"

write_plan all.toml '' mm_struct.mmap_lock=cst files_struct.file_lock=tclock rename_lock
printf '[[bypass]]\nexe = "/usr/local/bin/preads"\n[abis]\nenabled = true\n' >>all.toml
cp "$fixtures/preads" /usr/local/bin/
apply all.toml
same "$(status '.components | sort')" '["abis","bypass","cst","ron","tclock"]'
bypasses() { preads 1 && status_holds '.bypass.hits > 0'; }
eventually bypasses
eventually is_spared
revert
assert_stock
same "$(<$abis/enabled)" never
! is_spared || fail "ABIS outlived revert"
ok "the modules load beside ABIS, and revert undoes all three"
