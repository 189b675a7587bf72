#!/usr/bin/env bats
# Certificates, logins, redirects and proxies.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir www
	echo text >www/a.txt
	touch -d 2020-02-03 www/a.txt
}

@test "a certificate is verified, by the authorities of the process that asks" {
	need nginx
	start_nginx www --tls
	same "$(SSL_CERT_FILE=$ca_file scat "$url/a.txt")" text
	run -1 scat "$url/.MaxAge=100/a.txt"
	contains "$output" certificate
	cp "$ca_file" own.pem
	same "$(SSL_CERT_FILE=own.pem scat "$url/a.txt")" text
}

@test "a certificate for another name is refused" {
	need nginx
	other=$(free_port)
	start_nginx www --tls --server "listen 127.0.0.2:$other ssl;"
	SSL_CERT_FILE=$ca_file run -1 scat "https://127.0.0.2:$other/a.txt"
	contains "$output" certificate
}

@test ".netrc gives the login, and what it fetched is not served to a process without it" {
	start_faulty www --auth ann:s3cret
	run -1 scat "$url/a.txt"
	contains "$output" '401 Unauthorized'
	mkdir other
	printf 'machine 127.0.0.1\r\n  login ann\r\n  password s3cret\r\n' >other/.netrc
	same "$(HOME=$PWD/other scat "$url/a.txt")" text
	run -1 scat "$url/.MaxAge=100/a.txt"
	contains "$output" '401 Unauthorized'
}

@test "a login in the address works, and is never shown or stored" {
	start_faulty www --auth 'ann:s3cret@/'
	secret=http://ann:s3cret%40%2F@127.0.0.1:$port
	run -2 sgrep --stats text "$secret/*.txt" "$secret/gone" "$secret/*.none" "http://ann:s3cret@127.0.0.1:$port/x"
	contains "$output" "$url/a.txt:text"
	[[ $output$(sets status) != *s3cret* ]]
	run -1 grep -r -D skip s3cret "$SETS_HOME"
}

@test "a redirect is followed, and the login stays behind" {
	start_faulty www --header-log "$PWD/headers"
	start_faulty www --auth ann:s3cret --redirect "http://localhost:$port/"
	same "$(scat "http://ann:s3cret@127.0.0.1:$port/a.txt")" text
	echo 'machine 127.0.0.1 login ann password s3cret' >~/.netrc
	same "$(scat "$url/*.txt")" text
	grep -qi '^host: localhost' headers
	run -1 grep -i authorization headers
}

@test "a redirect within a server keeps the login" {
	start_faulty www --auth ann:s3cret --only moved --redirect /a.txt --header-log "$PWD/headers"
	same "$(scat "http://ann:s3cret@127.0.0.1:$port/moved.txt")" text
	same "$(grep -ci '^authorization' headers)" 2
}

@test "a redirect to a local file, or in a circle, is refused" {
	start_faulty www --redirect "file://$PWD/www/a.txt"
	run -1 scat "$url/a.txt"
	contains "$output" 'not an HTTP address'
	start_faulty www --redirect /a.txt
	run -1 scat "$url/a.txt"
	contains "$output" 'more than 20 redirects'
}

@test "a redirect from HTTPS to HTTP is refused" {
	need nginx
	start_faulty www
	start_nginx www --tls --server "return 302 $url/a.txt;"
	SSL_CERT_FILE=$ca_file run -1 scat "$url/a.txt"
	contains "$output" 'from HTTPS to unprotected HTTP'
}

@test "the proxy is that of the process that asks, not of the one that started the daemon" {
	need nginx
	mkdir proxied
	echo 'by proxy' >proxied/a.txt
	start_nginx proxied
	proxy=$url
	start_faulty www
	same "$(http_proxy=$proxy scat "$url/a.txt")" 'by proxy'
	same "$(scat "$url/a.txt")" text
	same "$(ALL_PROXY=$proxy scat "$url/a.txt")" 'by proxy'
	same "$(http_proxy=$proxy no_proxy=127.0.0.1 scat "$url/a.txt")" text
}
