#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# An audited program stays native. Every later process is audited too, so this test must come last.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

plan_bypass plan.toml $planned/awkward
apply plan.toml
# Seek number 20,000 comes long after a loop would have been translated.
"$fixtures/services/sbin/auditctl" -a always,exit -F arch=b64 -S lseek -F a1=20000 -F exe=$planned/awkward
"$fixtures/services/sbin/auditctl" -e 1 >/dev/null
launch $planned/awkward plain
was_logged() { [[ $(dmesg) == *"syscall=8 success=yes exit=20000 "* ]]; }
eventually has_grown audit 20000
eventually was_logged
process_holds '.native == "audit" and .hits == 0'
ends_as_native
revert
ok "an audit rule sees its call, and status says why the program is native"
