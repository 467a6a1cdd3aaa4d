#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# selftest passes a sound kernel, and leaves it stock. The argument lists what must pass.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

components=$1
write_plan plan.toml '' files_struct.file_lock
locktune apply --dry-run plan.toml 2>&1 | grep -q 'not passed locktune selftest for ron'
apply plan.toml
refused "locktune revert first" locktune selftest
revert

said=$(locktune selftest --only "$components" --duration 3 2>&1) || fail "$said"
assert_stock
report=locktune-selftest.json
[[ $(jq -r '[.components[] | select(.verdict == "passed").component] | join(",")' $report) == "$components" ]] ||
	fail "$said"
jq -e 'all(.components[].cases[] | select(.speed); .speed.ratio > 0)' $report >/dev/null
! grep -E "[\" ]/|$(hostname)|root" $report || fail "the report has private data"
ok "selftest passes $components, and reverts"

[[ $components == ron* ]] || exit 0
(($(nproc) < 4)) || jq -e 'any(.components[0].cases[]; .name == "order")' $report >/dev/null
[[ $(locktune apply --dry-run plan.toml 2>&1) != *selftest* ]]

locktune selftest --only ron --duration 20 -o killed.json &>/dev/null &
eventually grep -qs torture $config
kill -KILL $!
is_stock() { [[ ! -e /sys/module/locktune_locks ]]; }
eventually is_stock
revert
rm /var/lib/locktune/selftest.json
ok "apply knows of the pass, and the guard undoes a selftest that is killed"
