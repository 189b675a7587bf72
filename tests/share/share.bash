# Hosts a, b and c read $url/big, of 16 blocks and a little, from the host `origin`.
# shellcheck disable=SC2034,SC2154 # the rigs leave results in variables

load ../lib/common
load ../lib/servers
load ../lib/redis
load ../lib/hosts

block=$((256 << 10)) opening=$((16 << 10)) size=$((16 * block + 1000))

setup_file() {
	need_hosts
	need nginx redis-server
	add_hosts origin tracker a b c
}

# Patience is a part of the timeout. With this one, a loaded machine is never taken for a fault.
setup() {
	common_setup
	export SETS_SHARE_SECRET='the secret of the tests' SETS_SHARE_ADDRESS=:7400 SETS_TIMEOUT=480
	mkdir www
	head -c "$size" /dev/urandom >www/big
	settle www/big
	serve_on tracker start_redis
	serve_on origin start_nginx www
}

# A file that has only just been written is not shared.
settle() { touch -d "${2:-1 hour ago}" "$1"; }

# reads HOST [FILE]: all of it, and correctly.
reads() {
	on "$1" scat "$url/.Hotspot/${2:-big}" >"got.$1" && cmp "got.$1" "www/${2:-big}"
}

# The fields of the tracker's record that begin so.
recorded() { redis hkeys "$(redis keys '*:blocks')" | grep -c "^$1" || true; }

# holds HOST COUNT: the tracker lists it for so many blocks.
holds() {
	[ "$(redis hvals "$(redis keys '*:blocks')" | grep -acE "^[0-9]+( \S+)* $(host_address "$1"):7400")" = "$2" ]
}

seeds() { reads "$1" && eventually holds "$1" 17; }

says() { [[ $(on "$1" sets status) == *$2* ]]; }
shows() { contains "$(on "$1" sets status)" "$2"; }
