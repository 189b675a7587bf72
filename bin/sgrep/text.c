#include "config.h"

#include "sgrep/text.h"

/*
 * The inner loops have fixed lengths so that the compiler turns them into vector instructions on
 * any processor. On x86 the loader picks the widest.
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

VECTORISED struct survey sets_text_survey(const char *text, size_t length)
{
	lanes zeros = {0}, all = {0};
	size_t at = 0;

	for (; at + 2 * LANES <= length; at += 2 * LANES) {
		lanes a = *(const lanes *)(text + at), b = *(const lanes *)(text + at + LANES);

		zeros |= (lanes)(a == 0) | (lanes)(b == 0);
		all |= a | b;
	}
	words z = (words)zeros, h = (words)all;
	struct survey survey = {.nul = z[0] | z[1] | z[2] | z[3],
				.ascii = !((h[0] | h[1] | h[2] | h[3]) & HIGH_BITS)};

	for (; at < length; at++) {
		survey.nul |= !text[at];
		survey.ascii &= !(text[at] & 0x80);
	}
	return survey;
}

VECTORISED size_t sets_text_count(const char *text, size_t length, char byte)
{
	static const lanes order = {0,	1,  2,	3,  4,	5,  6,	7,  8,	9,  10, 11, 12, 13, 14, 15,
				    16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
	const uint64_t even = UINT64_C(0x00ff00ff00ff00ff);
	const unsigned char wanted = (unsigned char)byte;
	size_t count = 0;

	while (length) {
		/* A lane counts to 255 at most. */
		size_t part = length < 255 * LANES ? length : 255 * LANES, at = 0;
		lanes sums = {0};

		for (; at + LANES <= part; at += LANES)
			sums -= (lanes)(*(const lanes *)(text + at) == wanted);
		sums -= (lanes)(*(const lanes *)(text + at) == wanted) &
			(lanes)(order < (unsigned char)(part - at));
		words pairs = ((words)sums & even) + ((words)sums >> 8 & even);

		count += (pairs[0] + pairs[1] + pairs[2] + pairs[3]) *
				 UINT64_C(0x0001000100010001) >>
			 48;
		text += part;
		length -= part;
	}
	return count;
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
