/* --json: an object for each entry. */
#include "config.h"

#include "sls/sls.h"

#include <jansson.h>
#include <stdio.h>
#include <time.h>

static void set(json_t *object, const char *key, json_t *value)
{
	if (json_object_set_new_nocheck(object, key, value))
		must(NULL);
}

/* JSON has only Unicode, so other text is given twice: to read, and as its bytes. */
static void set_text(json_t *object, const char *key, const char *hex_key, const char *text)
{
	json_t *string = json_string(text);
	struct sets_buf readable = {0}, hex = {0};

	if (string) {
		set(object, key, string);
		return;
	}
	sets_tool_defuse(&readable, text);
	for (; *text; text++)
		sets_buf_printf(&hex, "%02x", (unsigned char)*text);
	set(object, key, json_string(readable.data));
	set(object, hex_key, json_string(hex.data));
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
		return json_null();
	struct timespec parts = split_time(time);
	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&parts.tv_sec, &fields));
	return json_sprintf("%s.%09ldZ", text, parts.tv_nsec);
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
	json_t *object = must(json_object());

	set_text(object, "name", "name_hex", entry->name);
	set(object, "type", json_string(type_of(info->mode)));
	set(object, "size", sized ? json_integer(info->size) : json_null());
	set(object, "mtime", time_of(entry->known ? info->mtime : SETS_UNKNOWN_TIME));
	set(object, "mode", entry->known ? json_sprintf("%04o", info->mode & 07777) : json_null());
	if (entry->target)
		set_text(object, "target", "target_hex", entry->target);
	/* Some control characters lie beyond ASCII. */
	if (json_dump_callback(object, append, &text->bytes,
			       JSON_COMPACT | (options.terminal ? JSON_ENSURE_ASCII : 0)))
		must(NULL);
	json_decref(object);
}
