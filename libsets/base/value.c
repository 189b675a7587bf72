#include "config.h"

#include "base/value.h"

#include "base/call.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

struct unit {
	const char *name;
	int64_t scale;
};

#define BINARY(letter, shift)                                                                      \
	{letter, INT64_C(1) << (shift)}, {letter "B", INT64_C(1) << (shift)},                      \
	{                                                                                          \
		letter "iB", INT64_C(1) << (shift)                                                 \
	}

static const struct unit size_units[] = {
	{"", 1}, {"B", 1}, BINARY("K", 10), BINARY("M", 20), BINARY("G", 30), BINARY("T", 40), {0},
};

static const struct unit duration_units[] = {
	{"", SETS_SECOND},
	{"ms", SETS_MS},
	{"s", SETS_SECOND},
	{"m", 60 * SETS_SECOND},
	{"h", 3600 * SETS_SECOND},
	{"d", 86400 * SETS_SECOND},
	{0},
};

/* Digits are read here because strtod() follows the locale's decimal point. */
static int parse_scaled(const char *text, const struct unit *units, int64_t *value)
{
	long double number = 0, divisor = 1;
	bool digits = false, point = false;

	for (; (*text >= '0' && *text <= '9') || (*text == '.' && !point); text++) {
		if (*text == '.') {
			point = true;
			continue;
		}
		digits = true;
		number = 10 * number + (*text - '0');
		divisor *= point ? 10 : 1;
	}
	while (*text == ' ')
		text++;
	for (; digits && units->name; units++) {
		long double scaled = number * units->scale / divisor;

		if (!strcasecmp(text, units->name) && scaled < INT64_MAX / 2.0L) {
			*value = (int64_t)scaled;
			return 0;
		}
	}
	return -1;
}

int sets_parse_size(const char *text, int64_t *bytes)
{
	return parse_scaled(text, size_units, bytes);
}

int sets_parse_duration(const char *text, int64_t *duration)
{
	return parse_scaled(text, duration_units, duration);
}

int sets_parse_number(const char *text, int64_t min, int64_t max, int64_t *number)
{
	char *end;

	errno = 0;
	long long value = strtoll(text, &end, 10);
	if (errno || end == text || *end || value < min || value > max)
		return -1;
	*number = value;
	return 0;
}

const char *sets_size_text(int64_t bytes, char text[SETS_SIZE_TEXT])
{
	const char *prefix = "KMGTPE";
	double value = (double)bytes / 1024;

	for (; value >= 1024; prefix++)
		value /= 1024;
	if (bytes < 1024)
		snprintf(text, SETS_SIZE_TEXT, "%d B", (int)bytes);
	else
		snprintf(text, SETS_SIZE_TEXT, "%.1f %ciB", value, *prefix);
	return text;
}
