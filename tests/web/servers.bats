#!/usr/bin/env bats
# The tools on the indexes of real web servers.
# shellcheck disable=SC2154 # servers.bash and `run` leave their results in variables

load ../lib/common
load ../lib/servers

setup() {
	common_setup
	mkdir -p www/sub/deep 'www/odd dir' www/void
	printf 'one\nneedle a\n' >www/a.txt
	printf 'needle b\n' >www/sub/b.txt
	printf 'needle c\n' >www/sub/deep/c.c
	: >www/empty.txt
	odd=('5% off.txt' 'b:c.txt' 'n#1.txt' 'café.txt' 'q?x=1&y.txt' 'a+b;c.txt' '[*]{1,2}.txt' '%41.txt')
	for name in "${odd[@]}"; do echo "$name" >"www/odd dir/$name"; done
	seq 400000 >www/sub/big
	find www -exec touch -d '2020-02-03 04:05:06' {} +
}

check_server() {
	same "$(sgrep --ordered needle "$url/**/*.{txt,c}")" "$url/a.txt:needle a
$url/sub/b.txt:needle b
$url/sub/deep/c.c:needle c"
	same "$(sls "$url/" | sort)" "$(ls www)"
	same "$(sls "$url/odd%20dir" | sort)" "$(ls 'www/odd dir')"
	same "$(sls "$url/void/")" ''
	scat "$url/sub/big" | cmp - www/sub/big
	same "$(scat "$url/empty.txt")" ''
	contains "$(TZ=UTC sls -l "$url/sub/big")" " $(stat -c %s www/sub/big) Feb  3  2020 "

	sls -d "$url/odd%20dir/*" >printed
	same "$(while read -r name; do scat "$name"; done <printed | sort)" "$(ls 'www/odd dir')"
	run -1 scat "$url/sub"
	contains "$output" 'Is a directory'
}

@test "nginx" {
	need nginx
	start_nginx www
	check_server
}

@test "nginx over HTTP/2" {
	need nginx
	start_nginx www --tls
	SSL_CERT_FILE=$ca_file check_server
	same "$(cut -d' ' -f6 "$server_log" | sort -u)" HTTP/2.0
}

@test "no stream is forgotten when others start beside it" {
	need nginx
	start_nginx www --tls
	# A race: about one search in fifty met it.
	for _ in $(seq 60); do
		SSL_CERT_FILE=$ca_file sgrep -l needle "$url/**/*.{txt,c}" >>found
	done
	same "$(wc -l <found)" 180
}

@test "a stream that is given up leaves its connection and memory to the rest" {
	need nginx
	cp www/sub/big www/sub/other
	start_nginx www --tls
	export SSL_CERT_FILE=$ca_file SETS_BWLIMIT=4M
	scat "$url/sub/other" >other &
	eventually test -s other
	same "$(scat "$url/sub/big" | head -n1)" 1
	wait $!
	cmp other www/sub/other
}

@test "Apache, whose index has icons, sort links and a parent link" {
	need apache2
	start_apache www
	check_server
}

@test "Caddy" {
	need caddy
	start_caddy www
	check_server
}

@test "Python's http.server, which has no ranges and a short queue" {
	for i in $(seq 150); do echo "$i" >"www/sub/deep/$i.n"; done
	start_python www
	check_server
	same "$(scat "$url/sub/deep/*.n" | sort -n)" "$(seq 150)"
}

@test "a connection that the server retires loses no member" {
	need nginx
	for i in $(seq 300); do echo "$i" >"www/void/$i"; done
	start_nginx www --tls --server 'keepalive_requests 40;'
	same "$(SSL_CERT_FILE=$ca_file scat "$url/void/*" | sort -n)" "$(seq 300)"
}

@test "an index gives each child once, and nothing else" {
	start_faulty www --index page.html
	printf '\xef\xbb\xbf' >page.html
	cat >>page.html <<-END
		<!-- <a href="commented"> --><script>document.write('<a href="scripted">')</script>
		<A HREF=a.txt><img src=i.gif></A><a href='./a.txt#top'>a</a><a href=" $url/empty.txt ">
		<a href="?C=N;O=D">Name</a><a href="../">up</a><a href="/">root</a><a href="#x">x</a>
		<a href="sub/">s</a><a href="sub/b.txt">too deep</a><a href="mailto:x@example.org">m</a>
		<a href="http://127.0.0.1:1/other">elsewhere</a><a href="file:///etc/passwd">f</a><a>
		<a href="%2e%2e/">dots</a><a href="x%2Fy">slash</a><a href=".Vault">cue</a>
		<a href="r&amp;d">entity</a></body></html><a href="naïve">late, and not escaped</a>
	END
	same "$(sls -A "$url/" | LC_ALL=C sort)" $'a.txt\nempty.txt\nnaïve\nr&d\nsub'
}

@test "an address is sent as it was typed" {
	start_faulty www
	scat "$url/sub%2Fb.txt?key=a%2Fb&c=d/e#part" "$url/sub//deep/c.c" "$url/odd%20dir/a+b;c.txt"
	same "$(cut -d' ' -f2 "$server_log" | LC_ALL=C sort)" '/odd%20dir/a+b;c.txt
/sub%2Fb.txt?key=a%2Fb&c=d/e
/sub//deep/c.c'
}

@test "a name under /sets has no escapes, and takes its query from a cue" {
	start_faulty www
	same "$(scat "/sets/http/127.0.0.1:$port/.Query=k=v/odd dir/%41.txt")" %41.txt
	contains "$(cat "$server_log")" 'GET /odd%20dir/%2541.txt?k=v '
}
