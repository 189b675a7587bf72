#!/usr/bin/env bats
# What is particular to FTP: logins, TLS, limits and kinds of listing.
# shellcheck disable=SC2016,SC2154 # code is expanded where it runs; place.bash sets the names

load place

use_server() { at=$url view=$(rooted "$url"); }

@test "a wrong login says what to do, and is not printed" {
	start_vsftpd "$store" delay_failed_login=0
	run -1 scat "ftp://ann:wrong@127.0.0.1:$port/f"
	contains "$output" 'put a login for this host in ~/.netrc, or correct it'
	[[ $output != *wrong* ]]
}

@test "a server that demands TLS gets it" {
	need openssl
	echo x | put f
	make_certificate
	start_vsftpd "$store" ssl_enable=YES allow_anon_ssl=YES force_anon_logins_ssl=YES \
		force_anon_data_ssl=YES "rsa_cert_file=$cert_file" "rsa_private_key_file=$key_file" ssl_ciphers=HIGH
	use_server
	run -1 scat "$at/f"
	contains "$output" SSL_CERT_FILE
	same "$(SSL_CERT_FILE=$ca_file inside 'echo y >>f; ls; cat f' | xargs)" 'f x y'
}

@test "every member arrives from a server that takes three clients" {
	for n in $(seq 40); do echo "$n" >"$store/$n"; done
	start_vsftpd "$store" max_clients=3
	same "$(scat "$url/*" | sort -n)" "$(seq 40)"
}

@test "close reports a refusal, and the old content stays" {
	echo old | put f
	echo new >new
	start_vsftpd "$store" write_enable=NO
	use_server
	run -1 shim cp new "$view/f"
	contains "$output" 'Permission denied'
	same "$(got f), $(kept_ids | wc -l)" 'old, 1'
}

@test "a name cannot add a command" {
	echo x | put f
	run -1 shim mkdir "$view/d"$'\r\n'"DELE ${store##*/}"$'\r\nNOOP'
	contains "$output" 'Invalid argument'
	same "$(ls "$store")" f
}

@test "links are listed as links, and followed" {
	echo x | put d/f
	ln -s d "$store/near"
	ln -s . "$store/loop"
	same "$(inside 'ls >/dev/null; readlink near; cat near/f')" $'d\nx'
	same "$(sgrep -r x "$at")" "$at/d/f:x"
}

@test "with MLSD, a listing has the details; and a replaced file keeps its permissions" {
	need_file /usr/lib/python3/dist-packages/pyftpdlib
	echo one | put 'd/a b'
	touch -d @1000000000 "$store/d/a b"
	chmod 600 "$store/d/a b"
	start_pyftpd "$store"
	use_server
	same "$(inside 'find . -type f -printf "%P %s %Ts"')" 'd/a b 4 1000000000'
	inside 'echo two >>"d/a b"; mkdir e; mv d e/; seq 500000 >big'
	same "$(stat -c %a "$store/e/d/a b") $(scat "$at/e/*/*" | xargs)" '600 one two'
	same "$(inside 'tail -n1 big')" 500000
}
