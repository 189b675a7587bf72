# A real Redis. Load common.bash and servers.bash first. REDIS_SERVER=valkey-server tries Valkey.
# shellcheck disable=SC2034,SC2154 # results are left in variables, and so are servers.bash's

# start_redis [--SETTING VALUE...]: exports SETS_REDIS, and leaves $redis_port, $redis_pid and
# $redis_dir. It leaves alone $url, $port and the other variables of the server started before.
# It works under serve_on too.
start_redis() {
	local url port server_address server_dir server_log server_pid
	prepare_server
	launch_server "${REDIS_SERVER:-redis-server}" --port "$port" --bind "$server_address" \
		--protected-mode no --unixsocket "$server_dir/socket" --dir "$server_dir" --save '' "$@" ||
		return
	redis_port=$port redis_pid=$server_pid redis_dir=$server_dir
	export SETS_REDIS=redis://$server_address:$port
	eventually redis_answers
}

redis_answers() { [[ $(redis ping 2>&1) =~ PONG|NOAUTH ]]; }
redis_gone() { [[ $(redis ping 2>&1) == *refused* ]]; }

# kill_redis: as a crash would.
kill_redis() {
	kill -KILL "$redis_pid"
	eventually redis_gone && eventually not_listening "$redis_port"
}

# redis COMMAND...: ask the Redis that was started last, on whatever host it is.
redis() { redis-cli -s "$redis_dir/socket" "$@"; }
