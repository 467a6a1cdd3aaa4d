#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# One boot in the life of the installed package, under the real systemd. What would be on the disk
# passes from one guest to the next as an archive. tests/install/run makes the package.
# usage: reboots.sh install|crash|recover|switched_off|other_kernel
set -euo pipefail
package=$(echo "$PWD"/target/locktune_*_amd64.deb)
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

# Only the package's binary and DKMS's modules are to be had, and only its unit is to be started.
mv /var/cache/locktune/modules cached
rm -r /usr/local/bin/locktune /usr/lib/modules/*
mkdir units
cp /lib/systemd/system/{basic,multi-user,shutdown,sysinit}.target units
for folder in /{etc,lib}/systemd/system /lib/systemd/system-generators; do
	mount -t tmpfs -o mode=755 tmpfs "$folder"
done
cp units/* /lib/systemd/system
printf '[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\n' >/lib/systemd/system/halted.target
umount /var/{cache,lib}/locktune
dpkg --no-triggers -i "$package" &>log || fail "$(<log)"
tar -C / -xf "$fixtures/dkms.tar"

save_disk() { tar -C / -cf "$fixtures/disk-$1.tar" var/lib/locktune etc/systemd/system; }
load_disk() { tar -C / -xf "$fixtures/disk-$1.tar"; }
inside() { nsenter --target "$systemd" --mount --pid --root --wdns="$PWD" "$@"; }

# start_systemd [WORD]: in a container, its arguments stand for the kernel's command line.
start_systemd() {
	container=other unshare --pid --fork --mount-proc /lib/systemd/systemd --unit=multi-user.target \
		--default-standard-output=kmsg "$@" &>systemd.log &
	eventually test -S /run/systemd/private
	systemd=$(<"/proc/$!/task/$!/children")
	systemd=${systemd% }
	mkdir -p /run/systemd/system
	eventually inside systemctl is-active multi-user.target
}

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
