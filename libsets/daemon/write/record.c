/* The file of a kept write, as docs/writing.md describes it. */
#include "config.h"

#include "daemon/write/kept.h"

#include "base/io.h"
#include "layer/vault/seal.h"

#include <endian.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAGIC "setskept"
#define FORMAT 1
#define PIECE (INT64_C(64) << 10)
#define KEY_SIZE 32
#define TAG_SIZE 16
#define HEAD_MAX (256 << 20)

enum {
	PATCH = 1,
	EXCLUSIVE = 2,
	APPENDS = 4
};

/* Little-endian, as all numbers here are. */
struct start {
	char magic[8];
	uint64_t format, sealed_length, head_length;
};

struct head {
	int64_t flags, mode, mtime, size, extent_count;
};

struct coder {
	int fd;
	bool secret;
	unsigned char key[KEY_SIZE];
};

static int64_t tag_size(const struct coder *coder)
{
	return coder->secret ? TAG_SIZE : 0;
}

/* Encrypt or decrypt in place the piece with this number. Its tag follows it. */
static bool transform(const struct coder *coder, uint64_t number, unsigned char *bytes, int length,
		      bool encrypt)
{
	uint64_t nonce[2] = {htole64(number)};
	int done;

	if (!coder->secret)
		return true;
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	bool good = cipher &&
		    EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, coder->key,
				      (unsigned char *)nonce, encrypt) &&
		    EVP_CipherUpdate(cipher, bytes, &done, bytes, length) &&
		    (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE,
						    bytes + length)) &&
		    EVP_CipherFinal_ex(cipher, bytes + length, &done) &&
		    (!encrypt ||
		     EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, bytes + length));
	EVP_CIPHER_CTX_free(cipher);
	return good;
}

/* Writing */

static int put(const struct coder *coder, struct sets_call *call, uint64_t number,
	       struct sets_buf *piece)
{
	if (!sets_buf_room(piece, TAG_SIZE))
		return sets_fail_errno(call, ENOMEM);
	if (!transform(coder, number, (unsigned char *)piece->data, (int)piece->length, true))
		return sets_fail(call, EIO, "the cipher failed");
	if (sets_write_all(coder->fd, piece->data, piece->length + tag_size(coder)))
		return sets_fail_errno(call, errno);
	sets_buf_truncate(piece, 0);
	return 0;
}

static void add_number(struct sets_buf *buf, int64_t number)
{
	sets_buf_add(buf, &(uint64_t){htole64(number)}, sizeof(number));
}

static void add_head(struct sets_buf *head, const struct sets_record *record)
{
	const struct sets_change *change = &record->change;
	const char *texts[] = {record->name, record->cause, change->base ? change->base : ""};

	add_number(head, change->patch * PATCH | change->exclusive * EXCLUSIVE |
				 record->appends * APPENDS);
	add_number(head, change->mode);
	add_number(head, change->mtime);
	add_number(head, change->content->stat.size);
	add_number(head, (int64_t)change->extent_count);
	for (size_t i = 0; i < change->extent_count; i++) {
		add_number(head, change->extents[i].offset);
		add_number(head, change->extents[i].length);
	}
	for (size_t i = 0; i < SETS_COUNT(texts); i++)
		sets_buf_add(head, texts[i], strlen(texts[i]) + 1);
}

static int put_content(const struct coder *coder, struct sets_call *call,
		       const struct sets_change *change, struct sets_buf *piece)
{
	uint64_t number = 1;

	for (size_t i = 0; i < change->extent_count; i++) {
		int64_t at = change->extents[i].offset, end = at + change->extents[i].length;
		while (at < end) {
			int64_t length = sets_least(PIECE - piece->length, end - at);
			char *room = sets_buf_room(piece, length);
			if (!room)
				return sets_fail_errno(call, ENOMEM);
			if (sets_file_read_all(change->content, call, room, length, at) != length)
				return -1;
			piece->length += length;
			at += length;
			if (piece->length == PIECE && put(coder, call, number++, piece))
				return -1;
		}
	}
	return piece->length ? put(coder, call, number, piece) : 0;
}

int sets_record_write(int fd, struct sets_call *call, const struct sets_record *record, bool secret)
{
	struct coder coder = {.fd = fd, .secret = secret};
	struct sets_buf sealed = {0}, piece = {0};
	int result = 0;

	if (secret)
		result = RAND_priv_bytes(coder.key, KEY_SIZE) == 1
				 ? sets_seal(call, coder.key, KEY_SIZE, &sealed)
				 : sets_fail(call, EIO, "cannot make a key");
	add_head(&piece, record);
	struct start start = {.format = htole64(FORMAT),
			      .sealed_length = htole64(sealed.length),
			      .head_length = htole64(piece.length)};
	memcpy(start.magic, MAGIC, sizeof(start.magic));
	if (!result && (sets_write_all(fd, &start, sizeof(start)) ||
			sets_write_all(fd, sealed.data, sealed.length)))
		result = sets_fail_errno(call, errno);
	if (!result && !(result = put(&coder, call, 0, &piece)))
		result = put_content(&coder, call, &record->change, &piece);
	OPENSSL_cleanse(&coder, sizeof(coder));
	sets_buf_free(&sealed);
	sets_buf_free(&piece);
	return result;
}

/* Reading */

struct reader {
	struct sets_record record;
	struct coder coder;
	unsigned char *head;
	int64_t *positions; /* of each extent among the kept bytes; then their number */
	int64_t pieces;	    /* where the first lies in the file */
};

static int damaged(struct sets_call *call)
{
	return sets_fail(call, EIO, "the kept write is damaged");
}

static int get(const struct coder *coder, struct sets_call *call, uint64_t number,
	       unsigned char *bytes, int64_t length, int64_t offset)
{
	ssize_t got = sets_pread_all(coder->fd, bytes, length + tag_size(coder), offset);

	if (got < 0)
		return sets_fail_errno(call, errno);
	if (got < length + tag_size(coder) || !transform(coder, number, bytes, (int)length, false))
		return damaged(call);
	return 0;
}

static ssize_t record_read(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset)
{
	struct reader *self = (struct reader *)file;
	const struct sets_change *change = &self->record.change;
	size_t low = 0, high = change->extent_count;

	if (offset >= file->stat.size)
		return 0;
	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;
		*(change->extents[middle].offset > offset ? &high : &low) = middle;
	}
	int64_t within = high ? offset - change->extents[low].offset : -1;
	if (within < 0 || within >= change->extents[low].length)
		return damaged(call);
	int64_t position = self->positions[low] + within, number = position / PIECE;
	int64_t size = sets_least(PIECE, self->positions[change->extent_count] - number * PIECE);
	ssize_t got = sets_least(sets_least(length, change->extents[low].length - within),
				 size - position % PIECE);
	unsigned char *piece = malloc(PIECE + TAG_SIZE);
	if (!piece)
		return sets_fail_errno(call, ENOMEM);
	if (get(&self->coder, call, number + 1, piece, size,
		self->pieces + number * (PIECE + tag_size(&self->coder))))
		got = -1;
	else
		memcpy(bytes, piece + position % PIECE, got);
	free(piece);
	return got;
}

static void record_close(struct sets_file *file)
{
	struct reader *self = (struct reader *)file;

	close(self->coder.fd);
	OPENSSL_cleanse(&self->coder, sizeof(self->coder));
	free(self->head);
	free(self->positions);
	free(self);
}

static int get_key(struct coder *coder, struct sets_call *call, size_t length)
{
	struct sets_buf key = {0};
	char *sealed = malloc(length);
	int result = sealed ? 0 : sets_fail_errno(call, ENOMEM);

	if (!result &&
	    sets_pread_all(coder->fd, sealed, length, sizeof(struct start)) != (ssize_t)length)
		result = damaged(call);
	if (!result && !(result = sets_unseal(call, sealed, length, &key)) &&
	    key.length != KEY_SIZE)
		result = damaged(call);
	if (!result) {
		memcpy(coder->key, key.data, KEY_SIZE);
		OPENSSL_cleanse(key.data, KEY_SIZE);
	}
	coder->secret = true;
	sets_buf_free(&key);
	free(sealed);
	return result;
}

static void to_host(void *numbers, size_t size)
{
	for (uint64_t *number = numbers; size; size -= sizeof(*number), number++)
		*number = le64toh(*number);
}

static int parse_head(struct reader *self, struct sets_call *call, size_t length)
{
	struct sets_record *record = &self->record;
	struct head *head = (struct head *)self->head;
	struct sets_extent *extents = (struct sets_extent *)(head + 1);
	const char **texts[] = {&record->name, &record->cause, &record->change.base};

	to_host(head, sizeof(*head));
	size_t count = head->extent_count;
	if (count > (length - sizeof(*head)) / sizeof(*extents) || head->size < 0 ||
	    ((head->flags & APPENDS) && count != 1))
		return damaged(call);
	if (!(self->positions = calloc(count + 1, sizeof(int64_t))))
		return sets_fail_errno(call, ENOMEM);
	to_host(extents, count * sizeof(*extents));
	for (size_t i = 0; i < count; i++) {
		if (extents[i].offset < (i ? extents[i - 1].offset + extents[i - 1].length : 0) ||
		    extents[i].length <= 0 || extents[i].length > head->size - extents[i].offset)
			return damaged(call);
		self->positions[i + 1] = self->positions[i] + extents[i].length;
	}
	record->file.stat.size = head->size;
	record->appends = head->flags & APPENDS;
	record->change = (struct sets_change){.content = &record->file,
					      .patch = head->flags & PATCH,
					      .extents = extents,
					      .extent_count = count,
					      .exclusive = head->flags & EXCLUSIVE,
					      .durable = true,
					      .mode = (uint32_t)head->mode,
					      .mtime = head->mtime};
	const char *text = (char *)(extents + count), *end = (char *)self->head + length;
	for (size_t i = 0; i < SETS_COUNT(texts); i++, text++) {
		*texts[i] = text;
		if (!(text = memchr(text, '\0', end - text)))
			return damaged(call);
	}
	if (!*record->change.base)
		record->change.base = NULL;
	return 0;
}

static int parse(struct reader *self, struct sets_call *call)
{
	struct start start;

	if (sets_pread_all(self->coder.fd, &start, sizeof(start), 0) != sizeof(start) ||
	    memcmp(start.magic, MAGIC, sizeof(start.magic)))
		return damaged(call);
	to_host(&start, sizeof(start));
	if (start.format != FORMAT)
		return sets_fail(call, ENOTSUP, "it was kept by a later release, in format %ju",
				 (uintmax_t)start.format);
	if (start.sealed_length > HEAD_MAX || start.head_length > HEAD_MAX ||
	    start.head_length < sizeof(struct head))
		return damaged(call);
	if (start.sealed_length && get_key(&self->coder, call, start.sealed_length))
		return -1;
	int64_t at = sizeof(start) + start.sealed_length;
	self->pieces = at + start.head_length + tag_size(&self->coder);
	if (!(self->head = malloc(start.head_length + TAG_SIZE)))
		return sets_fail_errno(call, ENOMEM);
	if (get(&self->coder, call, 0, self->head, start.head_length, at))
		return -1;
	return parse_head(self, call, start.head_length);
}

struct sets_record *sets_record_open(int fd, struct sets_call *call)
{
	static const struct sets_file_ops ops = {.read = record_read, .close = record_close};
	struct reader *self = malloc(sizeof(*self));

	if (!self) {
		close(fd);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	*self = (struct reader){.record.file.ops = &ops, .coder.fd = fd};
	sets_stat_init(&self->record.file.stat, S_IFREG);
	if (!parse(self, call))
		return &self->record;
	record_close(&self->record.file);
	return NULL;
}
