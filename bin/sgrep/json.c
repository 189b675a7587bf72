#include "config.h"

#include "sgrep/json.h"

#include "sgrep/text.h"

void sets_json_text(struct sets_buf *out, const char *key, const char *bytes, size_t length)
{
	bool valid = true;
	size_t done = 0;

	sets_buf_printf(out, "\"%s\":\"", key);
	for (size_t at = 0, size; at < length; at += size ? size : 1) {
		uint32_t code;

		size = sets_text_decode(bytes + at, length - at, &code);
		if (size && code >= ' ' && code != '"' && code != '\\' &&
		    (code < 0x7f || code > 0x9f))
			continue;
		sets_buf_add(out, bytes + done, at - done);
		done = at + (size ? size : 1);
		valid &= size > 0;
		if (code == '"' || code == '\\' || code == '\t')
			sets_buf_add(out, (char[]){'\\', code == '\t' ? 't' : (char)code}, 2);
		else
			sets_buf_printf(out, "\\u%04x", size ? code : 0xfffd);
	}
	sets_buf_add(out, bytes + done, length - done);
	if (!valid) {
		sets_buf_printf(out, "\",\"%s_hex\":\"", key);
		for (size_t at = 0; at < length; at++)
			sets_buf_printf(out, "%02x", (unsigned char)bytes[at]);
	}
	sets_buf_puts(out, "\"");
}
