/* --json: an object for each entry. */
#include "config.h"

#include "sls/sls.h"

#include "codec/library.h"

#include <jansson.h>
#include <stdio.h>
#include <time.h>

/* clang-format off */
#define FUNCTIONS(F) \
	F(json_delete) F(json_dump_callback) F(json_integer) F(json_null) F(json_object) \
	F(json_object_set_new_nocheck) F(json_sprintf) F(json_string)
/* clang-format on */
SETS_LIBRARY(lib, "libjansson.so.4", FUNCTIONS);

static void set(json_t *object, const char *key, json_t *value)
{
	if (lib.json_object_set_new_nocheck(object, key, value))
		must(NULL);
}

/* JSON has only Unicode, so other text is given twice: to read, and as its bytes. */
static void set_text(json_t *object, const char *key, const char *hex_key, const char *text)
{
	json_t *string = lib.json_string(text);
	struct sets_buf readable = {0}, hex = {0};

	if (string) {
		set(object, key, string);
		return;
	}
	sets_tool_defuse(&readable, text);
	for (; *text; text++)
		sets_buf_printf(&hex, "%02x", (unsigned char)*text);
	set(object, key, lib.json_string(readable.data));
	set(object, hex_key, lib.json_string(hex.data));
	sets_buf_free(&readable);
	sets_buf_free(&hex);
}

static const char *type_of(uint32_t mode)
{
	static const char *const types[16] = {
		[S_IFREG >> 12] = "file",     [S_IFDIR >> 12] = "directory",
		[S_IFLNK >> 12] = "link",     [S_IFIFO >> 12] = "fifo",
		[S_IFSOCK >> 12] = "socket",  [S_IFBLK >> 12] = "block",
		[S_IFCHR >> 12] = "character"};
	return types[mode >> 12 & 15] ? types[mode >> 12 & 15] : "unknown";
}

static json_t *time_of(int64_t time)
{
	char text[FIELD_MAX];
	struct tm fields;

	if (time == SETS_UNKNOWN_TIME)
		return lib.json_null();
	struct timespec parts = split_time(time);
	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&parts.tv_sec, &fields));
	return lib.json_sprintf("%s.%09ldZ", text, parts.tv_nsec);
}

static int append(const char *bytes, size_t length, void *out)
{
	sets_buf_add(out, bytes, length);
	return 0;
}

void render_json(struct text *text, const struct entry *entry)
{
	const struct sets_info *info = &entry->info;
	bool sized = entry->known && info->size != SETS_UNKNOWN_SIZE;
	struct sets_call call;

	if (sets_library_load(&lib.library, &call))
		sets_tool_die("%s", call.cause);
	json_t *object = must(lib.json_object());

	set_text(object, "name", "name_hex", entry->name);
	set(object, "type", lib.json_string(type_of(info->mode)));
	set(object, "size", sized ? lib.json_integer(info->size) : lib.json_null());
	set(object, "mtime", time_of(entry->known ? info->mtime : SETS_UNKNOWN_TIME));
	set(object, "mode",
	    entry->known ? lib.json_sprintf("%04o", info->mode & 07777) : lib.json_null());
	if (entry->target)
		set_text(object, "target", "target_hex", entry->target);
	/* Some control characters lie beyond ASCII. */
	if (lib.json_dump_callback(object, append, &text->bytes,
				   JSON_COMPACT | (options.terminal ? JSON_ENSURE_ASCII : 0)))
		must(NULL);
	lib.json_delete(object);
}
