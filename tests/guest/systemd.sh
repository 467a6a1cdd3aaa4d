# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Runs the real systemd in a pid namespace of a guest; source it after lib.sh. What would be on the
# disk passes from one guest to the next as an archive.
: "${fixtures:?}"

# None of the host's own units is to be started.
mkdir units
cp /lib/systemd/system/{basic,multi-user,shutdown,sysinit}.target units
for folder in /{etc,lib}/systemd/system /lib/systemd/system-generators; do
	mount -t tmpfs -o mode=755 tmpfs "$folder"
done
cp units/* /lib/systemd/system
printf '[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\n' >/lib/systemd/system/halted.target

# The services' output goes to the kernel's log.
trap '(($? == 0)) || dmesg | tail -n 30 >&2' EXIT

save_disk() { tar -C / -cf "$fixtures/disk-$1.tar" var/lib/locktune etc/systemd/system; }
load_disk() { tar -C / -xf "$fixtures/disk-$1.tar"; }
inside() { nsenter --target "$systemd" --mount --pid --root --wdns="$PWD" "$@"; }

# start_systemd [WORD]: in a container, its arguments stand for the kernel's command line.
# shellcheck disable=SC2120 # Most boots have none.
start_systemd() {
	container=other unshare --pid --fork --mount-proc /lib/systemd/systemd --unit=multi-user.target \
		--default-standard-output=kmsg "$@" &>systemd.log &
	eventually test -S /run/systemd/private
	systemd=$(<"/proc/$!/task/$!/children")
	systemd=${systemd% }
	mkdir -p /run/systemd/system
	eventually inside systemctl is-active multi-user.target
}

# write_unit NAME LINE...: the lines go under [Service].
write_unit() { printf '%s\n' '[Service]' "${@:2}" >"/etc/systemd/system/$1.service"; }
