/*
 * The primitives of docs/vault-format.md, all OpenSSL's, and the encodings that it uses. Those that
 * return bool give false for a forgery and for a lack of memory alike.
 */
#ifndef SETS_LAYER_VAULT_CRYPTO_H
#define SETS_LAYER_VAULT_CRYPTO_H

#include "base/buf.h"
#include "base/call.h"

#define SETS_KEY 32 /* a key of any kind, or a hash */
#define SETS_ID 16
#define SETS_ID_TEXT (2 * SETS_ID + 1)
#define SETS_TAG 16
#define SETS_SIGNATURE 64
#define SETS_WRAPPED (SETS_KEY + SETS_TAG)

bool sets_random(void *bytes, size_t length);

/* SHA-256 of a prefix, which may be empty, and some bytes. */
bool sets_digest_of(const void *prefix, size_t prefix_length, const void *bytes, size_t length,
		    uint8_t hash[SETS_KEY]);
bool sets_digest_is(const void *bytes, size_t length, const uint8_t hash[SETS_KEY]);

/* HMAC-SHA-256 of a label, its NUL and some bytes. */
bool sets_derive(const uint8_t key[SETS_KEY], const char *label, const void *bytes, size_t length,
		 uint8_t out[SETS_KEY]);

/* AES-256-GCM. length is the plaintext's; the ciphertext has a tag after it. in may be out. */
bool sets_encrypt(const uint8_t key[SETS_KEY], uint32_t counter, const void *in, size_t length,
		  void *out);
bool sets_decrypt(const uint8_t key[SETS_KEY], uint32_t counter, const void *in, size_t length,
		  void *out);

/* Ed25519. */
bool sets_signature_holds(const uint8_t signer[SETS_KEY], const uint8_t digest[SETS_KEY],
			  const uint8_t signature[SETS_SIGNATURE]);

/* Record that one of the above failed where no forgery was possible, and return -1. */
int sets_fail_crypto(struct sets_call *call);

bool sets_is_zero(const void *bytes, size_t length);

/* An id in lower-case hexadecimal. The first returns text. */
const char *sets_id_text(const uint8_t id[SETS_ID], char text[SETS_ID_TEXT]);
/* What follows the id, or NULL if text does not start with one. */
const char *sets_id_parse(const char *text, uint8_t id[SETS_ID]);

/* Numbers are big-endian, of `size` bytes. */
void sets_put_number(struct sets_buf *buf, uint64_t number, size_t size);

/* Wipe a buffer and free it. */
void sets_buf_wipe(struct sets_buf *buf);

/* Bytes being parsed. Taking more than is left sets `bad` and gives zeros: check once, at the end.
 */
struct sets_parser {
	const uint8_t *at;
	size_t left;
	bool bad;
};

/* The next bytes, in place; NULL if they are not there. */
const uint8_t *sets_take(struct sets_parser *parser, size_t length);
void sets_take_into(struct sets_parser *parser, void *out, size_t length);
uint64_t sets_take_number(struct sets_parser *parser, size_t size);

/* Take a magic number, whose last byte is the format's version, or fail with EIO. */
int sets_take_magic(struct sets_parser *parser, struct sets_call *call, const char magic[4]);

#endif
