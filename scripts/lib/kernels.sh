# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Fetches or builds the guest kernels; source it after common.sh.
#
# Every kernel ends up as one folder in the cache, with `vmlinuz` and
# `lib/modules/RELEASE`, whose `build` link leads to its headers. Nothing is
# installed on the host. Delete a folder to move on to Debian's next update.
: "${checkout:?}" "${dev_cache:?}"

# cached DIR COMMAND...: runs COMMAND... DIR unless an earlier run completed.
cached() {
	local dir=$1
	shift
	(
		flock 9
		[[ -e $dir/.complete ]] && exit
		rm -rf "$dir"
		mkdir -p "$dir"
		"$@" "$dir" >&2
		touch "$dir/.complete"
	) 9>"$dir.lock"
}

# dependency PACKAGE PATTERN
dependency() {
	apt-cache depends "$1" | awk -v pattern="$2" '$1 == "Depends:" && $2 ~ pattern { print $2 }'
}

# unpack_packages DIR PACKAGE...
unpack_packages() {
	local dir=$1 deb
	shift
	say "fetching $*"
	(cd "$dir" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@")
	for deb in "$dir"/*.deb; do
		dpkg-deb -x "$deb" "$dir"
		rm "$deb"
	done
}

# unpack_debian_kernel META_PACKAGE DIR
unpack_debian_kernel() {
	local dir=$2 image release
	apt_update_once
	image=$(dependency "$1" ^linux-image-)
	[[ $image ]] || die "apt does not know $1: enable Debian 12's security archive"
	release=${image#linux-image-}
	unpack_packages "$dir" "$image" "linux-headers-$release" \
		"$(dependency "linux-headers-$release" '-common$')" \
		"$(dependency "linux-headers-$release" ^linux-kbuild-)"

	[[ -d $dir/lib ]] || ln -s usr/lib "$dir/lib"
	ln -s "boot/vmlinuz-$release" "$dir/vmlinuz"
	ln -sfn "$dir/usr/src/linux-headers-$release" "$dir/lib/modules/$release/build"
	# The headers expect to be installed under /usr/src.
	sed -i "s|/usr/src/|$dir&|" "$dir/usr/src/linux-headers-$release/Makefile"
	depmod --basedir "$dir" "$release"
}

unpack_source() {
	apt_update_once
	unpack_packages "$1" linux-source-6.12
	tar -xf "$1/usr/src/linux-source-6.12.tar.xz" -C "$1" --strip-components=1
	rm -r "${1:?}"/usr/{src,share}
}

# build_kernel CONFIG DIR
build_kernel() {
	local config=$1 dir=$2 source=$dev_cache/linux-source-6.12 dropped
	local make=(make -s -C "$source" O="$dir/build" -j"$(nproc)")
	need_packages bc bison flex libssl-dev
	cached "$source" unpack_source
	say "building a kernel from ${config##*/}; this takes about 10 minutes on 2 cores, once"
	"${make[@]}" tinyconfig >/dev/null
	"$source/scripts/kconfig/merge_config.sh" -m -O "$dir/build" "$dir/build/.config" "$config" >/dev/null
	"${make[@]}" olddefconfig
	# Kconfig drops an option silently when its dependencies are not met.
	dropped=$(grep ^CONFIG_ "$config" | grep -vxFf "$dir/build/.config") &&
		die "these options did not take: $dropped"
	"${make[@]}" bzImage modules
	"${make[@]}" INSTALL_MOD_PATH="$dir" modules_install
	ln -s build/arch/x86/boot/bzImage "$dir/vmlinuz"
}

# need_kernel NAME: sets kernel_root and kernel_release.
need_kernel() {
	need_packages build-essential kmod libelf-dev xz-utils
	case $1 in
	stock)
		kernel_root=$dev_cache/kernel-stock
		cached "$kernel_root" unpack_debian_kernel linux-image-6.12-amd64
		;;
	6.1)
		kernel_root=$dev_cache/kernel-6.1
		cached "$kernel_root" unpack_debian_kernel linux-image-amd64
		;;
	debug)
		local config=$checkout/scripts/guest/debug.config
		kernel_root=$dev_cache/kernel-debug-$(grep CONFIG_ "$config" | sha256sum | cut -c1-12)
		cached "$kernel_root" build_kernel "$config"
		;;
	*) die "no guest kernel is called '$1': choose stock, 6.1 or debug" ;;
	esac
	kernel_release=$(ls "$kernel_root/lib/modules")
	export kernel_release
}
