#include "config.h"

#include "store/net/handle.h"

#include "store/remote.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BUFFER_SIZE (128L << 10)

static const char *const variables[] = {
	"http_proxy",	"https_proxy",	  "HTTPS_PROXY", "ftp_proxy", "FTP_PROXY",
	"all_proxy",	"ALL_PROXY",	  "no_proxy",	 "NO_PROXY",  "SSL_CERT_FILE",
	"SSL_CERT_DIR", "CURL_CA_BUNDLE", NULL,
};

static const struct {
	CURLcode code;
	int error;
	bool transient;
} failures[] = {
	{CURLE_COULDNT_RESOLVE_HOST, EHOSTUNREACH, false},
	{CURLE_COULDNT_RESOLVE_PROXY, EHOSTUNREACH, false},
	{CURLE_COULDNT_CONNECT, ECONNREFUSED, false},
	{CURLE_OPERATION_TIMEDOUT, ETIMEDOUT, false},
	{CURLE_PEER_FAILED_VERIFICATION, EKEYREJECTED, false},
	{CURLE_OUT_OF_MEMORY, ENOMEM, false},
	{CURLE_URL_MALFORMAT, EINVAL, false},
	{CURLE_LOGIN_DENIED, EACCES, false},
	{CURLE_REMOTE_ACCESS_DENIED, EACCES, false},
	{CURLE_REMOTE_FILE_NOT_FOUND, ENOENT, false},
	{CURLE_REMOTE_DISK_FULL, ENOSPC, false},
	{CURLE_SSL_CONNECT_ERROR, EIO, true},
	{CURLE_PARTIAL_FILE, EIO, true},
	{CURLE_GOT_NOTHING, EIO, true},
	{CURLE_SEND_ERROR, EIO, true},
	{CURLE_RECV_ERROR, EIO, true},
	{CURLE_HTTP2, EIO, true},
	{CURLE_HTTP2_STREAM, EIO, true},
};

static char *netrc_path(const struct sets_call *call)
{
	return sets_asker_file(call, "NETRC", ".netrc");
}

void sets_transfer_identify(const struct sets_call *call, struct sets_buf *identity)
{
	char *netrc = netrc_path(call);

	sets_identify_variables(call, variables, identity);
	sets_identify_file(netrc, identity);
	free(netrc);
}

static const char *either(const struct sets_call *call, const char *name, const char *other)
{
	const char *value = sets_call_getenv(call, name);

	return value || !other ? value : sets_call_getenv(call, other);
}

/* An empty string stops libcurl looking in the daemon's own environment. */
static void set_proxy(CURL *handle, const struct sets_call *call, const char *url)
{
	const char *proxy = !strncmp(url, "https:", 6) ? either(call, "https_proxy", "HTTPS_PROXY")
			    : !strncmp(url, "ftp", 3)  ? either(call, "ftp_proxy", "FTP_PROXY")
						       : either(call, "http_proxy", NULL);
	const char *direct = either(call, "no_proxy", "NO_PROXY");

	proxy = proxy ? proxy : either(call, "all_proxy", "ALL_PROXY");
	curl_easy_setopt(handle, CURLOPT_PROXY, proxy ? proxy : "");
	curl_easy_setopt(handle, CURLOPT_NOPROXY, direct ? direct : "");
	curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
}

static void set_authorities(CURL *handle, const struct sets_call *call)
{
	char *file = sets_asker_file(call, "SSL_CERT_FILE", NULL);
	char *dir = sets_asker_file(call, "SSL_CERT_DIR", NULL);

	file = file ? file : sets_asker_file(call, "CURL_CA_BUNDLE", NULL);
	if (file) {
		curl_easy_setopt(handle, CURLOPT_CAINFO, file);
		curl_easy_setopt(handle, CURLOPT_PROXY_CAINFO, file);
	}
	/*
	 * Given a directory too, libcurl parses the file again for every connection. A directory
	 * that holds the file is the system's, and has the same certificates.
	 */
	bool redundant = file && dir && !strncmp(file, dir, strlen(dir)) &&
			 strrchr(file, '/') == file + strlen(dir);
	curl_easy_setopt(handle, CURLOPT_CAPATH, redundant ? NULL : dir);
	free(file);
	free(dir);
}

static void prepare_libcurl(void)
{
	curl_global_init(CURL_GLOBAL_DEFAULT);
}

CURL *sets_curl_new(const struct sets_call *call, const char *url)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, prepare_libcurl);
	CURL *handle = curl_easy_init();
	if (!handle)
		return NULL;
	char *netrc = netrc_path(call);
	curl_easy_setopt(handle, CURLOPT_URL, url);
	curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(handle, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
	curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, BUFFER_SIZE);
	curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(handle, CURLOPT_NETRC,
			 (long)(netrc ? CURL_NETRC_OPTIONAL : CURL_NETRC_IGNORED));
	curl_easy_setopt(handle, CURLOPT_NETRC_FILE, netrc);
	free(netrc);
	set_proxy(handle, call, url);
	set_authorities(handle, call);
	return handle;
}

bool sets_curl_set_user(CURL *handle, const char *user)
{
	char *name = strdup(user), *password = name ? strchr(name, ':') : NULL;

	if (password)
		*password++ = '\0';
	for (int i = 0; i < 2; i++) {
		char *part = i ? password : name;

		if (part && sets_unescape((struct sets_span){part, strlen(part)}, part,
					  strlen(part) + 1) >= 0)
			curl_easy_setopt(handle, i ? CURLOPT_PASSWORD : CURLOPT_USERNAME, part);
	}
	if (password)
		curl_easy_setopt(handle, CURLOPT_NETRC, (long)CURL_NETRC_IGNORED);
	bool done = name;
	free(name);
	return done;
}

int sets_curl_fail(struct sets_call *call, CURLcode result, const char *error_text, long os_error)
{
	const char *text = *error_text ? error_text : curl_easy_strerror(result);
	size_t row = 0;

	while (row < SETS_COUNT(failures) && failures[row].code != result)
		row++;
	if (result == CURLE_COULDNT_RESOLVE_PROXY || result == CURLE_UNSUPPORTED_PROTOCOL)
		text = curl_easy_strerror(result); /* the longer text may quote a password */
	if (row == SETS_COUNT(failures))
		return sets_fail(call, EIO, "%s", text);
	if (failures[row].transient)
		return sets_fail_for_now(call, failures[row].error, text);
	if (result == CURLE_COULDNT_CONNECT && os_error) {
		const char *took = strstr(text, " after ");

		return sets_fail(call, failures[row].error, "%.*s: %s",
				 (int)(took ? (size_t)(took - text) : strlen(text)), text,
				 strerror((int)os_error));
	}
	return sets_fail(call, failures[row].error, "%s%s", text,
			 result == CURLE_PEER_FAILED_VERIFICATION
				 ? " (SSL_CERT_FILE can name an authority to trust)"
				 : "");
}
