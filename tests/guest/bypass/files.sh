#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Code is translated only from files that root alone can change, and whose changes can be seen.
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

need_disk ext4
need_disk minix
libc=/lib/x86_64-linux-gnu/libc.so.6

# refuses PATTERN EXECUTABLE
refuses() {
	rm -f plan.toml
	plan_bypass plan.toml "$2"
	refused "$1" apply plan.toml
	assert_native
}
install -m 4755 $planned/preads setuid
install -o 65534 $planned/preads /dev/shm/theirs
install $planned/preads /mnt/minix/
refuses "it is setuid" "$PWD/setuid"
refuses "another user can change /dev/shm/theirs" /dev/shm/theirs
refuses "could change unseen" /mnt/minix/preads
rm /dev/shm/theirs
ok "apply refuses a setuid file, another user's, and one on a file system that is not listed"

rm plan.toml
plan_bypass plan.toml /usr/bin/dd
apply plan.toml

# copy_with FOLDER: starts dd with a copy of the C library there.
copy_with() {
	install $libc "$1"
	LD_LIBRARY_PATH=$1 dd if=/dev/zero of=/dev/null bs=1 &
	pid=$!
	remember earlier
}

stop() {
	kill "$pid"
	wait "$pid" || true
}

is_untranslated() {
	eventually has_grown calls 20000
	remember earlier
	eventually has_grown calls 20000
	! has_grown hits || fail "$1 was translated"
}

for change in 'chown 65534' 'chmod g+w' 'chmod o+w'; do
	copy_with /mnt/ext4
	becomes_hot
	$change /mnt/ext4/libc.so.6
	eventually has_grown drops
	is_untranslated "a library after $change"
	stop
done
ok "a library is translated until someone other than root can change it"

for folder in /dev/shm /mnt/minix "$PWD"; do
	copy_with "$folder"
	is_untranslated "a library in $folder"
	stop
	rm "$folder/libc.so.6"
done
ok "a library on tmpfs, also under an overlay, or on a file system that is not listed stays native"
revert
assert_native
