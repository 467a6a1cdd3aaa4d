# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Shared by the scripts one folder up; source it.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
dev_cache=${LOCKTUNE_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/locktune-dev}
# locktune looks for OR-Tools here by itself.
solver_venv=${XDG_DATA_HOME:-$HOME/.local/share}/locktune/venv
PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin
# locktune trusts no cache that a group can write to.
umask 022
mkdir -p "$dev_cache"

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

# skip MESSAGE: reports a test that this machine cannot run. In CI, that is a failure.
skip() {
	say "SKIPPED $*"
	[[ -z ${CI-} ]] || die "in CI, no test may be skipped"
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# side_by_side 'COMMAND' 'COMMAND': each is split at spaces. The second's output comes last.
side_by_side() {
	local output first second status=0
	output=$(mktemp)
	$1 &
	first=$!
	$2 &>"$output" &
	second=$!
	# A job in the background ignores the terminal's interrupt.
	trap 'end_tree $first; end_tree $second; exit 130' INT TERM
	wait $first || status=$?
	wait $second || status=$?
	trap - INT TERM
	cat "$output"
	rm "$output"
	return $status
}

end_tree() {
	local children child
	children=$(cat /proc/"$1"/task/*/children 2>/dev/null) || true
	kill "$1" 2>/dev/null || true
	for child in $children; do end_tree "$child"; done
}

apt_updated=
apt_update_once() {
	[[ $apt_updated ]] || as_root flock "$dev_cache" apt-get update -qq >&2
	apt_updated=yes
}

need_packages() {
	local package missing=()
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0
	say "installing ${missing[*]}"
	apt_update_once
	# apt fails, and does not wait, if another is running.
	as_root flock "$dev_cache" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

need_java() { command -v javac >/dev/null || need_packages default-jdk-headless; }

# need_venv DIR REQUIREMENTS
need_venv() {
	cmp -s "$2" "$1/requirements.txt" && return
	say "installing ${2##*/} into $1"
	need_packages python3 python3-venv
	/usr/bin/python3 -m venv "$1"
	"$1/bin/pip" install --quiet --requirement "$2" >&2
	cp "$2" "$1/requirements.txt"
}

need_solver() { need_venv "$solver_venv" "$checkout/scripts/requirements.txt"; }

need_rust() {
	local wanted found
	wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$checkout/Cargo.toml")
	found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
	dpkg --compare-versions "${found:-0}" ge "$wanted" && return
	command -v rustup >/dev/null && die "Rust $wanted or later is needed: run 'rustup update stable'"
	# Debian 12's rustc is too old; the -web packages follow upstream.
	need_packages rustc-web cargo-web rustfmt-web rust-web-clippy
}

build_locktune() {
	need_packages build-essential ca-certificates clang libelf-dev pkg-config zlib1g-dev
	need_rust
	(cd "$checkout" && cargo build --release --locked --target-dir target "$@")
}

# Builds both halves of the simulator, and tells the first where the second is.
build_simulator() {
	build_locktune --quiet --bins
	build_locktune --quiet --example locktune-simulate
	mkdir -p "$checkout/target/simulator"
	flock "$checkout/target/simulator" make -s -j2 -C "$checkout/tests/simulator"
	export LOCKTUNE_SIMULATOR=$checkout/target/simulator/engine.bin
}

# build_workload OUTPUT SOURCE [CC_ARGUMENT...]: OUTPUT is below target/. SOURCE may be a folder.
build_workload() {
	local source=$checkout/tests/workloads/$2 sources
	if [[ -d $source ]]; then sources=("$source"/*.[cS]); else sources=("$source"); fi
	mkdir -p "$checkout/target/${1%/*}"
	cc -O2 -Wall -Wextra -Werror -pthread -o "$checkout/target/$1" "${sources[@]}" "${@:3}"
}

# Static, because an emulated CPU takes long over dynamic linking.
build_workloads() {
	build_workload guest/churn churn.c -static
	build_workload guest/table table -static
	build_workload guest/shootdowns shootdowns.c -static
	build_workload guest/page_tables page_tables.c -static
	build_workload guest/starve starve.c -static
	build_workload guest/planted planted/planted.c -static
	build_workload guest/stale_tlb stale_tlb.c -static
	# Position-independent, so that ASLR moves their code.
	build_workload guest/preads preads.c -static-pie
	build_workload guest/packets packets.c -static-pie
	build_workload guest/awkward awkward -static-pie
}

build_applications() {
	need_packages libleveldb-dev memcached python3 rocksdb-tools sysbench xz-utils
	build_workload workloads/leveldb_readrandom leveldb_readrandom.c -lleveldb
	build_workload workloads/memcached_load memcached_load.c
}
