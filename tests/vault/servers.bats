#!/usr/bin/env bats
# A vault on each kind of server that can be written, shared by two members.
# shellcheck disable=SC2016,SC2154 # code is expanded where it runs; the rigs set url

load team
load ../lib/servers
load ../lib/stores

# shared_at URL
shared_at() {
	person alice
	person bob
	as alice sets vault init "$1" notes
	does alice 'cd notes; mkdir -p confidential/sub; echo confidential >confidential/sub/small; seq 150000 >big
		mv confidential kept; ln big linked; ln -s kept/sub link; chmod 600 big'
	as alice sets vault add "$1" --writer bob.pub
	as bob sets vault join "$1/" "$(as alice sets vault fingerprint notes)"
	same "$(does bob 'cd notes; cat link/small; stat -c "%a %h" big; echo end >>linked; rm -r link kept/sub
		echo confidential >.Compress/packed' | xargs)" 'confidential 600 2'
	same "$(as alice scat "$1/.Vault/big" | tail -n2 | xargs)" '150000 end'
	same "$(as alice sets vault revoke "$1" bob | xargs)" 'big packed.zst'
	as alice sets vault rekey "$1"
	run -0 as alice sets vault verify "$1"
	same "$output" ''
	run -1 as bob scat "$1/.Vault/big"
	contains "$output" 'revoked'
	as alice sets vault export "$1" "$HOME/out"
	same "$(cd "$HOME/out" && echo * && zstd -dc packed.zst)" $'big kept linked packed.zst\nconfidential'
	nowhere confidential . "$BATS_TEST_TMPDIR/users"
}

@test "on S3" {
	start_minio
	shared_at "$url/team"
	contains "$(s3_curl bucket/team/.Vault)" 'encrypted vault'
}

on_files() {
	mkdir -m 777 served
	"$1" "$PWD/served"
	shared_at "$url/team"
	[ -f served/team/.Vault ]
}

@test "on SFTP" { on_files start_sshd; }
@test "on WebDAV" { on_files start_dav; }
@test "on FTP" { on_files start_vsftpd; }
