# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Fetches older releases of glibc, to link against and to test with; source it after kernels.sh.
: "${checkout:?}" "${dev_cache:?}"

oldest_glibc=2.28
portable=$checkout/target/portable/locktune

# conda-forge's sysroots are the glibc of AlmaLinux 8 and 9. Its other libraries run with either.
unpack_conda_glibc() {
	micromamba create --quiet --yes --prefix "$2/conda" --channel conda-forge "sysroot_linux-64=$1" libgcc elfutils
	ln -s conda/x86_64-conda-linux-gnu/sysroot "$2/sysroot"
	ln -s sysroot/lib64 "$2/libraries"
}

unpack_debian_11_glibc() {
	unpack_from_suite bullseye "$1" libc6
	ln -s lib/x86_64-linux-gnu "$1/libraries"
}

# need_glibc 2.28|2.31|2.34: sets glibc_root. Its `libraries` has glibc's, and for 2.28 its `sysroot` can be linked against.
need_glibc() {
	glibc_root=$dev_cache/glibc-$1
	if [[ $1 == 2.31 ]]; then
		cached "$glibc_root" unpack_debian_11_glibc
	else
		cached "$glibc_root" unpack_conda_glibc "$1"
	fi
}

# Prints the linker's options for a program that is to run with the oldest glibc. The host's other
# libraries serve to link against, although they need its newer glibc.
oldest_glibc_link_flags() {
	need_glibc $oldest_glibc
	local sysroot=$glibc_root/sysroot
	echo "--sysroot=$sysroot -B$sysroot/usr/lib64 -L$sysroot/usr/lib64 -L$sysroot/lib64 -Wl,--allow-shlib-undefined"
}

# Makes the binary in `portable`. A program needs the glibc that it was linked against, so only that step differs.
link_for_oldest_glibc() {
	local flags
	flags=$(oldest_glibc_link_flags)
	(cd "$checkout" && cargo rustc --quiet --release --locked --target-dir target --package locktune --bin locktune \
		-- -C "link-args=$flags")
	install -Ds "$checkout/target/release/locktune" "$portable"
}

# use_glibc VERSION PROGRAM...: edits the programs, so that they run with that glibc.
use_glibc() {
	local others program
	need_packages patchelf
	need_glibc $oldest_glibc
	others=$glibc_root/conda/lib
	need_glibc "$1"
	for program in "${@:2}"; do
		patchelf --force-rpath --set-rpath "\$ORIGIN:$glibc_root/libraries:$others" "$program"
		patchelf --set-interpreter "$glibc_root/libraries/ld-linux-x86-64.so.2" "$program"
	done
}
