/*
 * Where a copy's pages go when memory is short and they cannot be committed yet: an unnamed file,
 * at their own offsets. Those of a secret store are encrypted under a key that dies with it.
 */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/io.h"
#include "base/settings.h"

#include <endian.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK (256 * SETS_PAGE)

struct sets_spill {
	int fd;
	bool secret;
	unsigned char key[64];
};

void sets_spill_free(struct sets_spill *spill)
{
	if (!spill)
		return;
	close(spill->fd);
	OPENSSL_cleanse(spill, sizeof(*spill));
	free(spill);
}

static struct sets_spill *spill_new(struct sets_call *call, bool secret)
{
	char dir[PATH_MAX];

	if (sets_private_dir(call, SETS_DIR_STATE, dir))
		return NULL;
	struct sets_spill *spill = malloc(sizeof(*spill));
	char *path = sets_format("%s/spill.XXXXXX", dir);
	int fd = spill && path ? mkostemp(path, O_CLOEXEC) : -1;
	if (fd < 0) {
		sets_fail(call, errno, "cannot make a file in %s: %s", dir, strerror(errno));
		free(spill);
		free(path);
		return NULL;
	}
	unlink(path);
	free(path);
	*spill = (struct sets_spill){.fd = fd, .secret = secret};
	if (!secret || RAND_priv_bytes(spill->key, sizeof(spill->key)) == 1)
		return spill;
	sets_spill_free(spill);
	sets_fail(call, EIO, "cannot make a key");
	return NULL;
}

/* Encrypt or decrypt whole pages in place. XTS, since a page may be spilt more than once. */
static int transform(const struct sets_spill *spill, struct sets_call *call, unsigned char *bytes,
		     int64_t length, int64_t offset, bool encrypt)
{
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	bool good = cipher &&
		    EVP_CipherInit_ex(cipher, EVP_aes_256_xts(), NULL, spill->key, NULL, encrypt);

	for (int64_t at = 0; good && at < length; at += SETS_PAGE) {
		uint64_t tweak[2] = {htole64(offset + at)};
		int done;
		good = EVP_CipherInit_ex(cipher, NULL, NULL, NULL, (unsigned char *)tweak, -1) &&
		       EVP_CipherUpdate(cipher, bytes + at, &done, bytes + at, SETS_PAGE);
	}
	EVP_CIPHER_CTX_free(cipher);
	return good ? 0 : sets_fail(call, EIO, "the cipher failed");
}

static int get(const struct sets_spill *spill, struct sets_call *call, void *bytes, int64_t length,
	       int64_t offset)
{
	ssize_t got = sets_pread_all(spill->fd, bytes, length, offset);

	return got == length ? 0 : sets_fail_errno(call, got < 0 ? errno : EIO);
}

int sets_spill_read(struct sets_spill *spill, struct sets_call *call, void *bytes, size_t length,
		    int64_t offset)
{
	if (!spill->secret)
		return get(spill, call, bytes, length, offset);
	int64_t from = sets_page_floor(offset);
	int64_t span = sets_page_floor(offset + length + SETS_PAGE - 1) - from;
	unsigned char *pages = malloc(span);
	if (!pages)
		return sets_fail_errno(call, ENOMEM);
	bool failed = get(spill, call, pages, span, from) ||
		      transform(spill, call, pages, span, from, false);
	if (!failed)
		memcpy(bytes, pages + (offset - from), length);
	free(pages);
	return -failed;
}

static int put(struct sets_copy *copy, struct sets_call *call, unsigned char *bytes, int64_t from,
	       int64_t to)
{
	if (sets_copy_read(copy, call, bytes, to - from, from) ||
	    (copy->spill->secret && transform(copy->spill, call, bytes, to - from, from, true)))
		return -1;
	if (sets_pwrite_all(copy->spill->fd, bytes, to - from, from))
		return sets_fail(call, errno, "cannot set its content aside: %s", strerror(errno));
	return sets_copy_evict(copy, call, from, to, true);
}

int sets_copy_spill(struct sets_copy *copy, struct sets_call *call)
{
	int64_t size = sets_page_floor(sets_copy_size(copy));

	if (!copy->spill && !(copy->spill = spill_new(call, sets_copy_place(copy)->store->secret)))
		return -1;
	unsigned char *bytes = malloc(CHUNK);
	int result = bytes ? 0 : sets_fail_errno(call, ENOMEM);
	for (int64_t at = 0, end; at < size && !result; at = end) {
		end = size;
		if (!sets_extents_has(&copy->absent, at, &end)) {
			end = sets_least(end, at + CHUNK);
			result = put(copy, call, bytes, at, end);
		}
	}
	free(bytes);
	return result;
}
