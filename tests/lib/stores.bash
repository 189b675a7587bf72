# Real S3, SFTP, WebDAV and FTP servers on loopback. Load servers.bash first.
#
# Each start_* leaves what those of servers.bash do. $url is the address of the served directory, or
# of an empty bucket, in its store's scheme; whatever else a client needs is exported.
# shellcheck disable=SC2034,SC2154 # results are left in variables, and so are servers.bash's

# Whoever loads this can reach no bucket but one of its own. bats loads it again for each test.
if [ -z "${aws_is_fenced:-}" ]; then
	unset "${!AWS_@}"
	export AWS_ENDPOINT_URL=http://127.0.0.1:1 aws_is_fenced=yes
fi

# The /sets name of a URL that has no escapes.
rooted() { echo "/sets/${1/:\/\///}"; }

# A path as a URL spells it.
escape() {
	local LC_ALL=C i byte
	for ((i = 0; i < ${#1}; i++)); do
		byte=${1:i:1}
		case $byte in
		[a-zA-Z0-9/._~-]) printf %s "$byte" ;;
		*) printf %%%02X "'$byte" ;;
		esac
	done
}

# As `need`, for a file.
need_file() { [ -e "$1" ] || need "$1"; }

# s3_curl PATH [CURL_OPTION...]: a signed request for an escaped path.
s3_curl() {
	"${server_prefix[@]}" curl -fsS --aws-sigv4 "aws:amz:${AWS_REGION:-us-east-1}:s3" -u tester:tester-secret \
		-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$AWS_ENDPOINT_URL/$1" "${@:2}"
}

start_minio() {
	prepare_server
	launch_server env MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
		MINIO_ROOT_USER=tester MINIO_ROOT_PASSWORD=tester-secret MINIO_API_ODIRECT=off \
		MINIO_DRIVE_SYNC=off HOME="$server_dir" \
		minio server --quiet --address "$server_address:$port" "$server_dir/data"
	export AWS_ENDPOINT_URL=$url AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY=tester-secret
	eventually s3_curl bucket -X PUT
	url=s3://bucket
}

# start_sshd DIR [SFTP_SERVER_OPTION...]: $ssh_dir has the client's `config`, `key` and `known_hosts`.
start_sshd() {
	local root
	root=$(realpath "$1")
	prepare_server
	ssh_dir=$(scope_dir)/ssh
	if [ ! -d "$ssh_dir" ]; then
		mkdir "$ssh_dir"
		ssh-keygen -q -t ed25519 -N '' -f "$ssh_dir/host"
		ssh-keygen -q -t ed25519 -N '' -f "$ssh_dir/key"
		echo "tested $(cat "$ssh_dir/host.pub")" >"$ssh_dir/known_hosts"
		cat >"$ssh_dir/config" <<-END
			IdentityFile $ssh_dir/key
			IdentitiesOnly yes
			IdentityAgent none
			HostKeyAlias tested
			UserKnownHostsFile $ssh_dir/known_hosts
			GlobalKnownHostsFile /dev/null
			KexAlgorithms curve25519-sha256
		END
	fi
	cat >"$server_dir/sshd_config" <<-END
		ListenAddress $server_address:$port
		HostKey $ssh_dir/host
		AuthorizedKeysFile $ssh_dir/key.pub
		AuthenticationMethods publickey
		StrictModes no
		PidFile none
		UsePAM no
		Subsystem sftp internal-sftp -d $root ${*:2}
	END
	[ "$EUID" -ne 0 ] || mkdir -p /run/sshd
	launch_server "$(command -v sshd)" -D -E "$server_log" -f "$server_dir/sshd_config"
	export SETS_SSH="ssh -F $ssh_dir/config"
	url=sftp://$server_address:$port$root
}

dav_module=/usr/lib/nginx/modules/ngx_http_dav_ext_module.so

# start_dav DIR [OPTION...]: nginx, with start_nginx's options.
start_dav() {
	start_nginx "$@" --main "load_module $dav_module;" --server 'client_max_body_size 0;
		dav_methods PUT DELETE MKCOL COPY MOVE; dav_ext_methods PROPFIND OPTIONS;'
	url=dav${url#http}
}

# start_vsftpd DIR [LINE...]: anonymous, and writable.
start_vsftpd() {
	local root
	root=$(realpath "$1")
	prepare_server
	printf '%s\n' listen=YES "listen_address=$server_address" "listen_port=$port" background=NO \
		run_as_launching_user=YES seccomp_sandbox=NO isolate=NO isolate_network=NO \
		"anon_root=$root" anonymous_enable=YES write_enable=YES anon_upload_enable=YES \
		anon_mkdir_write_enable=YES anon_other_write_enable=YES anon_umask=022 \
		anon_world_readable_only=NO max_per_ip=0 "${@:2}" >"$server_dir/vsftpd.conf"
	launch_server vsftpd "$server_dir/vsftpd.conf"
	url=ftp://$server_address:$port
}

# start_pyftpd DIR: an anonymous, writable FTP server that has MLSD.
start_pyftpd() {
	prepare_server
	launch_server /usr/bin/python3 -m pyftpdlib -i "$server_address" -p "$port" -w -d "$1"
	url=ftp://$server_address:$port
}
