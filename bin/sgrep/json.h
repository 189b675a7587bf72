/* Bytes as a field of a JSON object. */
#ifndef SETS_SGREP_JSON_H
#define SETS_SGREP_JSON_H

#include "base/buf.h"

/*
 * Append "KEY":"TEXT". Where the bytes are not UTF-8, the text has U+FFFD in their place, and
 * "KEY_hex" follows with all of them.
 */
void sets_json_text(struct sets_buf *out, const char *key, const char *bytes, size_t length);

#endif
