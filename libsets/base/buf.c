#include "config.h"

#include "base/buf.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *sets_buf_room(struct sets_buf *buf, size_t more)
{
	if (more > SIZE_MAX / 4 - buf->length)
		buf->failed = true;
	if (buf->failed)
		return NULL;
	if (buf->length + more >= buf->capacity) {
		size_t capacity = buf->length + more + 64;

		if (capacity < 2 * buf->capacity)
			capacity = 2 * buf->capacity;
		char *data = realloc(buf->data, capacity);
		if (!data) {
			buf->failed = true;
			return NULL;
		}
		buf->data = data;
		buf->capacity = capacity;
		data[buf->length] = '\0';
	}
	return buf->data + buf->length;
}

void sets_buf_add(struct sets_buf *buf, const void *bytes, size_t length)
{
	char *room = sets_buf_room(buf, length);

	if (!room)
		return;
	if (length)
		memcpy(room, bytes, length);
	room[length] = '\0';
	buf->length += length;
}

void sets_buf_puts(struct sets_buf *buf, const char *text)
{
	sets_buf_add(buf, text, strlen(text));
}

void sets_buf_printf(struct sets_buf *buf, const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0) {
		buf->failed = true;
		return;
	}
	sets_buf_add(buf, text, (size_t)length);
	free(text);
}

void sets_buf_truncate(struct sets_buf *buf, size_t length)
{
	if (buf->data && length <= buf->length) {
		buf->length = length;
		buf->data[length] = '\0';
	}
}

char *sets_buf_take(struct sets_buf *buf)
{
	char *text = NULL;

	sets_buf_add(buf, "", 0);
	if (!buf->failed) {
		text = buf->data;
		buf->data = NULL;
	}
	sets_buf_free(buf);
	return text;
}

void sets_buf_free(struct sets_buf *buf)
{
	free(buf->data);
	*buf = (struct sets_buf){0};
}

char *sets_format(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return length < 0 ? NULL : text;
}
