#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# BCC and libbpf watch one run at the same time, and BCC's sees a kernel without BTF. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh
# Under emulation, BCC takes minutes over each probe.
patience=800

# It waits for a line, so that both are attached before the first event.
mkfifo go
touch {bcc,libbpf}.log
bash -c 'read -r <go; churn fd 4 3; churn mmap 4 3; exec sleep 1200' >/dev/null &
load=$!
probe=(locktune probe --only 'locks,tlb' --pid "$load" --duration 1200)
unshare -m sh -c 'mount -t tmpfs tmpfs /sys/kernel/btf && exec "$@"' - "${probe[@]}" -o bcc.json >/dev/null 2>bcc.log &
probes=($!)
"${probe[@]}" --tracer libbpf -o libbpf.json >/dev/null 2>libbpf.log &
probes+=($!)
are_watching() { [[ $(<bcc.log) == *watching* && $(<libbpf.log) == *watching* ]]; }
eventually are_watching
echo >go
eventually grep -qx sleep /proc/$load/comm
kill -TERM "${probes[@]}"
for pid in "${probes[@]}"; do wait "$pid"; done
kill $load
same "$(jq -c '[.unavailable[] | select(.what == "locks" or .what == "tlb.senders")]' bcc.json)" '[]'

# A lock without a name of its own goes by a sampled caller, so only the busy ones compare.
counts='([.locks[] | {(.name): .contended}] + [.tlb.senders | group_by(.cause)[] | {(.[0].cause): map(.requests) | add}])
	| add'
disagreements() {
	jq -cn --argjson one "$1" --argjson other "$2" '[$one + $other | to_entries[] | select(.value >= 100) | .key
		| select((($one[.] // 0) / ($other[.] // 1) - 1 | fabs) > 0.1)]'
}
by_bcc=$(jq -c "$counts" bcc.json) by_libbpf=$(jq -c "$counts" libbpf.json)
printf 'bcc:    %s\nlibbpf: %s\n' "$by_bcc" "$by_libbpf"
jq -e '[.["files_struct.file_lock", "mm_struct.mmap_lock", "munmap"]] | min >= 100' <<<"$by_bcc" >/dev/null
same "$(disagreements "$by_bcc" "$by_libbpf")" '[]'
same "$(disagreements '{"a":1000,"b":1000}' '{"a":1200,"b":1050,"c":1000}')" '["a","c"]'
ok "without BTF, BCC finds the locks and shootdowns that libbpf does, within a tenth"
