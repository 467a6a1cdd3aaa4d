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

extract_packages() {
	local deb
	for deb in "$1"/*.deb; do
		dpkg-deb -x "$deb" "$1"
		rm "$deb"
	done
}

# unpack_packages DIR PACKAGE...
unpack_packages() {
	local dir=$1
	shift
	say "fetching $*"
	(cd "$dir" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@")
	extract_packages "$dir"
}

# private_apt DIR SUITE...: writes DIR/conf, with which apt sees only those suites and takes nothing
# to be installed. The host's own apt never sees them.
private_apt() {
	local apt=$1 mirror suite
	apt_update_once
	# shellcheck disable=SC2016 # apt expands it.
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
	[[ $mirror ]] || die "apt has no Debian 12 mirror to fetch $2 from"
	mkdir -p "$apt"/{lists,archives}/partial
	for suite in "${@:2}"; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done >"$apt/sources.list"
	printf '%s "%s";\n' Dir::Etc::SourceList "$apt/sources.list" Dir::Etc::SourceParts - \
		Dir::State::Lists "$apt/lists" Dir::State::status /dev/null Dir::Cache "$apt" \
		Debug::NoLocking true APT::Sandbox::User "$(id -un)" >"$apt/conf"
	APT_CONFIG=$apt/conf apt-get update -qq
}

# unpack_from_suite SUITE DIR PACKAGE...
unpack_from_suite() {
	local suite=$1 apt=$2/apt packages=("${@:3}")
	private_apt "$apt" "$suite"
	APT_CONFIG=$apt/conf unpack_packages "$2" "${packages[@]/%//$suite}"
	rm -r "$apt"
}

# link_kernel DIR RELEASE: does for unpacked packages what installing them would.
link_kernel() {
	local dir=$1 release=$2
	[[ -d $dir/lib ]] || ln -s usr/lib "$dir/lib"
	local image=boot/vmlinuz-$release
	[[ -e $dir/$image ]] || image=lib/modules/$release/vmlinuz
	ln -s "$image" "$dir/vmlinuz"
	ln -sfn "$dir/usr/src/linux-headers-$release" "$dir/lib/modules/$release/build"
	[[ ! -L $dir/lib/modules/$release/source ]] ||
		ln -sfn "$dir/usr/src/linux-headers-${release%-*}-common" "$dir/lib/modules/$release/source"
	# The headers expect to be installed under /usr/src.
	sed -i "s|/usr/src/|$dir&|" "$dir/usr/src/linux-headers-$release/Makefile"
	depmod --basedir "$dir" "$release"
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
	link_kernel "$dir" "$release"
}

# adopt_kernel DIR: makes the programs that build a module run with DIR's own libraries, and has the
# headers call them there.
adopt_kernel() {
	local dir=$1 release program libraries=$1/usr/lib/x86_64-linux-gnu:$1/lib/x86_64-linux-gnu
	need_packages patchelf
	release=$(basename "$dir"/usr/src/linux-headers-*-amd64)
	release=${release#linux-headers-}
	link_kernel "$dir" "$release"
	find "$dir"/usr/{bin,lib*/gcc,lib/linux-kbuild-*} -type f -executable \
		\( -not -path "$dir/usr/bin/*" -o -name 'x86_64-linux-gnu-*' -o -name pahole \) |
		while read -r program; do
			patchelf --print-interpreter "$program" &>/dev/null || continue
			patchelf --force-rpath --set-rpath "$libraries" "$program"
			patchelf --set-interpreter "$(realpath "$dir"/lib/x86_64-linux-gnu/ld-*.so.2)" "$program"
		done
	printf 'override %s\n' "CROSS_COMPILE = $dir/usr/bin/x86_64-linux-gnu-" "PAHOLE = $dir/usr/bin/pahole" \
		>>"$dir/usr/src/linux-headers-$release/.kernelvariables"
}

# unpack_kernel_from_suite SUITE DIR: the headers bring their own compiler and C library along.
unpack_kernel_from_suite() {
	local suite=$1 dir=$2 suites
	mapfile -t suites < <(printf '%s\n' "${suite%-backports}" "$suite" | uniq)
	say "fetching the kernel of Debian's $suite, and its compiler"
	private_apt "$dir/apt" "${suites[@]}"
	APT_CONFIG=$dir/apt/conf apt-get install -qq -y --download-only --no-install-recommends \
		--target-release "$suite" linux-{image,headers}-amd64
	mv "$dir"/apt/archives/*.deb "$dir"
	rm -r "$dir/apt"
	extract_packages "$dir"
	adopt_kernel "$dir"
}

unpack_source() {
	apt_update_once
	unpack_packages "$1" linux-source-6.12
	tar -xf "$1/usr/src/linux-source-6.12.tar.xz" -C "$1" --strip-components=1
	rm -r "${1:?}"/usr/{src,share}
}

linux_source=$dev_cache/linux-source-6.12

# configure_kernel NAME SOURCE_DIR BUILD_DIR
configure_kernel() {
	local configs=("$checkout"/scripts/guest/{common,"$1"}.config) dropped
	need_packages bc bison flex libssl-dev
	say "building the $1 kernel; this takes up to 12 minutes on 2 cores, once"
	make -s -C "$2" O="$3" tinyconfig >/dev/null
	"$2/scripts/kconfig/merge_config.sh" -m -O "$3" "$3/.config" "${configs[@]}" >/dev/null
	make -s -C "$2" O="$3" olddefconfig
	# Kconfig drops an option silently when its dependencies are not met. NAME may unset a common one.
	! dropped=$(grep -h ^CONFIG_ "${configs[@]}" | grep -vxFf "$3/.config" |
		grep -vxFf <(sed -n 's/^# \(CONFIG_.*\) is not set/\1=y/p' "${configs[1]}")) ||
		die "these options did not take: $dropped"
}

emulated_host=$checkout/tests/guest/paravirt/host.c

# add_emulated_host DIR: gives DIR a file of its own, so that the shared source stays as it is.
add_emulated_host() {
	local spinlocks=arch/x86/kernel/paravirt-spinlocks.c
	cat "$linux_source/$spinlocks" "$emulated_host" | install -D -m644 /dev/stdin "$1/$spinlocks"
}

# build_debug_kernel DIR: builds the one kernel that has both the debugging options and ABIS, which is
# off until a test switches it on. The guest boots the packages that `locktune build --abis` would
# give a user. A second image, vmlinuz-faulty, also has the faults that the ABIS tests must catch.
build_debug_kernel() {
	local dir=$1 tree release
	need_packages cpio debhelper rsync
	build_locktune --quiet
	cached "$linux_source" unpack_source
	configure_kernel debug "$linux_source" "$dir/config"
	cp -al "$linux_source" "$dir/source"
	add_emulated_host "$dir/source"
	"$checkout/target/release/locktune" build --abis --source "$dir/source" --config "$dir/config/.config" \
		--output "$dir" --keep-tree
	extract_packages "$dir"
	release=$(ls "$dir/lib/modules")
	link_kernel "$dir" "$release"

	tree=$(echo "$dir"/build-*/linux)
	# The packages leave out the key that this kernel trusts, and the signing test needs it.
	install -D -t "$dir/lib/modules/$release/build/certs" "$tree"/certs/signing_key.{pem,x509}

	patch -s -d "$tree" -p1 --fuzz=0 <"$checkout/tests/guest/abis/faults.patch"
	make -s -C "$tree" -j"$(nproc)" KERNELRELEASE="$release" bzImage
	cp "$tree/arch/x86/boot/bzImage" "$dir/vmlinuz-faulty"
	rm -r "${tree%/*}" "$dir"/{config,source}
}

# build_debian_abis_kernel DIR: runs `locktune build --abis` with no options, where it finds Debian's source
# archive and Debian's own config. Of that config's modules, only those that a guest loads are kept.
build_debian_abis_kernel() {
	local dir=$1 work=$1/work
	need_packages bc bison cpio debhelper dwarves flex libssl-dev python3 rsync
	build_locktune --quiet
	cached "$dev_cache/kernel-stock" unpack_debian_kernel linux-image-6.12-amd64
	cached "$linux_source" unpack_source
	mkdir -p "$work"/{boot,config}
	unpack_packages "$work" linux-source-6.12

	cp "$dev_cache"/kernel-stock/boot/config-* "$work/config/.config"
	printf '%s 0 0\n' Module virtio_pci virtio_console 9pnet_virtio 9p overlay brd ext4 crc32c_generic >"$work/lsmod"
	make -s -C "$linux_source" O="$work/config" LSMOD="$work/lsmod" localmodconfig </dev/null >/dev/null
	cp "$work/config/.config" "$work/boot/config-$(uname -r)"

	say "building Debian's kernel with ABIS; this takes up to 40 minutes on 2 cores, once"
	# shellcheck disable=SC2016 # The inner shell expands it.
	(cd "$dir" && unshare --user --map-root-user --mount sh -ec \
		'mount --bind work/boot /boot; mount --bind work/usr/src /usr/src; exec "$0" build --abis' \
		"$checkout/target/release/locktune")
	rm -r "$work"
	extract_packages "$dir"
	link_kernel "$dir" "$(ls "$dir/lib/modules")"
}

# build_slice_kernel DIR: builds a kernel with the time-slice extension, which Debian's own builds
# leave out. DIR/glibc gets Debian 13's C library, since an older one cannot use the extension.
build_slice_kernel() {
	local dir=$1 tree=$1/source/usr/src/linux-source-7.3
	mkdir "$dir"/{source,glibc}
	unpack_from_suite trixie "$dir/glibc" libc6
	unpack_from_suite trixie-backports "$dir/source" "${tree##*/}"
	tar -xf "$tree.tar.xz" -C "${tree%/*}"
	configure_kernel slice "$tree" "$tree/build"
	make -s -C "$tree/build" -j"$(nproc)" bzImage modules
	make -s -C "$tree/build" INSTALL_MOD_PATH="$dir" modules_install
	cp "$tree/build/arch/x86/boot/bzImage" "$dir/vmlinuz"
	rm -r "$dir/source"
}

# build_frame_pointer_kernel DIR
build_frame_pointer_kernel() {
	local dir=$1 build=$1/build
	need_packages dwarves
	cached "$linux_source" unpack_source
	configure_kernel frame-pointer "$linux_source" "$build"
	# Kbuild prefers a file in the build folder.
	add_emulated_host "$build"
	make -s -C "$build" -j"$(nproc)" bzImage modules
	make -s -C "$build" INSTALL_MOD_PATH="$dir" modules_install
	cp "$build/arch/x86/boot/bzImage" "$dir/vmlinuz"
	# The rest of the build stays, as the kernel's headers.
	find "$build" \( -name '*.o' -o -name '*.a' -o -name '.tmp_*' \) -not -path "$build/scripts/*" -delete
}

# kernel_folder NAME [FILE...]: prints a cache folder whose name changes with NAME's options and the files.
kernel_folder() {
	local key
	key=$({ grep -h CONFIG_ "$checkout"/scripts/guest/{common,"$1"}.config && cat /dev/null "${@:2}"; } | sha256sum)
	echo "$dev_cache/kernel-$1-${key::12}"
}

# need_kernel NAME: sets kernel_root, kernel_image and kernel_release.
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
	newest | debian-13 | 5.10)
		local -A suites=([newest]=trixie-backports [debian-13]=trixie [5.10]=bullseye)
		kernel_root=$dev_cache/kernel-$1
		cached "$kernel_root" unpack_kernel_from_suite "${suites[$1]}"
		;;
	debug | abis | abis-faulty)
		kernel_root=$(kernel_folder debug "$checkout"/{kernel,tests/guest}/abis/*.patch "$emulated_host")
		cached "$kernel_root" build_debug_kernel
		;;
	abis-debian)
		kernel_root=$dev_cache/kernel-$1-$(cat "$checkout"/kernel/abis/*.patch | sha256sum | cut -c-12)
		cached "$kernel_root" build_debian_abis_kernel
		;;
	frame-pointer)
		kernel_root=$(kernel_folder frame-pointer "$emulated_host")
		cached "$kernel_root" build_frame_pointer_kernel
		;;
	slice)
		kernel_root=$(kernel_folder slice)
		cached "$kernel_root" build_slice_kernel
		;;
	*) die "no guest kernel is called '$1': see scripts/vm --help" ;;
	esac
	kernel_image=$kernel_root/vmlinuz
	[[ $1 != abis-faulty ]] || kernel_image+=-faulty
	kernel_release=$(ls "$kernel_root/lib/modules")
	export kernel_release
}
