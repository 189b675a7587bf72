#include "config.h"

#include "sgrep/match/shape.h"

#include "sgrep/match/needles.h"

#include <string.h>

/* How often a byte is in a set, given that the one before it is in the same. */
#define SAME_AGAIN 0.75

struct walk {
	const struct syntax *syntax;
	struct shape latest, best;
	double shares[SHAPE_PLACES]; /* of each place in `latest` */
};

static void add_place(struct walk *walk, const bool bytes[256])
{
	struct shape *latest = &walk->latest;

	if (memchr(bytes + 128, true, 128)) {
		latest->length = 0;
		return;
	}
	if (latest->length == SHAPE_PLACES) {
		latest->length--;
		memmove(latest->places, latest->places + 1,
			latest->length * sizeof(*latest->places));
		memmove(walk->shares, walk->shares + 1, latest->length * sizeof(*walk->shares));
	}
	unsigned char *place = memset(latest->places[latest->length], 0, sizeof(*latest->places));
	double *share = &walk->shares[latest->length++];

	*share = 0;
	for (unsigned char byte = 0; byte < 128; byte++) {
		if (bytes[byte]) {
			place[byte % 16] |= 1U << byte / 16;
			*share += sets_byte_share(byte, false);
		}
	}
	latest->share = *walk->shares;
	for (size_t i = 1; i < latest->length; i++) {
		bool same =
			!memcmp(latest->places[i], latest->places[i - 1], sizeof(*latest->places));

		latest->share *=
			same && walk->shares[i] < SAME_AGAIN ? SAME_AGAIN : walk->shares[i];
	}
	if (latest->share < walk->best.share)
		walk->best = *latest;
}

static void add_text(struct walk *walk, const struct node *node)
{
	for (size_t i = 0; i < node->length; i++) {
		unsigned char byte = (unsigned char)node->text[i];
		bool bytes[256] = {0};

		bytes[byte] = true;
		if (walk->syntax->options.ignore_case && (byte | 0x20) >= 'a' &&
		    (byte | 0x20) <= 'z')
			bytes[byte ^ 0x20] = true;
		add_place(walk, bytes);
	}
}

static void add_node(struct walk *walk, const struct node *node, bool repeated)
{
	if (node->kind == NODE_TEXT) {
		add_text(walk, node);
	} else if (node->kind == NODE_SET) {
		add_place(walk, node->set->bytes);
	} else if (node->kind == NODE_SEQUENCE || node->kind == NODE_GROUP) {
		for (node = node->child; node; node = node->next)
			add_node(walk, node, repeated);
	} else if (node->kind == NODE_REPEAT && !repeated) {
		/* The first copies follow what is before, and the last precede what is after. */
		int copies = node->min < SHAPE_PLACES ? node->min : SHAPE_PLACES;

		for (int i = 0; i < copies; i++)
			add_node(walk, node->child, true);
		if (node->max != copies)
			walk->latest.length = 0;
		for (int i = 0; node->max != copies && i < copies; i++)
			add_node(walk, node->child, true);
	} else if (node->kind != NODE_ASSERT) {
		walk->latest.length = 0;
	}
}

struct shape sets_shape_of(const struct syntax *syntax, const struct node *root)
{
	struct walk walk = {.syntax = syntax, .best.share = 1};

	/* Without them it is no faster than PCRE2. */
	if (sets_needles_can_vector())
		add_node(&walk, root, false);
	return walk.best;
}

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("avx2,bmi"))) const char *sets_shape_find(const struct shape *shape,
								const char *text, const char *end)
{
	const __m256i rows = _mm256_set1_epi64x(0x8040201008040201), nibble = _mm256_set1_epi8(15);

	/* Each byte is looked up once, and the masks are shifted: so the last few are not decided.
	 */
	for (; text < end; text += 64 - SHAPE_PLACES) {
		__m256i bytes[2], row[2];
		uint64_t missing = ~(UINT64_MAX >> SHAPE_PLACES);

#pragma GCC unroll 2
		for (int i = 0; i < 2; i++) {
			bytes[i] = _mm256_loadu_si256((const __m256i_u *)text + i);
			row[i] = _mm256_shuffle_epi8(rows, _mm256_srli_epi16(bytes[i], 4) & nibble);
		}
		for (size_t at = 0; at < shape->length; at++) {
			__m256i place =
				_mm256_broadcastsi128_si256(*(const __m128i_u *)shape->places[at]);
			uint64_t absent = 0;

#pragma GCC unroll 2
			for (int i = 0; i < 2; i++)
				absent |=
					(uint64_t)(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(
						_mm256_shuffle_epi8(place, bytes[i]) & row[i],
						_mm256_setzero_si256()))
					<< 32 * i;
			missing |= absent >> at;
		}
		if (~missing) {
			text += __builtin_ctzll(~missing);
			break;
		}
	}
	return text < end ? text : NULL;
}
#else
const char *sets_shape_find(const struct shape *shape, const char *text, const char *end)
{
	(void)shape;
	return text < end ? text : NULL;
}
#endif
