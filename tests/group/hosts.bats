#!/usr/bin/env bats
# A group of real servers, each on a host of its own, that die, fall silent and come back.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code is expanded where it runs; the rigs set names

load ../lib/common
load ../lib/servers
load ../lib/stores
load ../lib/hosts
load group

setup() {
	common_setup
	need_hosts
	need nginx vsftpd sshd
	need_file "$dav_module"
	mkdir a b c
	add_hosts a b c here there
	serve_on a start_dav a
	lines=("store = east $url")
	serve_on b start_vsftpd b
	lines+=("store = east $url")
	# In a user namespace, sshd cannot log anyone in.
	if [ "$EUID" -eq 0 ]; then serve_on c start_sshd c; else serve_on c start_dav c; fi
	lines+=("store = west $url")
	configure "$(host_home here)" "${lines[@]}"
	configure "$(host_home there)" "${lines[@]}"
	head -c 4M /dev/urandom >big
}

has_sent() { [ "$(host_sent "$1")" -gt "$2" ]; }
has_received() { [ "$(host_received "$1")" -gt "$2" ]; }

# in_background HOST CODE: its status goes to the file `status`.
in_background() { start_on "$1" bash -c "$2"'; echo $? >status.new; mv status.new status'; }

# Leave in $busiest the store that is first to send 300 kB.
find_sender() {
	for busiest in a b c; do
		! has_sent "$busiest" 300000 || return 0
	done
	return 1
}

@test "a read goes on from another copy when its store dies" {
	on here sets cp big "$G/"
	on here sets sync
	same "$(holders big)" 'a b c'
	for store in a b c; do cap_host "$store" 800kbit; done
	in_background there "scat $G/big >got"
	eventually find_sender
	kill_host "$busiest"
	for store in a b c; do [ "$store" = "$busiest" ] || cap_host "$store" 10gbit; done
	eventually test -e status
	same "$(cat status)" 0
	cmp got big
}

@test "a write goes on when a store dies under it, and the copy is made when it is back" {
	on here sets repair
	cap_host a 800kbit
	in_background here "sets cp big $G/"
	eventually has_received a 200000
	kill_host a
	cap_host a 10gbit
	eventually test -e status
	same "$(cat status) $(holders big)" '0 b c'
	on there scat "$G/big" | cmp - big
	on here sets stop

	listen_port=${lines[0]##*:} serve_on a start_dav a
	on here sls "$G"
	eventually held_by big 'a b c'
}

@test "a site is cut off and healed: nothing is lost, and nothing comes back" {
	on here env LD_PRELOAD="$SETS_SHIM" bash -ec "cd $G; echo 1 >doomed; echo 1 >.shared"
	on here sets sync
	on there scat "$G/.shared"
	# The site west is c and the client `there`, who still reach each other.
	for host in c there; do
		for other in a b here; do
			configure_host "$other" ip route add blackhole "$(host_address "$host")"
			configure_host "$host" ip route add blackhole "$(host_address "$other")"
		done
	done
	export SETS_TIMEOUT=2
	on here env LD_PRELOAD="$SETS_SHIM" bash -ec "cd $G; rm doomed; echo east >.shared; echo 1 >new"
	run -1 on there scat "$G/.shared"
	contains "$output" 'too few to know the newest version'
	on there env LD_PRELOAD="$SETS_SHIM" bash -ec "echo west >$G/.EventualConsistency/.shared"
	unset SETS_TIMEOUT

	for host in a b c here there; do configure_host "$host" ip route flush type blackhole; done
	eventually on there sets repair
	same "$(on there scat "$G/.shared*" | sort)" $'east\nwest'
	same "$(on here sls "$G")" new
	eventually on here sets repair
	same "$(find a b c -name 'doomed*.data')" ''
}

@test "a store that falls silent is waited for once, not by every operation" {
	on here sets cp big "$G/"
	on here sets sync
	cut_host a
	# Each would outlast the test if it waited for the store.
	export SETS_TIMEOUT=1000
	for n in 1 2 3; do
		on here sets cp big "$G/copy$n"
		on here scat "$G/copy$n" | cmp - big
	done
	same "$(on here sls "$G" | wc -l)" 4
	contains "$(on here sets status)" "group g: ${lines[0]##* }: no answer"
}
