#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# A persisted plan without systemd, within one boot. reboots.sh has the real ones. Needs 4 CPUs.
set -euo pipefail
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

record=/var/lib/locktune/persisted.json
write_plan plan.toml '' rename_lock
boot() { locktune boot "$1" 2>&1; }

install -o 65534 /usr/local/bin/locktune theirs
refused "cannot be run at boot*not trusted" ./theirs apply --persist plan.toml
[[ $(locktune apply --persist plan.toml 2>&1) == *"systemd is not running"* ]]
boot stop >/dev/null
assert_stock
[[ $(boot start) == "Loaded RON for rename_lock"* ]]
ok "a persisted plan is undone at the stop and applied at the start"

in_force=$(<$record)
boot stop >/dev/null
echo 0 >/sys/devices/system/cpu/cpu3/online
[[ $(boot start) == *"topology has changed from 4 CPUs"* ]]
echo 1 >/sys/devices/system/cpu/cpu3/online
echo "${in_force/$(</proc/sys/kernel/random/boot_id)/earlier}" >$record
[[ $(boot start) == *"ended in a crash"* ]]
assert_stock
echo "${in_force//rename_lock/renamed_lock}" >$record
refused renamed_lock boot start
status_holds '.persisted and (.warnings[0] | contains("the persisted plan failed"))'
echo garbage >$record
refused "persisted.json: not a JSON" boot start
revert
same "$(ls -AI profile.json /var/lib/locktune)" lock
ok "another topology, a crash, a lost name and a ruined record leave the boot stock"

mount -t tmpfs -o size=16k,mode=755 tmpfs /var/lib/locktune
apply --persist plan.toml 2>/dev/null
refused "No space" cp /dev/zero /var/lib/locktune/filler
revert
assert_stock
[[ ! -e $record ]]
umount /var/lib/locktune
ok "revert needs no disk space"

chown 65534 /var/lib/locktune
refused "not trusted" apply plan.toml
chown 0 /var/lib/locktune
ok "a journal that another user could redirect is refused"
