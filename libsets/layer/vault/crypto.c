#include "config.h"

#include "layer/vault/crypto.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <string.h>

/* Looking an algorithm up costs more than using it on a head, so it is done once. */
static struct algorithms {
	EVP_MD *sha256;
	EVP_CIPHER *gcm;
	EVP_MAC_CTX *hmac;
} fetched;

static void fetch(void)
{
	char digest[] = "SHA256";
	OSSL_PARAM parameters[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 6),
				   OSSL_PARAM_END};

	/* Other threads may still be at work when the process exits. */
	OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
	EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
	fetched.sha256 = EVP_MD_fetch(NULL, digest, NULL);
	fetched.gcm = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
	fetched.hmac = mac ? EVP_MAC_CTX_new(mac) : NULL;
	if (fetched.hmac)
		EVP_MAC_CTX_set_params(fetched.hmac, parameters);
	EVP_MAC_free(mac);
}

static const struct algorithms *algorithms(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fetch);
	return &fetched;
}

bool sets_random(void *bytes, size_t length)
{
	return RAND_bytes(bytes, (int)length) == 1;
}

bool sets_digest_of(const void *prefix, size_t prefix_length, const void *bytes, size_t length,
		    uint8_t hash[SETS_KEY])
{
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	bool done = context && EVP_DigestInit_ex2(context, algorithms()->sha256, NULL) &&
		    EVP_DigestUpdate(context, prefix, prefix_length) &&
		    EVP_DigestUpdate(context, bytes, length) &&
		    EVP_DigestFinal_ex(context, hash, NULL);

	EVP_MD_CTX_free(context);
	return done;
}

bool sets_digest_is(const void *bytes, size_t length, const uint8_t hash[SETS_KEY])
{
	uint8_t found[SETS_KEY];

	return sets_digest_of("", 0, bytes, length, found) && !memcmp(found, hash, SETS_KEY);
}

bool sets_derive(const uint8_t key[SETS_KEY], const char *label, const void *bytes, size_t length,
		 uint8_t out[SETS_KEY])
{
	EVP_MAC_CTX *context = algorithms()->hmac ? EVP_MAC_CTX_dup(algorithms()->hmac) : NULL;
	size_t written;
	bool done = context && EVP_MAC_init(context, key, SETS_KEY, NULL) &&
		    EVP_MAC_update(context, (const uint8_t *)label, strlen(label) + 1) &&
		    EVP_MAC_update(context, bytes, length) &&
		    EVP_MAC_final(context, out, &written, SETS_KEY);

	EVP_MAC_CTX_free(context);
	return done;
}

static bool gcm(bool encrypting, const uint8_t key[SETS_KEY], uint32_t counter, const uint8_t *in,
		size_t length, uint8_t *out)
{
	uint8_t nonce[12] = {[8] = counter >> 24, counter >> 16, counter >> 8, counter};
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	int written;
	bool done = context &&
		    EVP_CipherInit_ex2(context, algorithms()->gcm, key, nonce, encrypting, NULL) &&
		    (encrypting || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, SETS_TAG,
						       (void *)(in + length))) &&
		    EVP_CipherUpdate(context, out, &written, in, (int)length) &&
		    EVP_CipherFinal_ex(context, out + length, &written) &&
		    (!encrypting ||
		     EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, SETS_TAG, out + length));

	EVP_CIPHER_CTX_free(context);
	return done;
}

bool sets_encrypt(const uint8_t key[SETS_KEY], uint32_t counter, const void *in, size_t length,
		  void *out)
{
	return gcm(true, key, counter, in, length, out);
}

bool sets_decrypt(const uint8_t key[SETS_KEY], uint32_t counter, const void *in, size_t length,
		  void *out)
{
	return gcm(false, key, counter, in, length, out);
}

bool sets_signature_holds(const uint8_t signer[SETS_KEY], const uint8_t digest[SETS_KEY],
			  const uint8_t signature[SETS_SIGNATURE])
{
	EVP_PKEY *key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, signer, SETS_KEY);
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	bool holds = key && context && EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
		     EVP_DigestVerify(context, signature, SETS_SIGNATURE, digest, SETS_KEY) == 1;

	EVP_MD_CTX_free(context);
	EVP_PKEY_free(key);
	return holds;
}

int sets_fail_crypto(struct sets_call *call)
{
	return sets_fail(call, ENOMEM, "OpenSSL failed: it lacks memory or an algorithm");
}

bool sets_is_zero(const void *bytes, size_t length)
{
	const uint8_t *at = bytes;

	return !length || (!*at && !memcmp(at, at + 1, length - 1));
}

static const char digits[] = "0123456789abcdef";

const char *sets_id_text(const uint8_t id[SETS_ID], char text[SETS_ID_TEXT])
{
	for (size_t i = 0; i < SETS_ID; i++) {
		text[2 * i] = digits[id[i] >> 4];
		text[2 * i + 1] = digits[id[i] & 15];
	}
	text[2 * SETS_ID] = '\0';
	return text;
}

const char *sets_id_parse(const char *text, uint8_t id[SETS_ID])
{
	if (strspn(text, digits) < 2 * SETS_ID)
		return NULL;
	for (size_t i = 0; i < SETS_ID; i++, text += 2)
		id[i] = (strchr(digits, text[0]) - digits) << 4 |
			(strchr(digits, text[1]) - digits);
	return text;
}

void sets_put_number(struct sets_buf *buf, uint64_t number, size_t size)
{
	uint64_t ordered = htobe64(number);

	sets_buf_add(buf, (const char *)(&ordered + 1) - size, size);
}

void sets_buf_wipe(struct sets_buf *buf)
{
	if (buf->data)
		explicit_bzero(buf->data, buf->capacity);
	sets_buf_free(buf);
}

const uint8_t *sets_take(struct sets_parser *parser, size_t length)
{
	parser->bad |= length > parser->left;
	if (parser->bad || !parser->at)
		return NULL;
	parser->at += length;
	parser->left -= length;
	return parser->at - length;
}

void sets_take_into(struct sets_parser *parser, void *out, size_t length)
{
	const uint8_t *bytes = sets_take(parser, length);

	if (bytes)
		memcpy(out, bytes, length);
	else
		memset(out, 0, length);
}

uint64_t sets_take_number(struct sets_parser *parser, size_t size)
{
	uint64_t ordered = 0;

	sets_take_into(parser, (char *)(&ordered + 1) - size, size);
	return be64toh(ordered);
}

int sets_take_magic(struct sets_parser *parser, struct sets_call *call, const char magic[4])
{
	const uint8_t *found = sets_take(parser, 4);

	if (!found || memcmp(found, magic, 3))
		return sets_fail(call, EIO, "damaged: it does not start as such a file does");
	if (found[3] != (uint8_t)magic[3])
		return sets_fail(call, EIO, "damaged, or from a later release: format %d, not %d",
				 found[3], magic[3]);
	return 0;
}
