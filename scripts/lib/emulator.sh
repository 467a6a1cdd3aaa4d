# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Fetches QEMU from Debian 12's backports; source it after kernels.sh. Nothing is installed.
#
# The kernel patches live code by way of a temporary int3. Debian 12's own QEMU 7.2 can go on
# running a translation of that int3 after it is gone, which kills a guest that hooks a busy function.
: "${dev_cache:?}"

unpack_emulator() {
	local apt=$1/apt mirror
	apt_update_once
	# shellcheck disable=SC2016 # apt expands it.
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
	[[ $mirror ]] || die "apt has no Debian 12 mirror to fetch QEMU from"
	mkdir -p "$apt/lists/partial"
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" \
		>"$apt/sources.list"
	# These lists are private, so the host's own apt never sees the backports.
	printf '%s "%s";\n' Dir::Etc::SourceList "$apt/sources.list" Dir::Etc::SourceParts - \
		Dir::State::Lists "$apt/lists" Dir::Cache "$apt" APT::Sandbox::User "$(id -un)" >"$apt/conf"
	APT_CONFIG=$apt/conf apt-get update -qq
	APT_CONFIG=$apt/conf unpack_packages "$1" qemu-system-{x86,data}/bookworm-backports
	rm -r "$apt"
}

# need_emulator: sets the array `emulator` to the start of its command line.
need_emulator() {
	local root=$dev_cache/qemu
	# For its libraries and its BIOS.
	need_packages qemu-system-x86
	cached "$root" unpack_emulator
	# shellcheck disable=SC2034 # It is the result.
	emulator=("$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L /usr/share/seabios)
}
