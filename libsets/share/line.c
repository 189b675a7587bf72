#include "config.h"

#include "share/line.h"

#include "share/work.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROTOCOL "sets-share/1"
#define EXPORTER "EXPORTER-" PROTOCOL
/* Several records a system call, each way. */
#define BUFFER (80 << 10)

_Static_assert(sizeof(struct sets_line_request) == 72, "a request has no padding");

/* As ALPN lists it. */
static const unsigned char protocols[] = "\014" PROTOCOL;

struct sets_line {
	SSL *tls;
	int fd;
	const struct sets_secret *secret;
	sets_secret_fn *find;
	void *arg;
	struct sets_mac binding;
};

static SSL_CTX *context;

static unsigned give_key(const struct sets_secret *secret, unsigned char *key, unsigned size)
{
	if (!secret || size < sizeof(secret->tls))
		return 0;
	memcpy(key, &secret->tls, sizeof(secret->tls));
	return sizeof(secret->tls);
}

static unsigned offer_key(SSL *tls, const char *hint, char *name, unsigned name_size,
			  unsigned char *key, unsigned size)
{
	const struct sets_line *line = SSL_get_app_data(tls);

	(void)hint;
	snprintf(name, name_size, "%s", line->secret->name);
	return give_key(line->secret, key, size);
}

static unsigned find_key(SSL *tls, const char *name, unsigned char *key, unsigned size)
{
	struct sets_line *line = SSL_get_app_data(tls);

	line->secret = name ? line->find(name, line->arg) : NULL;
	return give_key(line->secret, key, size);
}

static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *length,
			   const unsigned char *offered, unsigned offered_length, void *arg)
{
	(void)tls;
	(void)arg;
	return SSL_select_next_proto((unsigned char **)chosen, length, protocols,
				     sizeof(protocols) - 1, offered,
				     offered_length) == OPENSSL_NPN_NEGOTIATED
		       ? SSL_TLSEXT_ERR_OK
		       : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* It has no certificate and trusts no authority, so only the key can end a handshake well. */
static void make_context(void)
{
	SSL_CTX *made = SSL_CTX_new(TLS_method());

	if (!made || !SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) ||
	    !SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") ||
	    SSL_CTX_set_alpn_protos(made, protocols, sizeof(protocols) - 1)) {
		SSL_CTX_free(made);
		return;
	}
	SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(made, 0);
	SSL_CTX_set_psk_client_callback(made, offer_key);
	SSL_CTX_set_psk_server_callback(made, find_key);
	SSL_CTX_set_alpn_select_cb(made, choose_protocol, NULL);
	SSL_CTX_set_read_ahead(made, 1);
	SSL_CTX_set_default_read_buffer_len(made, BUFFER);
	context = made;
}

/* After a step that returned `result`: wait until it is worth trying again, or fail. */
static int await(struct sets_line *line, struct sets_call *call, int result)
{
	int cause = errno, kind = SSL_get_error(line->tls, result);
	unsigned long error = ERR_peek_error();

	ERR_clear_error();
	if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
		return sets_work_poll(call, line->fd,
				      kind == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT);
	if (kind != SSL_ERROR_SSL || ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING)
		return sets_fail_errno(call,
				       kind == SSL_ERROR_SYSCALL && cause ? cause : ECONNRESET);
	const char *reason = ERR_reason_error_string(error);
	return sets_fail(call, EPROTO, "%s (%s)",
			 SSL_is_init_finished(line->tls)
				 ? "the encrypted connection failed"
				 : "it has another share_secret, or is not a peer",
			 reason ? reason : "no reason");
}

static int shake_hands(struct sets_line *line, struct sets_call *call)
{
	const unsigned char *protocol;
	unsigned length;

	for (int result; (result = SSL_do_handshake(line->tls)) <= 0;)
		if (await(line, call, result))
			return -1;
	SSL_get0_alpn_selected(line->tls, &protocol, &length);
	if (!SSL_session_reused(line->tls) || !line->secret || !length)
		return sets_fail(call, EPROTO, "it does not speak " PROTOCOL);
	if (SSL_export_keying_material(line->tls, line->binding.bytes, sizeof(line->binding),
				       EXPORTER, strlen(EXPORTER), NULL, 0, 0) <= 0)
		return sets_fail_errno(call, ENOMEM);
	return 0;
}

static struct sets_line *establish(struct sets_call *call, struct sets_line plan)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct sets_line *line = malloc(sizeof(*line));

	if (!line) {
		close(plan.fd);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*line = plan;
	pthread_once(&once, make_context);
	setsockopt(line->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	line->tls = context ? SSL_new(context) : NULL;
	if (line->tls && SSL_set_fd(line->tls, line->fd) && SSL_set_app_data(line->tls, line)) {
		(line->find ? SSL_set_accept_state : SSL_set_connect_state)(line->tls);
		SSL_set_verify(line->tls, line->find ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
		ERR_clear_error();
		if (!shake_hands(line, call))
			return line;
	} else {
		sets_fail(call, ENOMEM, "OpenSSL cannot set up TLS 1.3");
	}
	sets_line_close(line);
	return NULL;
}

struct sets_line *sets_line_dial(struct sets_call *call, int fd, const struct sets_secret *secret)
{
	return establish(call, (struct sets_line){.fd = fd, .secret = secret});
}

struct sets_line *sets_line_answer(struct sets_call *call, int fd, sets_secret_fn *find, void *arg)
{
	return establish(call, (struct sets_line){.fd = fd, .find = find, .arg = arg});
}

void sets_line_close(struct sets_line *line)
{
	if (!line)
		return;
	SSL_free(line->tls);
	close(line->fd);
	free(line);
}

const struct sets_secret *sets_line_secret(const struct sets_line *line)
{
	return line->secret;
}

int sets_line_prove(const struct sets_line *line, const struct sets_mac *key,
		    struct sets_mac *proof)
{
	return sets_mac_derive(key, "proof", &line->binding, sizeof(line->binding), proof);
}

int sets_line_send(struct sets_line *line, struct sets_call *call, const void *bytes, size_t length)
{
	ERR_clear_error();
	for (int result; (result = SSL_write(line->tls, bytes, (int)length)) <= 0;)
		if (await(line, call, result))
			return -1;
	return 0;
}

int sets_line_receive(struct sets_line *line, struct sets_call *call, void *bytes, size_t length)
{
	ERR_clear_error();
	for (size_t got = 0; got < length;) {
		int result = SSL_read(line->tls, (char *)bytes + got, (int)(length - got));

		if (result > 0)
			got += (size_t)result;
		else if (await(line, call, result))
			return -1;
	}
	return 0;
}
