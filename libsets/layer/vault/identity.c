/* What a secret can do. */
#include "config.h"

#include "layer/vault/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/*
 * The limit does not bind a dump that is piped to a program, and the filter leaves all memory out
 * of that one. PR_SET_DUMPABLE would do both, but it also hands /proc/self to root.
 */
static void forbid_core_dumps(void)
{
	int fd = open("/proc/self/coredump_filter", O_WRONLY | O_CLOEXEC);

	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	if (fd >= 0) {
		(void)!write(fd, "0", 1);
		close(fd);
	}
}

static int sign(EVP_PKEY *key, struct sets_call *call, const uint8_t digest[SETS_KEY],
		uint8_t signature[SETS_SIGNATURE])
{
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	size_t length = SETS_SIGNATURE;
	bool done = context && EVP_DigestSignInit(context, NULL, NULL, NULL, key) == 1 &&
		    EVP_DigestSign(context, signature, &length, digest, SETS_KEY) == 1;

	EVP_MD_CTX_free(context);
	return done ? 0 : sets_fail_crypto(call);
}

static int agree(EVP_PKEY *key, struct sets_call *call, const uint8_t other[SETS_KEY],
		 uint8_t shared[SETS_KEY])
{
	EVP_PKEY *peer = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, other, SETS_KEY);
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(key, NULL);
	size_t length = SETS_KEY;
	bool done = peer && context && EVP_PKEY_derive_init(context) == 1 &&
		    EVP_PKEY_derive_set_peer(context, peer) == 1 &&
		    EVP_PKEY_derive(context, shared, &length) == 1;

	EVP_PKEY_CTX_free(context);
	EVP_PKEY_free(peer);
	return done ? 0 : sets_fail(call, EINVAL, "not a usable X25519 key");
}

static int use_here(const struct sets_identity *self, struct sets_call *call, enum sets_use use,
		    const uint8_t in[SETS_KEY], uint8_t out[SETS_SIGNATURE])
{
	return use == SETS_USE_SIGN ? sign(self->sign, call, in, out)
				    : agree(self->box, call, in, out);
}

int sets_identity_from(struct sets_identity *identity, struct sets_call *call,
		       const uint8_t secret[SETS_SECRET])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	size_t length = SETS_KEY;

	pthread_once(&once, forbid_core_dumps);
	*identity = (struct sets_identity){
		.use = use_here,
		.sign = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, secret, SETS_KEY),
		.box = EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, secret + SETS_KEY,
						    SETS_KEY)};
	if (identity->sign && identity->box &&
	    EVP_PKEY_get_raw_public_key(identity->sign, identity->who.keys.sign, &length) &&
	    EVP_PKEY_get_raw_public_key(identity->box, identity->who.keys.box, &length))
		return 0;
	sets_identity_free(identity);
	return sets_fail_crypto(call);
}

int sets_identity_ephemeral(struct sets_identity *identity, struct sets_call *call)
{
	uint8_t secret[SETS_SECRET];

	*identity = (struct sets_identity){0};
	int result = sets_random(secret, sizeof(secret))
			     ? sets_identity_from(identity, call, secret)
			     : sets_fail_crypto(call);
	explicit_bzero(secret, sizeof(secret));
	return result;
}

struct sets_identity sets_identity_copy(const struct sets_identity *identity)
{
	if (identity->sign) {
		EVP_PKEY_up_ref(identity->sign);
		EVP_PKEY_up_ref(identity->box);
	}
	return *identity;
}

void sets_identity_free(struct sets_identity *identity)
{
	EVP_PKEY_free(identity->sign);
	EVP_PKEY_free(identity->box);
	*identity = (struct sets_identity){0};
}

static int wrapping_key(const struct sets_identity *self, struct sets_call *call,
			const uint8_t other[SETS_KEY], bool sending, uint8_t key[SETS_KEY])
{
	uint8_t shared[SETS_SIGNATURE], both[2][SETS_KEY];

	memcpy(both[!sending], self->who.keys.box, SETS_KEY);
	memcpy(both[sending], other, SETS_KEY);
	int result = self->use(self, call, SETS_USE_AGREE, other, shared);
	if (!result && !sets_derive(shared, "wrap", both, sizeof(both), key))
		result = sets_fail_crypto(call);
	explicit_bzero(shared, sizeof(shared));
	return result;
}

int sets_wrap(const struct sets_identity *sender, struct sets_call *call,
	      const struct sets_halves *recipient, const uint8_t key[SETS_KEY],
	      uint8_t wrapped[SETS_WRAPPED])
{
	uint8_t wrapping[SETS_KEY];
	int result = wrapping_key(sender, call, recipient->box, true, wrapping);

	if (!result && !sets_encrypt(wrapping, 0, key, SETS_KEY, wrapped))
		result = sets_fail_crypto(call);
	explicit_bzero(wrapping, sizeof(wrapping));
	return result;
}

int sets_unwrap(const struct sets_identity *recipient, struct sets_call *call,
		const uint8_t sender[SETS_KEY], const uint8_t wrapped[SETS_WRAPPED],
		uint8_t key[SETS_KEY])
{
	uint8_t wrapping[SETS_KEY];
	int result = wrapping_key(recipient, call, sender, false, wrapping);

	if (!result && !sets_decrypt(wrapping, 0, wrapped, SETS_KEY, key))
		result = sets_fail(call, EIO, "the key that was wrapped for %s does not open",
				   recipient->who.name);
	explicit_bzero(wrapping, sizeof(wrapping));
	return result;
}
