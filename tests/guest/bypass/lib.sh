# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Helpers for the tests of Userspace Bypass. They lead programs through the phases of
# tests/workloads/phases.h, one program at a time, so the module's totals are that program's.
# shellcheck source=tests/guest/lib.sh
. tests/guest/lib.sh

shopt -s extglob
stats=/proc/locktune_bypass/stats
# A plan goes by inode, so the second copies always run natively.
planned=/usr/local/planned native=/usr/local/native
[[ -e $planned ]] || {
	mkdir $planned
	cp "$fixtures"/{awkward,packets,preads} $planned
	cp -r $planned $native
}

# plan_bypass FILE EXECUTABLE...: adds to what write_plan wrote, if it did.
plan_bypass() {
	[[ -e $1 ]] || write_plan "$1" ''
	printf '[[bypass]]\nexe = "%s"\n' "${@:2}" >>"$1"
}

declare -A total earlier window

# Fills `total` with the module's counters, and with each cause of an exit or of staying native.
read_totals() {
	local lines line field
	mapfile -t lines <$stats
	for line in "${lines[@]}"; do
		[[ $line == @(total|cache|inside)\ * ]] || continue
		line=${line// @(exits|native)=/ }
		line=${line//:/=}
		for field in ${line//,/ }; do total[${field%=*}]=${field#*=}; done
	done
}

# remember earlier|window
remember() {
	local -n copy=$1
	local key
	read_totals
	# shellcheck disable=SC2034 # It is a reference.
	for key in "${!total[@]}"; do copy["$key"]=${total[$key]}; done
}

# has_grown COUNTER[|COUNTER...] [BY]: since `remember earlier`.
has_grown() {
	local key growth=0
	read_totals
	for key in ${1//|/ }; do growth=$((growth + total[$key] - earlier[$key])); done
	((growth >= ${2-1}))
}

# Nine in ten of the latest calls were chained, which takes the whole of a loop to be translated.
is_hot() {
	local hits calls
	read_totals
	hits=$((total[hits] - window[hits])) calls=$((total[calls] - window[calls]))
	((hits + calls >= 500)) || return
	remember window
	((hits >= 9 * calls))
}

becomes_hot() {
	remember window
	eventually is_hot
}

# Hardly any of the latest paths lacked code. A loop of many calls is hot before that holds.
is_learned() {
	local hits misses
	read_totals
	hits=$((total[hits] - window[hits]))
	misses=$((total[untranslated] + total[target] - window[untranslated] - window[target]))
	((hits >= 2000)) || return
	remember window
	((hits >= 500 * misses))
}

# launch COMMAND...: sets `pid`, and returns in the first phase.
launch() {
	command=$* transcript=
	remember earlier
	exec {output}< <(exec "$@")
	pid=$!
	read_on || fail "$command ended at once: $transcript"
}

# Reads the program's output up to its next phase, and is false if it ends first.
read_on() {
	local line status
	while true; do
		read -rt $patience -u "$output" line && status=0 || status=$?
		((status <= 128)) || fail "$command is stuck after: $transcript"
		((status == 0)) || return 1
		transcript+=$line$'\n'
		[[ $line != phase\ * ]] || return 0
	done
}

next_phase() {
	remember earlier
	kill -USR1 "$pid"
	read_on || fail "$command ended early: $transcript"
}

# Ends the last phase. The program has to print and return what its unplanned copy does.
ends_as_native() {
	local status=0 reference words
	kill -USR1 "$pid"
	! read_on || fail "$command has more phases: $transcript"
	exec {output}<&-
	wait "$pid" || status=$?
	transcript+="status $status"
	read -ra words <<<"${command##*/}"
	reference=$({ "$native/${words[0]}" "${words[@]:1}" 0.01 && echo "status 0" || echo "status $?"; } 2>/dev/null)
	[[ $reference == *"status 0" || $reference == *$'until killed\nstatus 138' ]] || fail "$command fails natively: $reference"
	[[ $transcript == "$reference" ]] ||
		fail "$command differs from its native run:"$'\n'"$(diff <(echo "$reference") <(echo "$transcript"))"
}

user_time() {
	local fields
	read -ra fields <"/proc/$pid/stat"
	ticks=${fields[13]}
}

has_spun_since() {
	user_time
	((ticks > $1 + 2))
}

runs_in_user_mode() {
	user_time
	eventually has_spun_since "$ticks"
}

# process_holds CONDITION: of the launched program's entry in `status`.
process_holds() { status_holds "any(.bypass.processes[]; .pid == $pid and ($1))"; }

# is_left_native REASON: once calls are left native for this reason, none is chained.
is_left_native() {
	eventually has_grown "$1" 20
	remember earlier
	eventually has_grown "$1" 200
	! has_grown hits || fail "calls were chained in spite of $1"
}

# stays_native REASON: the same, and `status` gives that reason for the launched program.
stays_native() {
	is_left_native "$1"
	process_holds ".native == \"$1\""
}

# share_one_image COUNT: so many processes have an image, and the arena holds only one.
share_one_image() {
	status_holds ".bypass | .cache_bytes as \$all | [.processes[] | select(.cache_bytes == \$all)] | \$all > 0 and length >= $1"
}

# shows EVIDENCE: one of the words below, or counters that grow in this phase.
shows() {
	case $1 in
	hot) becomes_hot ;;
	learned) remember window && eventually is_learned ;;
	shared) eventually share_one_image 3 ;;
	translated) eventually process_holds '.cache_bytes > 0' ;;
	spinning) runs_in_user_mode ;;
	uncovered) is_left_native uncovered ;;
	drops) eventually has_grown drops ;;
	# Often enough for the translator to have followed the awkward turn as far as it will.
	*) eventually has_grown "$1" 20 ;;
	esac
}

# follow PROGRAM CASE EVIDENCE[,EVIDENCE]...: one argument for each phase.
follow() {
	local evidence
	launch "$1" "$2"
	shift 2
	while true; do
		for evidence in ${1//,/ }; do shows "$evidence"; done
		shift
		(($#)) || break
		next_phase
	done
	ends_as_native
}

# need_disk ext4|minix: mounts such a file system at /mnt/TYPE. The debug kernel has neither.
need_disk() {
	local device=/dev/ram0
	[[ ! -e /mnt/$1 ]] || return 0
	[[ $1 == ext4 ]] || device=/dev/ram1
	modprobe brd rd_nr=2 rd_size=16384
	# The kernel looks for modules in the first root, which has none. ext4 needs that checksum.
	modprobe --all crc32c "$1"
	"mkfs.$1" $device &>/dev/null
	mount --mkdir -t "$1" $device "/mnt/$1"
}

assert_native() {
	[[ ! -e /sys/module/locktune_bypass ]] || fail "the module was left behind"
	assert_stock
}
