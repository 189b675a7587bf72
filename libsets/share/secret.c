#include "config.h"

#include "share/secret.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#define LABEL_MAX 32

int sets_mac_derive(const struct sets_mac *key, const char *label, const void *bytes, size_t length,
		    struct sets_mac *mac)
{
	unsigned char message[LABEL_MAX + SHA256_DIGEST_LENGTH];
	size_t start = strlen(label) + 1;

	memcpy(message, label, start);
	return SHA256(bytes, length, message + start) &&
			       HMAC(EVP_sha256(), key->bytes, sizeof(key->bytes), message,
				    start + SHA256_DIGEST_LENGTH, mac->bytes, NULL)
		       ? 0
		       : -1;
}

int sets_mac_name(const struct sets_mac *key, char name[SETS_SHARE_NAME + 1])
{
	struct sets_mac mac;

	if (sets_mac_derive(key, "name", "", 0, &mac))
		return -1;
	for (size_t i = 0; i < SETS_SHARE_NAME / 2; i++)
		snprintf(name + 2 * i, 3, "%02x", mac.bytes[i]);
	return 0;
}

int sets_mac_block(const struct sets_mac *key, uint32_t index, const void *bytes, size_t length,
		   struct sets_mac *mac)
{
	char label[LABEL_MAX];

	snprintf(label, sizeof(label), "block %" PRIu32, index);
	return sets_mac_derive(key, label, bytes, length, mac);
}

bool sets_mac_equal(const struct sets_mac *one, const struct sets_mac *other)
{
	return !CRYPTO_memcmp(one->bytes, other->bytes, sizeof(one->bytes));
}

int sets_secret_init(struct sets_secret *secret, const char *text)
{
	struct sets_mac root = {0};

	return sets_mac_derive(&root, "sets-share/1", text, strlen(text), &root) ||
			       sets_mac_derive(&root, "tls", "", 0, &secret->tls) ||
			       sets_mac_derive(&root, "files", "", 0, &secret->files) ||
			       sets_mac_name(&root, secret->name)
		       ? -1
		       : 0;
}
