#include "config.h"

#include "sgrep/text.h"

/*
 * The compiler turns these vector types into the instructions of any processor. On x86 the loader
 * picks the widest.
 */
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

#define LANES 32
#define HIGH_BITS UINT64_C(0x8080808080808080)

typedef unsigned char lanes __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef uint64_t words __attribute__((vector_size(LANES)));

/* A lane counts to 255 at most, so text is taken in parts. */
#define PART_MAX ((size_t)254 * LANES)

static const lanes order = {0,	1,  2,	3,  4,	5,  6,	7,  8,	9,  10, 11, 12, 13, 14, 15,
			    16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};

static inline __attribute__((always_inline)) size_t add_lanes(const lanes *sums)
{
	const uint64_t even = UINT64_C(0x00ff00ff00ff00ff);
	words pairs = ((words)*sums & even) + ((words)*sums >> 8 & even);

	return (pairs[0] + pairs[1] + pairs[2] + pairs[3]) * UINT64_C(0x0001000100010001) >> 48;
}

/* What a caller does not use is not computed. */
static inline __attribute__((always_inline)) struct survey pass(const char *text, size_t length,
								unsigned char counted)
{
	lanes zeros = {0}, all = {0};
	size_t count = 0;

	for (size_t part; length; text += part, length -= part) {
		lanes sums = {0}, bytes;
		size_t at = 0;

		part = length < PART_MAX ? length : PART_MAX;
#pragma GCC unroll 2
		for (; at + LANES <= part; at += LANES) {
			bytes = *(const lanes *)(text + at);
			sums -= (lanes)(bytes == counted);
			zeros |= (lanes)(bytes == 0);
			all |= bytes;
		}
		lanes inside = (lanes)(order < (unsigned char)(part - at));

		bytes = *(const lanes *)(text + at);
		sums -= (lanes)(bytes == counted) & inside;
		zeros |= (lanes)(bytes == 0) & inside;
		all |= bytes & inside;
		count += add_lanes(&sums);
	}
	words z = (words)zeros, h = (words)all;

	return (struct survey){.nul = z[0] | z[1] | z[2] | z[3],
			       .ascii = !((h[0] | h[1] | h[2] | h[3]) & HIGH_BITS),
			       .eols = count};
}

VECTORISED struct survey sets_text_survey(const char *text, size_t length, char eol)
{
	return pass(text, length, (unsigned char)eol);
}

VECTORISED size_t sets_text_count(const char *text, size_t length, char byte)
{
	return pass(text, length, (unsigned char)byte).eols;
}

VECTORISED void sets_text_replace_nuls(char *text, size_t length, char byte)
{
	size_t at = 0;

	for (; at + LANES <= length; at += LANES) {
		lanes *part = (lanes *)(text + at);

		*part |= (lanes)(*part == 0) & (unsigned char)byte;
	}
	for (; at < length; at++)
		if (!text[at])
			text[at] = byte;
}

const char *sets_text_skip_ascii(const char *text, const char *end)
{
	uint64_t part[4];

	for (; end - text >= (ptrdiff_t)sizeof(part); text += sizeof(part)) {
		memcpy(part, text, sizeof(part));
		if ((part[0] | part[1] | part[2] | part[3]) & HIGH_BITS)
			break;
	}
	for (; end - text >= (ptrdiff_t)sizeof(*part); text += sizeof(*part)) {
		memcpy(part, text, sizeof(*part));
		if (*part & HIGH_BITS)
			break;
	}
	while (text < end && !(*text & 0x80))
		text++;
	return text;
}

size_t sets_text_decode(const char *text, size_t length, uint32_t *code)
{
	static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
	const unsigned char *bytes = (const unsigned char *)text;
	size_t size = *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;

	*code = *bytes;
	if (*bytes < 0x80)
		return 1;
	if (*bytes < 0xc2 || *bytes > 0xf4 || size > length)
		return 0;
	*code &= 0x7fU >> size;
	for (size_t i = 1; i < size; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (bytes[i] & 0x3f);
	}
	if (*code < least[size] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000))
		return 0;
	return size;
}

bool sets_text_is_utf8(const char *text, size_t length)
{
	const char *end = text + length;
	uint32_t code;

	while ((text = sets_text_skip_ascii(text, end)) < end) {
		do {
			size_t size = sets_text_decode(text, (size_t)(end - text), &code);

			if (!size)
				return false;
			text += size;
		} while (text < end && (*text & 0x80));
	}
	return true;
}
