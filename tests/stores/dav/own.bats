#!/usr/bin/env bats
# What is particular to WebDAV: logins, and the ways in which servers differ.
# shellcheck disable=SC2016,SC2154 # code is expanded where it runs; place.bash sets the names

load place

use_server() { at=dav://127.0.0.1:$port view=/sets/dav/127.0.0.1:$port; }

# A server that answers every PROPFIND of a directory with this, and serves the test's directory.
answering() {
	start_dav "$store" --server "location ~ /\$ { return 207 '$1'; }"
	use_server
}

@test "an entry with a 200 and a 404 propstat, on another host, is listed and fetched from this one" {
	echo words | put 'a b'
	answering '<multistatus xmlns="DAV:"><response><href>http://127.0.0.1:1/a%20b</href>
		<propstat><prop><resourcetype><collection/></resourcetype></prop><status>HTTP/1.1 404 Not Found</status></propstat>
		<propstat><prop><getcontentlength> 6 </getcontentlength></prop><status>HTTP/1.1 200 OK</status></propstat>
		<propstat><prop><getcontentlength/></prop><status>HTTP/1.1 404 Not Found</status></propstat></response>
		<x:response xmlns:x="DAV:"><x:href>/</x:href><x:propstat><x:prop><x:resourcetype><x:collection/>
		</x:resourcetype></x:prop><x:status>HTTP/1.1 200 OK</x:status></x:propstat></x:response></multistatus>'
	same "$(sls -l "$at/*" | awk '{ print $5, $NF }')" "6 $at/a%20b"
	same "$(scat "$at/*")" words
	grep -q '^GET /a%20b 20' "$server_log"
}

@test "a listing with entities, or cut short, is an error" {
	answering '<!DOCTYPE multistatus [<!ENTITY e "a">]><multistatus><response><href>/&e;</href></response></multistatus>'
	run -2 sls "$at/*"
	same "${output##*: }" "the server's reply is not the XML that was asked for"
	answering '<multistatus><response><href>/</href></response>'
	run -2 sls "$at/*"
	same "${output##*: }" "the server's reply is not the XML that was asked for"
}

@test "a login comes from .netrc; a wrong one, and a plain web server, say what to do" {
	echo x | put f
	echo 'ann:{PLAIN}secret' >users
	start_dav "$store" --server "auth_basic files; auth_basic_user_file $PWD/users;"
	run -1 scat "dav://ann:wrong@127.0.0.1:$port/f"
	contains "$output" 'put a login for this host in ~/.netrc, or correct it'
	[[ $output != *wrong* ]]
	echo 'machine 127.0.0.1 login ann password secret' >~/.netrc
	use_server
	same "$(inside 'echo y >>f; cat f' | xargs)" 'x y'

	start_nginx "$store"
	run -2 sls "dav://127.0.0.1:$port/"
	contains "$output" 'the server does not speak WebDAV here'
}

@test "close reports a refusal, and the old content stays" {
	echo old | put f
	head -c 2M /dev/zero >big
	start_dav "$store" --server 'location / { client_max_body_size 1k; }'
	use_server
	run -1 shim cp big "$view/f"
	contains "$output" 'File too large'
	same "$(got f), $(all_files), $(kept_ids | wc -l)" 'old, f, 1'
}

@test "one listing serves sls -l, and to check what is cached" {
	for name in a b c; do echo $name | put $name; done
	touch -d yesterday "$store"/*
	start_dav "$store"
	use_server
	scat "$at/*" >/dev/null
	: >"$server_log"
	same "$(scat --ordered "$at/*" | xargs)" 'a b c'
	same "$(sls -l "$at/*" | awk '{ print $5 }' | xargs)" '2 2 2'
	same "$(cut -d' ' -f1 "$server_log" | xargs)" 'PROPFIND PROPFIND'
}

@test "Apache, which has tags and lists every name" {
	need apache2
	modules=/usr/lib/apache2/modules
	mkdir -m 777 locks
	chmod 777 "$store"
	start_apache "$store" "LoadModule dav_module $modules/mod_dav.so
		LoadModule dav_fs_module $modules/mod_dav_fs.so
		DavLockDB $PWD/locks/db
		DirectoryIndex disabled
		<Location />
		Dav On
		</Location>"
	use_server
	inside 'mkdir d e; rmdir e; echo one >d/.f; echo two >>d/.f; mv d "a b"; seq 2000000 >big; ! rmdir "a b"'
	same "$(ls -mA "$store"): $(got 'a b/.f' | xargs)" 'a b, big: one two'
	sets stop
	scat "$at/big" | cmp - <(seq 2000000)
	run -1 scat "$at/a b"
	contains "$output" 'Is a directory'
	inside 'rm -r "a b" big'
	same "$(ls -A "$store")" ''
}
