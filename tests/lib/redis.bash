# A real Redis. Load common.bash and servers.bash first. REDIS_SERVER=valkey-server tries Valkey.
# shellcheck disable=SC2034,SC2154 # results are left in variables, and so are servers.bash's

# start_redis [--SETTING VALUE...]: exports SETS_REDIS, and leaves $redis_port, $redis_pid and
# $redis_dir. It leaves alone $url, $port and the other variables of the server started before.
start_redis() {
	local url port server_dir server_log server_pid server_address
	prepare_server
	launch_server "${REDIS_SERVER:-redis-server}" --port "$port" --bind "$server_address" \
		--protected-mode no --unixsocket "$server_dir/cli" --dir "$server_dir" --save '' "$@" || return
	redis_port=$port redis_pid=$server_pid redis_dir=$server_dir
	export SETS_REDIS=redis://$server_address:$port
}

# kill_redis: as a crash would.
kill_redis() {
	kill -KILL "$redis_pid"
	eventually not_listening "$redis_port"
}

# redis COMMAND...: ask the Redis that was started last, on whichever host.
redis() { redis-cli -s "$redis_dir/cli" "$@"; }
