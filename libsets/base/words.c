#include "config.h"

#include "base/words.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

/* Copy one word, and return what follows it; or NULL if it leaves a quote open. */
static const char *copy_word(const char *at, char **out)
{
	char quote = 0;

	for (; *at && (quote || !strchr(BLANKS, *at)); at++) {
		if (*at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\$`", at[1]))))
			*(*out)++ = *++at;
		else if (quote ? *at == quote : *at == '\'' || *at == '"')
			quote = quote ? 0 : *at;
		else
			*(*out)++ = *at;
	}
	*(*out)++ = '\0';
	return quote ? NULL : at;
}

char **sets_split_words(struct sets_call *call, const char *at)
{
	size_t length = strlen(at), most = length / 2 + 2, count = 0;
	char **words = calloc(1, most * sizeof(*words) + length + 1);

	if (!words) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	for (char *out = (char *)(words + most); at && *(at += strspn(at, BLANKS));) {
		words[count++] = out;
		at = copy_word(at, &out);
	}
	if (at && count)
		return words;
	sets_fail(call, EINVAL, "the command %s", at ? "is empty" : "leaves a quote open");
	free(words);
	return NULL;
}
