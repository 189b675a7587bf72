#include "config.h"

#include "group/format.h"

#include "name/name.h"

#include <ctype.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#define INFIX ".sets1."
#define COPY_SUFFIX ".data"
#define STEM_MAX 120
#define CONFLICT ".conflict-"
#define CONFLICT_DIGITS 8
#define HEX "%016" PRIx64
#define ID "%" PRIu64 "-" HEX
#define CHECK_LENGTH (sizeof("check \n") - 1 + 16)
#define BLOCK_MAX (16 << 20)
#define MARKER_START "libsets group, format "

const char *sets_last_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

char *sets_dir_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return strndup(path, slash ? (size_t)(slash - path) : 0);
}

uint64_t sets_checksum(const void *bytes, size_t length)
{
	return XXH3_64bits(bytes, length);
}

uint64_t sets_digest_of_sums(const struct sets_buf *sums)
{
	const uint64_t *each = (const uint64_t *)sums->data;
	uint64_t digest = sums->length ? each[0] : 0;

	for (size_t i = 1; i < sums->length / sizeof(*each); i++)
		digest = sets_checksum((uint64_t[]){htobe64(digest), htobe64(each[i])}, 16);
	return digest;
}

/* Names */

/* Some servers list no name that starts with a dot. */
void sets_stem_of(const char *name, char stem[SETS_OBJECT_TEXT])
{
	if (strlen(name) > STEM_MAX) {
		XXH128_hash_t hash = XXH3_128bits(name, strlen(name));

		snprintf(stem, SETS_OBJECT_TEXT, "_" HEX HEX, hash.high64, hash.low64);
	} else {
		snprintf(stem, SETS_OBJECT_TEXT, "%s%s", strchr("._", *name) ? "_" : "", name);
	}
}

const char *sets_stem_name(const char *stem)
{
	return *stem != '_' ? stem : isxdigit((unsigned char)stem[1]) ? NULL : stem + 1;
}

static const struct {
	char letter;
	uint32_t type;
} kinds[] = {{'f', S_IFREG}, {'d', S_IFDIR}, {'l', S_IFLNK}, {'x', 0}};

static void print_label(const struct sets_label *label, char text[SETS_OBJECT_TEXT])
{
	size_t kind = 0;

	while (kinds[kind].type && kinds[kind].type != (label->mode & S_IFMT))
		kind++;
	int length =
		sprintf(text, ID ".%" PRIu64 ".%c%o.%" PRId64 ".%" PRIx64, label->id.generation,
			label->id.run, label->revision, kinds[kind].letter, label->mode & ALLPERMS,
			label->size, (uint64_t)label->mtime);
	if (S_ISREG(label->mode))
		sprintf(text + length, "." HEX "." HEX, label->data, label->digest);
}

/* A number, and the character after it. */
static uint64_t take(const char **at, int base)
{
	char *end;
	uint64_t number = strtoull(*at, &end, base);

	*at = end + (*end != '\0');
	return number;
}

static struct sets_id take_id(const char **at)
{
	uint64_t generation = take(at, 10);

	return (struct sets_id){generation, take(at, 16)};
}

/* Only what we would print is ours, so that the name can be made again from the label. */
static enum sets_group_object parse_tail(const char *tail, struct sets_label *label)
{
	char again[SETS_OBJECT_TEXT];
	const char *at = tail;

	*label = (struct sets_label){.data = take(&at, 16)};
	snprintf(again, sizeof(again), HEX COPY_SUFFIX, label->data);
	if (!strcmp(again, tail))
		return SETS_STORED_COPY;
	at = tail;
	*label = (struct sets_label){.id = take_id(&at)};
	label->revision = take(&at, 10);
	for (size_t i = 0; i < SETS_COUNT(kinds); i++)
		label->mode |= kinds[i].letter == *at ? kinds[i].type : 0;
	at += *at != '\0';
	uint32_t permissions = (uint32_t)take(&at, 8) & ALLPERMS;
	label->mode |= label->mode ? permissions : 0;
	label->size = (int64_t)take(&at, 10);
	label->mtime = (int64_t)take(&at, 16);
	label->data = take(&at, 16);
	label->digest = take(&at, 16);
	print_label(label, again);
	return !strcmp(again, tail) && label->id.generation && label->id.generation < INT64_MAX &&
			       label->size >= 0
		       ? SETS_STORED_HEAD
		       : SETS_STORED_PLAIN;
}

static bool is_stem(const char *stem)
{
	const char *name = sets_stem_name(stem);
	char again[SETS_OBJECT_TEXT];

	if (!name)
		return strlen(stem) == 33;
	sets_stem_of(name, again);
	return *name && !strcmp(again, stem);
}

enum sets_group_object sets_object_parse(const char *object, char stem[SETS_OBJECT_TEXT],
					 struct sets_label *label)
{
	const char *infix = NULL;

	for (const char *at = object; (at = strstr(at, INFIX)); at++)
		infix = at;
	if (infix && infix - object <= STEM_MAX + 1) {
		enum sets_group_object kind = parse_tail(infix + strlen(INFIX), label);

		*(char *)mempcpy(stem, object, (size_t)(infix - object)) = '\0';
		if (kind != SETS_STORED_PLAIN && is_stem(stem))
			return kind;
	}
	sets_stem_of(object, stem);
	return SETS_STORED_PLAIN;
}

static char *object_path(const char *path, const char *tail)
{
	const char *name = sets_last_name(path);
	char stem[SETS_OBJECT_TEXT];

	sets_stem_of(name, stem);
	return sets_format("%.*s%s" INFIX "%s", (int)(name - path), path, stem, tail);
}

char *sets_head_path(const char *path, const struct sets_label *label)
{
	char tail[SETS_OBJECT_TEXT];

	print_label(label, tail);
	return object_path(path, tail);
}

char *sets_head_path_in(const char *dir, const char *stem, const struct sets_label *label)
{
	char tail[SETS_OBJECT_TEXT];

	print_label(label, tail);
	return sets_format("%s%s%s" INFIX "%s", dir, *dir ? "/" : "", stem, tail);
}

char *sets_copy_path(const char *path, uint64_t data)
{
	char tail[SETS_OBJECT_TEXT];

	snprintf(tail, sizeof(tail), HEX COPY_SUFFIX, data);
	return object_path(path, tail);
}

/* The suffixes stay at the end, where programs and .Compress look for them. */
char *sets_conflict_path(const char *path, struct sets_id id)
{
	const size_t room = NAME_MAX - strlen(CONFLICT) - CONFLICT_DIGITS;
	const char *name = sets_last_name(path), *suffixes = strchrnul(name + 1, '.');
	uint64_t numbers[] = {htobe64(id.generation), htobe64(id.run)};

	if (strlen(suffixes) >= room)
		suffixes += strlen(suffixes);
	size_t kept = MIN((size_t)(suffixes - name), room - strlen(suffixes));
	while (kept > 1 && (name[kept] & 0xc0) == 0x80)
		kept--;
	return sets_format("%.*s" CONFLICT "%08" PRIx32 "%s", (int)(name + kept - path), path,
			   (uint32_t)sets_checksum(numbers, sizeof(numbers)), suffixes);
}

bool sets_is_conflict(const char *name)
{
	const char *at = strstr(name, CONFLICT);

	return at && strspn(at + strlen(CONFLICT), "0123456789abcdef") == CONFLICT_DIGITS;
}

/* Heads */

static void print_text(struct sets_buf *text, const char *key, const struct sets_buf *value)
{
	size_t size = 3 * value->length + 1;

	text->failed |= value->failed;
	if (!value->length)
		return;
	sets_buf_printf(text, "%s ", key);
	char *room = sets_buf_room(text, size);
	if (room)
		text->length += (size_t)sets_escape((struct sets_span){value->data, value->length},
						    "/", room, size);
	sets_buf_puts(text, "\n");
}

void sets_head_print(const struct sets_group_head *head, struct sets_id id, struct sets_buf *text)
{
	const struct sets_id *after = (const struct sets_id *)head->after.data;
	const uint64_t *sums = (const uint64_t *)head->sums.data;
	const struct sets_policy *policy = &head->policy;

	sets_buf_printf(text, "version " ID "\nwritten %" PRId64 "\n", id.generation, id.run,
			head->written);
	print_text(text, "name", &head->name);
	print_text(text, "target", &head->target);
	for (size_t i = 0; i < head->after.length / sizeof(*after); i++)
		sets_buf_printf(text, "after " ID "\n", after[i].generation, after[i].run);
	if (policy->copies)
		sets_buf_printf(text, "copies %u\n", policy->copies);
	if (policy->sites)
		sets_buf_printf(text, "sites %u\n", policy->sites);
	if (*policy->site)
		sets_buf_printf(text, "site %s\n", policy->site);
	if (policy->together)
		sets_buf_printf(text, "together " HEX "\n", policy->together);
	if (head->sums.length)
		sets_buf_printf(text, "block %" PRId64 "\n", head->block);
	for (size_t i = 0; i < head->sums.length / sizeof(*sums); i++)
		sets_buf_printf(text, "sum " HEX "\n", sums[i]);
	text->failed |= head->after.failed || head->sums.failed;
	if (!text->failed)
		sets_buf_printf(text, "check " HEX "\n", sets_checksum(text->data, text->length));
}

static void parse_text(struct sets_span value, struct sets_buf *out)
{
	char *room = sets_buf_room(out, value.length + 1);
	ssize_t length = room ? sets_unescape(value, room, value.length + 1) : -1;

	out->failed |= length < 0;
	out->length += length < 0 ? 0 : (size_t)length;
}

/* A key that is not known is from a later release, which added nothing that we must heed. */
static void parse_line(struct sets_span key, struct sets_span value, struct sets_group_head *head,
		       struct sets_id *id)
{
	const char *at = value.at;

	if (sets_span_is(key, "sum"))
		sets_buf_add(&head->sums, &(uint64_t){take(&at, 16)}, sizeof(uint64_t));
	else if (sets_span_is(key, "after"))
		sets_buf_add(&head->after, (struct sets_id[]){take_id(&at)}, sizeof(*id));
	else if (sets_span_is(key, "version"))
		*id = take_id(&at);
	else if (sets_span_is(key, "written"))
		head->written = (int64_t)take(&at, 10);
	else if (sets_span_is(key, "name"))
		parse_text(value, &head->name);
	else if (sets_span_is(key, "target"))
		parse_text(value, &head->target);
	else if (sets_span_is(key, "copies"))
		head->policy.copies = (unsigned)take(&at, 10);
	else if (sets_span_is(key, "sites"))
		head->policy.sites = (unsigned)take(&at, 10);
	else if (sets_span_is(key, "site"))
		snprintf(head->policy.site, SETS_SITE_MAX, "%.*s", (int)value.length, at);
	else if (sets_span_is(key, "together"))
		head->policy.together = take(&at, 16);
	else if (sets_span_is(key, "block"))
		head->block = (int64_t)take(&at, 10);
}

bool sets_head_parse(const struct sets_buf *text, const struct sets_label *label,
		     struct sets_group_head *head)
{
	char check[CHECK_LENGTH + 1];
	struct sets_id id = {0};

	*head = (struct sets_group_head){0};
	if (text->failed || text->length < CHECK_LENGTH)
		return false;
	const char *end = text->data + text->length - CHECK_LENGTH;
	snprintf(check, sizeof(check), "check " HEX "\n",
		 sets_checksum(text->data, text->length - CHECK_LENGTH));
	if (memcmp(check, end, CHECK_LENGTH))
		return false;
	for (const char *at = text->data, *next; at < end; at = next + 1) {
		next = rawmemchr(at, '\n');

		const char *space = memchr(at, ' ', (size_t)(next - at));
		if (space)
			parse_line((struct sets_span){at, (size_t)(space - at)},
				   (struct sets_span){space + 1, (size_t)(next - space - 1)}, head,
				   &id);
	}
	if (head->after.failed || head->sums.failed || head->name.failed || head->target.failed ||
	    id.generation != label->id.generation || id.run != label->id.run)
		return false;
	if (!S_ISREG(label->mode) || !label->size)
		return true;
	return head->block >= SETS_SUM_BLOCK && head->block <= BLOCK_MAX &&
	       head->sums.length / sizeof(uint64_t) ==
		       (size_t)((label->size - 1) / head->block + 1) &&
	       sets_digest_of_sums(&head->sums) == label->digest;
}

void sets_head_free(struct sets_group_head *head)
{
	sets_buf_free(&head->after);
	sets_buf_free(&head->sums);
	sets_buf_free(&head->name);
	sets_buf_free(&head->target);
}

static struct sets_id *find_run(const struct sets_group_head *head, uint64_t run)
{
	struct sets_id *after = (struct sets_id *)head->after.data;

	for (size_t i = 0; i < head->after.length / sizeof(*after); i++)
		if (after[i].run == run)
			return &after[i];
	return NULL;
}

bool sets_head_replaces(const struct sets_group_head *head, struct sets_id id)
{
	const struct sets_id *newest = find_run(head, id.run);

	return newest && newest->generation >= id.generation;
}

void sets_head_add_ancestor(struct sets_group_head *head, struct sets_id id)
{
	struct sets_id *newest = find_run(head, id.run);

	if (newest)
		newest->generation = MAX(newest->generation, id.generation);
	else
		sets_buf_add(&head->after, &id, sizeof(id));
}

/* The marker */

void sets_marker_print(unsigned stores, struct sets_buf *text)
{
	sets_buf_printf(text,
			MARKER_START
			"1\nstores %u\n\n"
			"This directory is one store of a group: see sets-groups(7).\n"
			"A file named NAME" INFIX "*" COPY_SUFFIX
			" is a copy of NAME, byte for byte.\n"
			"Keep this file. Without it, the store is taken to have been emptied.\n",
			stores);
}

int sets_marker_parse(const char *text)
{
	const char *line = strstr(text, "\nstores ");

	if (strncmp(text, MARKER_START, strlen(MARKER_START)))
		return 0;
	if (strtoull(text + strlen(MARKER_START), NULL, 10) > 1)
		return -1;
	uint64_t stores = line ? strtoull(line + strlen("\nstores "), NULL, 10) : 0;
	return stores <= SETS_GROUP_STORES_MAX ? (int)stores : 0;
}
