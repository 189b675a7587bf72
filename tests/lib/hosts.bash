# Hosts in network namespaces, for tests and benchmarks. Load servers.bash first.
#
# They share a bridge, which has a namespace of its own, and have no route to anywhere else: not
# even to the caller, who must run clients and servers on hosts. No namespace has a name, so files
# of tests cannot meet. An ordinary user needs user namespaces, and is the same user on a host.
# Hosts last until the scope that added the first one ends.
# shellcheck disable=SC2034,SC2154 # results are left in variables, and so are servers.bash's

hosts_most=32

teardown() { stop_hosts && common_teardown; }
teardown_file() { stop_hosts && stop_started "$BATS_FILE_TMPDIR"; }

# As `need`, for the right to make hosts.
need_hosts() {
	local user=()
	need ip tc unshare nsenter
	[ "$EUID" -eq 0 ] || user=(--map-root-user)
	unshare "${user[@]}" --net ip link add sw type bridge || need 'support for network namespaces'
}

host_field() { cut -d' ' -f"$2" "$hosts_dir/$1"; }
host_address() { echo "192.0.2.$(host_field "$1" 2)"; }

# Leave in $host_admin the words that run a command on a host with the right to configure it, and
# in $host_prefix those that run one as ourselves.
host_words() {
	local pid
	read -r pid _ <"$hosts_dir/$1" || return
	host_admin=(nsenter --target "$pid" --net)
	host_prefix=("${host_admin[@]}")
	[ "$EUID" -ne 0 ] || return 0
	host_admin+=(--user --preserve-credentials)
	host_prefix=("${host_admin[@]}" unshare --map-user="$EUID" --map-group="$(id -g)")
}

# configure_host HOST COMMAND...: the bridge's host is .switch.
configure_host() { host_words "$1" && "${host_admin[@]}" "${@:2}"; }

holds_namespace() { [ "$(cat "/proc/$1/comm")" = tail ]; }

# new_namespace NAME NUMBER UNSHARE...: a process holds it, and ends with the shell at the latest.
new_namespace() {
	start "${@:3}" --net tail -f /dev/null --pid=$$
	eventually holds_namespace "$started" || return
	echo "$started $2" >"$hosts_dir/$1"
}

new_switch() {
	local user=()
	[ "$EUID" -eq 0 ] || user=(--map-root-user)
	export hosts_dir
	hosts_dir=$(scope_dir)/hosts
	mkdir "$hosts_dir"
	new_namespace .switch 0 unshare "${user[@]}"
	configure_host .switch ip link add sw up type bridge
}

# add_hosts NAME...: they get the addresses 192.0.2.1, 192.0.2.2 and so on.
add_hosts() {
	local name number other
	[ -d "${hosts_dir:-}" ] || new_switch
	for name; do
		number=$(find "$hosts_dir" -type f | wc -l)
		[ "$number" -le "$hosts_most" ] || { echo 'too many hosts' >&2 && return 1; }
		host_words .switch
		new_namespace "$name" "$number" "${host_admin[@]}" unshare
		configure_host .switch ip link add "port$number" up master sw type veth \
			peer name eth0 address "02:00:00:00:00:$number" netns "$started"
		# With no need for ARP, a host that is cut off is silent rather than unreachable.
		{
			printf '%s\n' 'link set lo up' 'link set eth0 up' "address add 192.0.2.$number/24 dev eth0"
			for ((other = 1; other <= hosts_most; other++)); do
				echo "neighbour add 192.0.2.$other lladdr 02:00:00:00:00:$other dev eth0"
			done
		} | configure_host "$name" ip -batch -
	done
}

# A host's SETS_HOME. Each test has its own, even if the hosts are the file's.
host_home() { echo "$(scope_dir)/on/$1"; }

# on HOST PROGRAM...: run it there, with the host's own daemon and cache. For a program under the
# shim, or in the background, use `on HOST env LD_PRELOAD=…` and `start_on HOST`.
on() { host_words "$1" && SETS_HOME=$(host_home "$1") "${host_prefix[@]}" "${@:2}"; }
start_on() { host_words "$1" && SETS_HOME=$(host_home "$1") start "${host_prefix[@]}" "${@:2}"; }

host_daemon_pid() { cat "$(host_home "$1")/run/pid"; }

# serve_on HOST start_SERVER ARGUMENT...: the server listens on the host's address.
serve_on() {
	local listen_address server_prefix server_network
	listen_address=$(host_address "$1")
	server_network=/proc/$(host_field "$1" 1)/net
	host_words "$1"
	server_prefix=("${host_prefix[@]}")
	"${@:2}"
}

# cap_host HOST RATE: each way, in tc's units, such as 100mbit.
cap_host() {
	local cap=(root tbf rate "$2" burst 72kb latency 50ms)
	configure_host "$1" tc qdisc replace dev eth0 "${cap[@]}"
	configure_host .switch tc qdisc replace dev "port$(host_field "$1" 2)" "${cap[@]}"
}

uncap_host() {
	configure_host "$1" tc qdisc replace dev eth0 root pfifo
	configure_host .switch tc qdisc replace dev "port$(host_field "$1" 2)" root pfifo
}

# Drop every packet to and from a host, in silence; and stop doing so.
cut_host() { configure_host .switch ip link set "port$(host_field "$1" 2)" nomaster; }
heal_host() { configure_host .switch ip link set "port$(host_field "$1" 2)" master sw; }

# The bytes that have crossed a host's link so far, with their headers.
host_count() { awk -v n="$2" '$1 == "eth0:" { print $n }' "/proc/$(host_field "$1" 1)/net/dev"; }
host_received() { host_count "$1" 2; }
host_sent() { host_count "$1" 10; }

# The processes on a host, but for the one that holds it.
host_processes() {
	local pid network
	pid=$(host_field "$1" 1)
	network=$(readlink "/proc/$pid/ns/net") || return 0
	# Once the holder is gone, its number may be another process's.
	holds_namespace "$pid" && [ "$network" != "$(readlink /proc/$$/ns/net)" ] || return 0
	{ find /proc/[0-9]*/ns/net -maxdepth 0 -lname "${network/\[/\\[}" 2>/dev/null || true; } |
		awk -F/ -v holder="$pid" '$3 != holder { print $3 }'
}

# End all that runs on a host at once, as a crash would. The host can be used again.
kill_host() { host_processes "$1" | xargs -r kill -KILL 2>/dev/null || true; }

# Stop the hosts' daemons; and if the hosts are this scope's, whatever else still runs on them.
stop_hosts() {
	local home host status=0
	for home in "$(scope_dir)"/on/*; do
		[ ! -d "$home/run" ] || SETS_HOME=$home sets stop || status=1
	done
	for host in "$(scope_dir)"/hosts/*; do
		[ ! -f "$host" ] || kill_host "${host##*/}"
	done
	return "$status"
}

# A benchmark has no teardown.
! declare -F at_exit >/dev/null || at_exit stop_hosts
