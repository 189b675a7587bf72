/* The text forms of an identity: the public line, and the file that holds the secret. */
#include "config.h"

#include "layer/vault/identity.h"

#include "base/io.h"
#include "store/local.h"
#include "wire/places.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PUBLIC_WORD "sets-key-1"
#define SECRET_WORD "sets-secret-1"
#define SUFFIX ".key"
#define BLANKS " \t\r\n"
#define TEXT_MAX 4096
#define COST 17 /* 128 MiB and about a third of a second */
#define COST_MAX 22

/* Both are a multiple of three bytes long, so their base 64 has no padding. */
struct public_bytes {
	struct sets_halves keys;
	uint8_t check[5];
};

struct secret_bytes {
	uint8_t salt[SETS_ID];
	uint8_t sealed[SETS_SECRET + SETS_TAG];
};

bool sets_key_name_is_valid(const char *name)
{
	size_t length = strlen(name);

	for (const unsigned char *at = (const unsigned char *)name; *at; at++)
		if (*at <= ' ' || *at == '/' || *at == 0x7f || (*at == 0xc2 && at[1] <= 0xa0))
			return false;
	return length && length <= SETS_KEY_NAME_MAX && *name != '.' && *name != '-';
}

static void put_base64(struct sets_buf *line, const void *bytes, size_t length)
{
	char *room = sets_buf_room(line, length / 3 * 4 + 1);

	if (room)
		line->length += (size_t)EVP_EncodeBlock((uint8_t *)room, bytes, (int)length);
	sets_buf_puts(line, "\n");
}

static bool take_base64(const char *word, void *bytes, size_t length)
{
	return word && strlen(word) == length / 3 * 4 &&
	       EVP_DecodeBlock(bytes, (const uint8_t *)word, (int)strlen(word)) == (int)length;
}

static bool checked(const struct sets_halves *keys, struct public_bytes *bytes)
{
	uint8_t hash[SETS_KEY];

	bytes->keys = *keys;
	if (!sets_digest_of("", 0, keys, sizeof(*keys), hash))
		return false;
	memcpy(bytes->check, hash, sizeof(bytes->check));
	return true;
}

void sets_public_line(const struct sets_public *who, struct sets_buf *line)
{
	struct public_bytes bytes;

	line->failed |= !checked(&who->keys, &bytes);
	sets_buf_printf(line, PUBLIC_WORD " %s ", who->name);
	put_base64(line, &bytes, sizeof(bytes));
}

/* Take the three words of a public line off the front of *text. */
static int take_public(struct sets_call *call, char **text, struct sets_public *who)
{
	const char *word = strtok_r(*text, BLANKS, text), *name = strtok_r(NULL, BLANKS, text);
	struct public_bytes found, expected;

	if (!word || strncasecmp(word, PUBLIC_WORD, strlen(PUBLIC_WORD) - 1))
		return sets_fail(call, EINVAL, "not a public key: 'sets key show' prints one");
	if (strcasecmp(word, PUBLIC_WORD))
		return sets_fail(call, EINVAL, "the key is from a later release");
	if (!take_base64(strtok_r(NULL, BLANKS, text), &found, sizeof(found)) ||
	    !checked(&found.keys, &expected) || memcmp(&found, &expected, sizeof(found)))
		return sets_fail(call, EINVAL, "the key was cut short or mistyped");
	if (!sets_key_name_is_valid(name))
		return sets_fail(call, EINVAL, "the key's name is not valid");
	*who = (struct sets_public){.keys = found.keys};
	snprintf(who->name, sizeof(who->name), "%s", name);
	return 0;
}

int sets_public_parse(struct sets_call *call, const char *text, size_t length,
		      struct sets_public *who)
{
	char copy[TEXT_MAX], *rest = copy;

	if (length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2)))
		return sets_fail(call, EINVAL, "it is in UTF-16: save it as UTF-8");
	snprintf(copy, sizeof(copy), "%.*s", (int)length, length ? text : "");
	if (!strncmp(rest, "\xef\xbb\xbf", 3))
		rest += 3;
	if (strstr(rest, SECRET_WORD))
		return sets_fail(call, EINVAL,
				 "this is a secret key: give only what 'sets key show' prints");
	if (take_public(call, &rest, who))
		return -1;
	if (strtok_r(NULL, BLANKS, &rest))
		return sets_fail(call, EINVAL, "something follows the key: give one key a file");
	return 0;
}

static int parse_key_file(struct sets_call *call, char *text, struct sets_key_file *file)
{
	struct secret_bytes bytes;

	if (take_public(call, &text, &file->who))
		return -1;
	const char *word = strtok_r(NULL, BLANKS, &text), *cost = strtok_r(NULL, BLANKS, &text);
	if (!take_base64(strtok_r(NULL, BLANKS, &text), &bytes, sizeof(bytes)) ||
	    strcmp(word, SECRET_WORD) || strtoul(cost, NULL, 10) > COST_MAX)
		return sets_fail(call, EINVAL, "its secret is missing or damaged");
	file->cost = (unsigned)strtoul(cost, NULL, 10);
	memcpy(file->salt, bytes.salt, sizeof(file->salt));
	memcpy(file->sealed, bytes.sealed, sizeof(file->sealed));
	explicit_bzero(&bytes, sizeof(bytes));
	return 0;
}

static int read_key_file(struct sets_call *call, const char *dir, const char *name,
			 struct sets_key_file *file)
{
	char *path = sets_path_join(dir, name), text[TEXT_MAX] = "";
	FILE *stream = path ? fopen(path, "re") : NULL;
	int result = !stream || sets_read_all(fileno(stream), text, sizeof(text) - 1) < 0
			     ? sets_fail_errno(call, errno)
			     : parse_key_file(call, text, file);

	if (result)
		sets_fail(call, call->error, "%s/%s: %s", dir, name, call->cause);
	explicit_bzero(text, sizeof(text));
	if (stream)
		fclose(stream);
	free(path);
	return result;
}

static int is_key_file(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return *entry->d_name != '.' && suffix && !strcmp(suffix, SUFFIX);
}

int sets_key_files(struct sets_call *call, struct sets_key_file **files, size_t *count)
{
	char dir[PATH_MAX];
	struct dirent **entries;

	*files = NULL;
	*count = 0;
	if (sets_dir_path(NULL, SETS_DIR_DATA, "keys", dir, sizeof(dir)))
		return sets_fail_errno(call, errno);
	int found = scandir(dir, &entries, is_key_file, alphasort);
	if (found < 0)
		return errno == ENOENT ? 0 : sets_fail(call, errno, "%s: %m", dir);

	*files = calloc((size_t)found + 1, sizeof(**files));
	int result = *files ? 0 : sets_fail_errno(call, ENOMEM);
	for (int i = 0; i < found; i++) {
		if (*files && !result)
			result =
				read_key_file(call, dir, entries[i]->d_name, &(*files)[(*count)++]);
		free(entries[i]);
	}
	free(entries);
	if (result) {
		sets_key_files_free(*files, *count);
		*files = NULL;
		*count = 0;
	}
	return result;
}

void sets_key_files_free(struct sets_key_file *files, size_t count)
{
	if (files)
		explicit_bzero(files, count * sizeof(*files));
	free(files);
}

/* With no passphrase the key is no secret, and the cipher serves only as a checksum. */
static int sealing_key(struct sets_call *call, const char *passphrase, unsigned cost,
		       const uint8_t salt[SETS_ID], uint8_t key[SETS_KEY])
{
	bool done = cost ? EVP_PBE_scrypt(passphrase, strlen(passphrase), salt, SETS_ID,
					  UINT64_C(1) << cost, 8, 1, UINT64_C(2048) << cost, key,
					  SETS_KEY)
			 : sets_digest_of("", 0, salt, SETS_ID, key);

	return done ? 0 : sets_fail_crypto(call);
}

int sets_key_file_secret(const struct sets_key_file *file, struct sets_call *call,
			 const char *passphrase, uint8_t secret[SETS_SECRET])
{
	uint8_t key[SETS_KEY];
	int result = sealing_key(call, passphrase ? passphrase : "", file->cost, file->salt, key);

	if (!result && !sets_decrypt(key, 0, file->sealed, SETS_SECRET, secret))
		result = sets_fail(call, EKEYREJECTED,
				   file->cost ? "wrong passphrase for the key %s"
					      : "the key %s is damaged",
				   file->who.name);
	explicit_bzero(key, sizeof(key));
	return result;
}

int sets_key_file_open(const struct sets_key_file *file, struct sets_call *call,
		       const char *passphrase, struct sets_identity *identity)
{
	uint8_t secret[SETS_SECRET];
	int result = sets_key_file_secret(file, call, passphrase, secret) ||
		     sets_identity_from(identity, call, secret);

	explicit_bzero(secret, sizeof(secret));
	if (result)
		return -1;
	if (memcmp(&identity->who.keys, &file->who.keys, sizeof(file->who.keys))) {
		sets_identity_free(identity);
		return sets_fail(call, EKEYREJECTED, "the halves of the key %s do not match",
				 file->who.name);
	}
	identity->who = file->who;
	return 0;
}

static int format_key_file(struct sets_call *call, const char *name,
			   const uint8_t secret[SETS_SECRET], const char *passphrase,
			   struct sets_buf *text)
{
	unsigned cost = passphrase ? COST : 0;
	struct sets_identity identity;
	struct secret_bytes bytes;
	uint8_t key[SETS_KEY];

	if (sets_identity_from(&identity, call, secret))
		return -1;
	snprintf(identity.who.name, sizeof(identity.who.name), "%s", name);
	sets_public_line(&identity.who, text);
	sets_identity_free(&identity);

	bool done = sets_random(bytes.salt, SETS_ID) &&
		    !sealing_key(call, passphrase, cost, bytes.salt, key) &&
		    sets_encrypt(key, 0, secret, SETS_SECRET, bytes.sealed);
	explicit_bzero(key, sizeof(key));
	sets_buf_printf(text, SECRET_WORD " %u ", cost);
	if (done)
		put_base64(text, &bytes, sizeof(bytes));
	return done && !text->failed ? 0 : sets_fail_crypto(call);
}

static int store_key_file(struct sets_call *call, const char *name, const struct sets_buf *text,
			  bool replace)
{
	char dir[PATH_MAX], real[PATH_MAX], path[PATH_MAX + SETS_KEY_NAME_MAX + sizeof(SUFFIX)];
	struct sets_stat st;

	if (sets_dir_path(NULL, SETS_DIR_DATA, "keys", dir, sizeof(dir)))
		return sets_fail_errno(call, errno);
	if (sets_make_dirs(dir, 0700) || !realpath(dir, real))
		return sets_fail(call, errno, "%s: %m", dir);
	snprintf(path, sizeof(path), "%s/%s" SUFFIX, real + 1, name);

	struct sets_change change =
		sets_change_of(sets_file_of_bytes(call, text->data, text->length));
	if (!change.content)
		return -1;
	change.exclusive = !replace;
	change.durable = true;
	change.mode = S_IFREG | 0600;
	int result = sets_store_commit(sets_store_local(), call, path, &change, &st);
	sets_file_close(change.content);
	return result;
}

int sets_key_file_write(struct sets_call *call, const char *name, const uint8_t secret[SETS_SECRET],
			const char *passphrase, bool replace)
{
	struct sets_buf text = {0};
	int result = format_key_file(call, name, secret, passphrase, &text) ||
		     store_key_file(call, name, &text, replace);

	sets_buf_wipe(&text);
	return -result;
}
