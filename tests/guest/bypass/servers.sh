#!/usr/bin/env bash
# SPDX-License-Identifier: MIT
# Debian's redis-server and nginx answer correctly on loopback, with hits after their writes.
# Prints the share of crossings avoided in a last round. Before that, up to WARM_UP more rounds run,
# until the service has stopped learning.
# usage: servers.sh [WARM_UP]
set -euo pipefail
# shellcheck source=tests/guest/bypass/lib.sh
. tests/guest/bypass/lib.sh

warm_up=${1-0}
cp -L "$fixtures"/services/usr/{bin/redis-{server,benchmark,cli},sbin/nginx} /usr/local/bin/
plan_bypass plan.toml /usr/local/bin/{redis-server,nginx}
# nginx's workers give up root.
echo 'users = ["nobody"]' >>plan.toml
apply plan.toml
symbols=$(nm -DS --without-symbol-versions /lib/x86_64-linux-gnu/libc.so.6 | grep -E ' writev?$')

# hits_after FUNCTION: counts the hits of the sites in that function of the C library.
hits_after() {
	local start size lines line site='^site .*name=libc.so.6\+(0x[0-9a-f]+) .* hits=([0-9]+)'
	read -r start size _ < <(grep " $1\$" <<<"$symbols")
	mapfile -t lines <$stats
	count=0
	for line in "${lines[@]}"; do
		if [[ $line =~ $site ]] && ((BASH_REMATCH[1] > 0x$start && BASH_REMATCH[1] <= 0x$start + 0x$size)); then
			count=$((count + BASH_REMATCH[2]))
		fi
	done
}

# round_hits ROUND FUNCTION: one more round of load, which is true if it had many such hits.
round_hits() {
	local before
	hits_after "$2"
	before=$count
	remember earlier
	$1
	hits_after "$2"
	((count - before >= 100))
}

# serves NAME ROUND FUNCTION
serves() {
	local round hits calls cause
	eventually round_hits "$2" "$3"
	for ((round = 0; round < warm_up; round++)); do
		round_hits "$2" "$3" || true
		# Building one image can take an emulated CPU longer than a round.
		has_grown loads || has_grown 'untranslated|target' 50 || break
	done
	read_totals
	hits=$((total[hits] - earlier[hits])) calls=$((total[calls] - earlier[calls]))
	ok "$1 answers correctly, with hits after $3: $((100 * hits / (hits + calls)))% of $((hits + calls)) crossings avoided"
	((warm_up)) || return 0
	printf '  after %s rounds and %s images in all, its misses were' $round "${total[loads]}"
	for cause in untranslated target instruction code fault budget syscall pending; do
		printf ' %s=%s' $cause $((total[$cause] - earlier[$cause]))
	done
	echo
	grep -E '^(cache|site)' $stats
}

# On one CPU, each answer would wake a client that then preempts the server.
taskset -pc 1 $$ >/dev/null
taskset -c 0 redis-server --bind 127.0.0.1 --save '' --loglevel warning >redis.log &
server=$!
is_listening() { { : <>"/dev/tcp/127.0.0.1/$1"; } 2>/dev/null; }
eventually is_listening 6379
requests=500 rounds=0

# redis-benchmark ignores what the answers say, so another client checks some meanwhile.
redis_round() {
	local load key questions='' answers=''
	((++rounds))
	redis-benchmark -q -c 20 -n $requests -t set,get,incr,lpush >/dev/null &
	load=$!
	for key in {1..50}; do
		questions+="set $key $rounds.$key"$'\n'"append $key !"$'\n'"get $key"$'\n'
		answers+=$'OK\n'$((${#rounds} + ${#key} + 2))$'\n'"$rounds.$key!"$'\n'
	done
	same "$(redis-cli <<<"$questions")" "${answers%$'\n'}"
	wait $load || fail "redis-benchmark failed"
	same "$(redis-cli <<<$'get counter:__rand_int__\nllen mylist')" $((rounds * requests))$'\n'$((rounds * requests))
}
serves redis-server redis_round write
kill $server
wait $server

seq 1000 >page
cat >nginx.conf <<END
daemon off;
pid nginx.pid;
events {}
http {
	access_log access.log;
	$(printf '%s_temp_path .;' client_body fastcgi proxy scgi uwsgi)
	server { listen 127.0.0.1:8080; root .; }
}
END
cat >check.lua <<'END'
local page, threads = io.open("page"):read("*a"), {}
right, wrong = 0, 0
function setup(thread) table.insert(threads, thread) end
function response(status, headers, body)
	if status == 200 and body == page then right = right + 1 else wrong = wrong + 1 end
end
function done(summary)
	local errors = summary.errors
	print("verdict", threads[1]:get("right"), threads[1]:get("wrong") + errors.connect + errors.read + errors.write)
end
END
taskset -c 0 nginx -p "$PWD" -c nginx.conf -e stderr &
server=$!
eventually is_listening 8080

nginx_round() {
	local said
	said=$(wrk --threads 1 --connections 10 --duration 2 --timeout 60 --script check.lua http://127.0.0.1:8080/page)
	[[ $said == *verdict$'\t'+([0-9])$'\t'0 ]] || fail "$said"
}
serves nginx nginx_round writev
kill $server
wait $server

if ((warm_up)); then
	sed -i 's/^events/worker_processes 48;\n&/; s/:8080/& reuseport/' nginx.conf
	taskset -c 0 nginx -p "$PWD" -c nginx.conf -e stderr &
	server=$!
	eventually is_listening 8080
	# Each round makes those workers busy to which the kernel gives its connections.
	for ((round = 0; round < warm_up; round++)); do
		nginx_round
		! share_one_image 40 || break
	done
	share_one_image 40 || fail "$(grep -E '^(cache|process)' $stats)"
	eventually round_hits nginx_round writev
	ok "40 of nginx's workers share one image of $((total[used] / 1024)) KiB"
	kill $server
	wait $server
fi
revert
assert_native
