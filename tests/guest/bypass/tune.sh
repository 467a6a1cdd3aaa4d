#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# tune switches bypass for a running program. Emulated times mean nothing, so the score is its hits.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

plan_bypass plan.toml $planned/preads
# The clock keeps the rate above zero while nothing is bypassed.
metric="echo \$((\$(grep -som1 'hits=[0-9]*' $stats | cut -d= -f2) + \$(date +%s%3N)))"
exec {output}< <(exec $planned/preads)
locktune tune --plan plan.toml --metric "$metric" --counter --trial-time 0.2 --settle-time 0.6 \
	-o won.toml >said 2>&1 || fail "$(<said)"
[[ $(<won.toml) == *'[[bypass]]'* ]] || fail "$(<said)"
assert_native
kill -USR1 $!
same "$(grep -c checksum <&"$output")" 1
ok "tune switches bypass on and off under a running program, and unloads it"
