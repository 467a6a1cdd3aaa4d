#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# One boot in the life of the installed package, under the real systemd. tests/install/run makes the package.
# usage: reboots.sh install|crash|recover|switched_off|other_kernel
set -euo pipefail
package=$(echo "$PWD"/target/locktune_*_amd64.deb)
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh
# shellcheck source=tests/guest/systemd.sh
. "$OLDPWD/tests/guest/systemd.sh"

# Only the package's binary and DKMS's modules are to be had.
mv /var/cache/locktune/modules cached
rm -r /usr/local/bin/locktune /usr/lib/modules/*
umount /var/{cache,lib}/locktune
dpkg --no-triggers -i "$package" &>log || fail "$(<log)"
tar -C / -xf "$fixtures/dkms.tar"

is_skipped() {
	status_holds ".components == [] and .persisted and (.warnings[0] | contains(\"skipped at boot\") and contains(\"$1\"))"
}

write_plan plan.toml '' rename_lock=tclock mm_struct.mmap_lock=cst
printf '[[bypass]]\nexe = "/usr/bin/true"\n' >>plan.toml
case $1 in
install)
	start_systemd
	inside locktune apply --persist plan.toml | grep -q "at each boot"
	same "$(status '[.components, .persisted, .warnings]')" '[["tclock","cst","bypass"],true,[]]'
	inside systemctl start halted.target
	assert_stock
	save_disk clean
	ok "the package applies DKMS's modules with no headers, and a shutdown reverts"
	;;
crash)
	load_disk clean
	start_systemd
	same "$(status '[.components, .bypass.service.running, .warnings]')" '[["tclock","cst","bypass"],true,[]]'
	start churn rename 4 300
	grows rename_lock combined
	finish
	save_disk crashed
	ok "the next boot has the plan, at this boot's addresses"
	;;
recover)
	load_disk crashed
	start_systemd
	is_skipped "a crash"
	inside locktune apply --persist plan.toml >/dev/null
	same "$(status .warnings)" '[]'
	ok "the boot after a crash skips the plan, until it is persisted again"
	inside dpkg --no-triggers -i "$package" &>log || fail "$(<log)"
	same "$(status '[.components, .persisted, .warnings]')" '[["tclock","cst","bypass"],true,[]]'
	ok "an upgrade leaves the plan in force, and persisted"
	write_unit idle 'ExecStart=/usr/bin/sleep infinity'
	printf '[[service]]\nunit = "idle"\npolicy = "ron"\n' >>plan.toml
	inside locktune apply --persist plan.toml | grep -q "idle.service gets its policies"
	inside dpkg --no-triggers -r locktune &>log || fail "$(<log)"
	assert_stock
	same "$(find /sys/module /var/{cache,lib} /usr/{bin,src} /etc/systemd -maxdepth 1 -name '*locktune*')" ''
	same "$(find /{etc,lib}/systemd/system -name '*locktune*')" ''
	ok "removing the package reverts, and leaves nothing"
	;;
switched_off)
	load_disk clean
	start_systemd locktune.off
	assert_stock
	ok "locktune.off keeps the plan from one boot"
	inside systemctl disable --quiet locktune
	status_holds '.warnings[0] | contains("is not enabled")'
	ok "status tells of a unit that is not enabled, as a killed apply can leave it"
	;;
other_kernel)
	load_disk clean
	start_systemd
	is_skipped "the kernel has changed"
	inside locktune revert >/dev/null
	ok "another kernel skips the plan"

	cp /usr/bin/locktune /usr/local/bin/
	mv cached /var/cache/locktune/modules
	inside /usr/local/bin/locktune apply --persist plan.toml >/dev/null
	inside systemctl restart locktune
	inside systemctl cat locktune | grep -q '^ExecStart=/usr/local/bin/locktune'
	same "$(status '[.components, .warnings]')" '[["tclock","cst","bypass"],[]]'
	inside locktune revert >/dev/null
	assert_stock
	same "$(find /etc/systemd/system -name '*locktune*')$(status .persisted)" false
	ok "a lone binary writes a unit of its own, and revert removes it"
	;;
esac
