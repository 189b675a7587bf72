/* Brace expansion, as in bash. */
#include "config.h"

#include "expand/spec.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BRACES_MAX 256
#define ALTERNATIVES_MAX 100000
#define BYTES_MAX (16 << 20)

struct expansion {
	struct sets_call *call;
	int (*each)(struct sets_call *call, const char *text, void *arg);
	void *arg;
	size_t count, bytes;
};

struct sequence {
	int64_t first, last, stride;
	int width;
	bool letters;
};

static int expand(struct expansion *expansion, const char *text, size_t from);

/* Past one character, an escaped one, or a whole query or program. */
static const char *skip(const char *text, const char *at)
{
	ssize_t length = at == text || strchr("/{,", at[-1]) ? sets_spec_generator(at) : 0;

	return at + (length > 0 ? length : *at == '\\' && at[1] ? 2 : 1);
}

/* The comma or closing brace that ends the alternative starting here, or NULL. */
static const char *alternative_end(const char *text, const char *at)
{
	for (unsigned depth = 0; *at; at = skip(text, at)) {
		if (!depth && (*at == ',' || *at == '}'))
			return at;
		depth += (*at == '{') - (*at == '}');
	}
	return NULL;
}

static bool is_letter(char c)
{
	return (c | 32) >= 'a' && (c | 32) <= 'z';
}

/* Take a number off the front. One with a leading zero sets the width of all. */
static bool take_number(const char **at, int64_t *number, int *width)
{
	const char *digits = *at + (**at == '-' || **at == '+');
	size_t length = strspn(digits, "0123456789");

	if (!length || length > 18)
		return false;
	*number = strtoll(*at, NULL, 10);
	if (*digits == '0' && length > 1 && digits + length - *at > *width)
		*width = (int)(digits + length - *at);
	*at = digits + length;
	return true;
}

static bool take_dots(const char **at)
{
	if (strncmp(*at, "..", 2))
		return false;
	*at += 2;
	return true;
}

static bool parse_sequence(const char *at, struct sequence *sequence)
{
	*sequence = (struct sequence){.letters = is_letter(*at)};
	if (sequence->letters) {
		sequence->first = (unsigned char)*at++;
		if (!take_dots(&at) || !is_letter(*at))
			return false;
		sequence->last = (unsigned char)*at++;
	} else if (!take_number(&at, &sequence->first, &sequence->width) || !take_dots(&at) ||
		   !take_number(&at, &sequence->last, &sequence->width)) {
		return false;
	}
	if (take_dots(&at) && !take_number(&at, &sequence->stride, &(int){0}))
		return false;
	sequence->stride = sequence->stride ? imaxabs(sequence->stride) : 1;
	return *at == '}';
}

static int substitute(struct expansion *expansion, const char *text, const char *open,
		      const char *close, struct sets_span alternative)
{
	char *next = sets_format("%.*s%.*s%s", (int)(open - text), text, (int)alternative.length,
				 alternative.at, close + 1);
	int result = next ? expand(expansion, next, (size_t)(open - text))
			  : sets_fail_errno(expansion->call, ENOMEM);

	free(next);
	return result;
}

static int expand_sequence(struct expansion *expansion, const char *text, const char *open,
			   const char *close, const struct sequence *sequence)
{
	int64_t stride = sequence->first <= sequence->last ? sequence->stride : -sequence->stride;

	for (int64_t i = 0; i <= (sequence->last - sequence->first) / stride; i++) {
		int64_t value = sequence->first + i * stride;
		char item[32];
		int length = sequence->letters
				     ? snprintf(item, sizeof(item), "%s%c",
						is_letter((char)value) ? "" : "\\", (int)value)
				     : snprintf(item, sizeof(item), "%0*" PRId64, sequence->width,
						value);

		if (substitute(expansion, text, open, close, (struct sets_span){item, length}))
			return -1;
	}
	return 0;
}

static int expand_list(struct expansion *expansion, const char *text, const char *open,
		       const char *close)
{
	for (const char *at = open + 1, *end; at <= close; at = end + 1) {
		end = alternative_end(text, at);
		if (substitute(expansion, text, open, close, (struct sets_span){at, end - at}))
			return -1;
	}
	return 0;
}

static int expand(struct expansion *expansion, const char *text, size_t from)
{
	for (const char *at = text + from; *at; at = skip(text, at)) {
		const char *first = *at == '{' ? alternative_end(text, at + 1) : NULL,
			   *close = first;
		struct sequence sequence;

		while (close && *close == ',')
			close = alternative_end(text, close + 1);
		if (close && close != first)
			return expand_list(expansion, text, at, close);
		if (close && parse_sequence(at + 1, &sequence))
			return expand_sequence(expansion, text, at, close, &sequence);
	}
	expansion->bytes += strlen(text);
	if (++expansion->count > ALTERNATIVES_MAX || expansion->bytes > BYTES_MAX)
		return sets_fail(expansion->call, E2BIG,
				 "its braces give more than %d alternatives or %d MiB",
				 ALTERNATIVES_MAX, BYTES_MAX >> 20);
	return expansion->each(expansion->call, text, expansion->arg);
}

int sets_braces(struct sets_call *call, const char *text,
		int (*each)(struct sets_call *call, const char *text, void *arg), void *arg)
{
	unsigned braces = 0;

	for (const char *at = text; *at; at = skip(text, at))
		braces += *at == '{';
	if (braces > BRACES_MAX)
		return sets_fail(call, E2BIG, "it has more than %d braces", BRACES_MAX);
	return expand(&(struct expansion){.call = call, .each = each, .arg = arg}, text, 0);
}
