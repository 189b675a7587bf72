# Real servers on loopback, for tests and benchmarks. Load common.bash or bench/lib.sh first.
#
# Each start_* returns when its server is listening, and leaves:
#   $url         its address, with no slash at the end
#   $port        set listen_port for the call to choose it, as when restarting a server
#   $server_pid  for stop_server; otherwise it stops when the caller's scope ends
#   $server_log  for nginx and faulty.py, a line a request: METHOD PATH STATUS RANGE BODY_BYTES,
#                with - for no range. nginx adds the protocol and the connection's number.
# hosts.bash's serve_on puts one on another host, unless it has TLS or is faulty.py or the relay.
# shellcheck disable=SC2034,SC2154 # results are left in variables, and so is start's

servers_lib=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

listening() { grep -q "$(printf ':%04X 0*:0000 0A' "$1")" "${server_network:-/proc/net}/tcp"; }
not_listening() { ! listening "$1"; }

# A port below those that the kernel hands to outgoing connections, on which nothing listens.
free_port() {
	local candidate
	while candidate=$((10000 + SRANDOM % 22000)) && listening "$candidate"; do :; done
	echo "$candidate"
}

# Choose $server_address, $port and $url, and make $server_dir for the server's own files.
prepare_server() {
	port=${listen_port:-$(free_port)}
	server_address=${listen_address:-127.0.0.1}
	url=http://$server_address:$port
	server_dir=$(mktemp -d "$(scope_dir)/server.XXXXXX")
	server_log=$server_dir/requests
	: >"$server_log"
}

# Run a command that will listen on $port, and wait until it does.
launch_server() {
	start "${server_prefix[@]}" "$@"
	server_pid=$started
	local end=$((SECONDS + 30))
	until listening "$port"; do
		if [ "$SECONDS" -ge "$end" ] || ! kill -0 "$server_pid" 2>/dev/null; then
			echo "did not start: $*" >&2
			tail -n 20 "$(scope_dir)/started.log" >&2
			return 1
		fi
		sleep 0.02
	done
}

# stop_server [PID PORT]: by default, the one started last.
stop_server() {
	kill "${1:-$server_pid}"
	eventually not_listening "${2:-$port}"
}

# Leave in $ca_file a new authority, which has signed $cert_file and $key_file for this machine.
make_certificate() {
	local dir new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
	dir=$(scope_dir)
	ca_file=$dir/ca.pem cert_file=$dir/cert.pem key_file=$dir/key.pem
	[ ! -f "$cert_file" ] || return 0
	"${new[@]}" -subj '/CN=Test authority' -keyout "$dir/ca.key" -out "$ca_file" 2>/dev/null
	"${new[@]}" -subj /CN=localhost -keyout "$key_file" -out "$cert_file" \
		-CA "$ca_file" -CAkey "$dir/ca.key" -addext basicConstraints=CA:FALSE \
		-addext subjectAltName=DNS:localhost,IP:127.0.0.1 2>/dev/null
}

# start_nginx DIR [--tls | --tls-http1] [--server TEXT] [--http TEXT] [--main TEXT]
# --tls offers HTTP/2; trust it with SSL_CERT_FILE=$ca_file. TEXT is added to that block.
start_nginx() {
	local root listen='' server='' http='' main=''
	root=$(realpath "$1") && shift
	prepare_server
	while [ $# -gt 0 ]; do
		case $1 in
		--tls) listen='ssl http2' ;;
		--tls-http1) listen=ssl ;;
		--server) server+=$2 && shift ;;
		--http) http+=$2 && shift ;;
		--main) main+=$2 && shift ;;
		*) echo "start_nginx: unknown option $1" >&2 && return 1 ;;
		esac
		shift
	done
	if [ -n "$listen" ]; then
		make_certificate
		url=https://127.0.0.1:$port
		server+="ssl_certificate $cert_file; ssl_certificate_key $key_file;"
	fi
	cat >"$server_dir/nginx.conf" <<-END
		$main
		daemon off;
		master_process off;
		pid pid;
		events { worker_connections 2048; }
		http {
			types { text/html html; text/plain txt; }
			default_type application/octet-stream;
			map \$http_range \$range { "" -; default \$http_range; }
			log_format short '\$request_method \$request_uri \$status \$range '
				'\$body_bytes_sent \$server_protocol \$connection';
			access_log $server_log short;
			client_body_temp_path body;
			proxy_temp_path proxy;
			fastcgi_temp_path fastcgi;
			uwsgi_temp_path uwsgi;
			scgi_temp_path scgi;
			sendfile on;
			absolute_redirect off;
			$http
			server {
				listen $server_address:$port $listen backlog=1024;
				root "$root";
				autoindex on;
				$server
			}
		}
	END
	launch_server nginx -e stderr -p "$server_dir" -c nginx.conf
}

# start_apache DIR [TEXT]: with Debian's fancy index, which has icons and sort links.
start_apache() {
	local root module
	root=$(realpath "$1")
	prepare_server
	{
		for module in mpm_event authz_core autoindex dir mime; do
			echo "LoadModule ${module}_module /usr/lib/apache2/modules/mod_$module.so"
		done
		cat <<-END
			ServerName localhost
			Listen $server_address:$port
			PidFile pid
			ErrorLog errors
			TypesConfig /dev/null
			AddType text/html .html
			DocumentRoot "$root"
			Options Indexes FollowSymLinks
			IndexOptions FancyIndexing HTMLTable IconsAreLinks Charset=UTF-8
			DefaultIcon /icons/unknown.gif
			StartServers 1
			${2:-}
		END
		# Apache will not serve as root, so another user must be able to reach the files.
		if [ "$EUID" -eq 0 ]; then
			printf 'User nobody\nGroup nogroup\n'
			chmod a+x "${BATS_RUN_TMPDIR:-$(scope_dir)}"
		fi
	} >"$server_dir/apache.conf"
	# On stopping, it signals its whole process group.
	launch_server setsid apache2 -d "$server_dir" -f apache.conf -DFOREGROUND
}

# start_caddy DIR
start_caddy() {
	prepare_server
	cat >"$server_dir/Caddyfile" <<-END
		{
			admin off
			auto_https off
		}
		http://:$port {
			bind $server_address
			root * "$(realpath "$1")"
			file_server browse
		}
	END
	launch_server env XDG_CONFIG_HOME="$server_dir" XDG_DATA_HOME="$server_dir" \
		caddy run --adapter caddyfile --config "$server_dir/Caddyfile"
}

# start_python DIR
start_python() {
	prepare_server
	launch_server python3 -m http.server --bind "$server_address" --directory "$1" "$port"
}

# start_faulty DIR [FLAG...]: see `faulty.py --help`.
start_faulty() {
	prepare_server
	launch_server python3 -S "$servers_lib/faulty.py" --port "$port" --log "$server_log" "$@"
}

# start_relay PORT RTT_MS [BYTES_A_SECOND]: a distant link to PORT. $url keeps its scheme, and
# $server_log stays the server's. The rate takes K, M and G. Three more arguments change the link:
# the seconds after its first connection, and the new two.
start_relay() {
	local scheme=${url:-http:}
	port=${listen_port:-$(free_port)}
	url=${scheme%%:*}://127.0.0.1:$port
	relay_counters=$(scope_dir)/relay.$port
	launch_server "$SETS_BUILD/bench/relay" "$port" "$1" "$2" "${3:-0}" "$relay_counters" "${@:4}"
}

# relay_count down|up|connections [COUNTERS]: so far, through the relay that was started last.
relay_count() { awk -v key="$1" '$1 == key { print $2 }' "${2:-$relay_counters}"; }
