# nginx, over TLS and HTTP/2. It lists no name that starts with a dot.
# shellcheck shell=bash disable=SC2034,SC2154 # for and from the other files

load ../place

store_lacks='symlinks modes times dots'

needs() { need nginx openssl && need_file "$dav_module"; }

serve() {
	start_dav root --tls
	export SSL_CERT_FILE=$ca_file
}
