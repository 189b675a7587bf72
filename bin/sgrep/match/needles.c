/*
 * A filter proposes places, and confirm() looks each up among the sorted needles. The filters:
 *
 *   pair     one needle: two of its rarest bytes, at their distance
 *   nibbles  a few: each half of their first four bytes indexes a table of 8 buckets (Teddy)
 *   shift    many, or no vector shuffle: shift-or on pairs of bytes, 8 buckets by 8 places
 */
#include "config.h"

#include "sgrep/match/needles.h"

#include "sgrep/text.h"
#include "sgrep/memory.h"

#include <endian.h>
#include <stdlib.h>

#define BUCKETS 8
#define NIBBLE_PLACES 4
#define NIBBLE_NEEDLES_MAX 40
#define SHIFT_PLACES 8
#define SHIFT_PAIR_MASK 0x3f7f
#define EACH_BYTE UINT64_C(0x0101010101010101)

typedef const char *find_fn(const struct needles *needles, const char *text, const char *end,
			    const struct needle **found);

/* The needles that share their first key_length bytes. */
struct slot {
	uint64_t key;
	uint32_t first, count;
};

struct needles {
	find_fn *find;
	struct needle *sorted; /* folded to lower case */
	size_t count;
	char *bytes;
	bool fold;

	uint64_t key_mask;
	struct slot *slots;
	unsigned slot_shift;

	struct {
		size_t offset;
		unsigned char byte, case_bit;
	} pair[2];
	unsigned char low[NIBBLE_PLACES][16], high[NIBBLE_PLACES][16]; /* a set bit is a maybe */
	uint64_t *shift;					       /* a clear bit is a maybe */
};

static unsigned char lower(unsigned char byte)
{
	return byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte;
}

static unsigned char case_bit(const struct needles *needles, unsigned char byte)
{
	return needles->fold && byte >= 'a' && byte <= 'z' ? 0x20 : 0;
}

double sets_byte_share(unsigned char byte, bool fold)
{
	static const char commonest_first[] =
		" etirnsao_cld\tpu,fm)(hE*TSgIARNC/;0L.b-OPy=vDMx1FU#k2wB>G\"H:V{}3X<4'&K68Y5W[]"
		"\\9z7q+j@|!%QZJ`$?~^";
	unsigned char other = lower(byte) == byte ? byte & ~0x20 : lower(byte);
	const char *place = byte ? strchr(commonest_first, byte) : NULL;

	if (fold && lower(byte) >= 'a' && lower(byte) <= 'z')
		return sets_byte_share(byte, false) + sets_byte_share(other, false);
	/* Who searches for a script has text in it, where its few leading bytes abound. */
	if (!place)
		return byte >= 0xc0 ? 0.1 : byte >= 0x80 ? 0.01 : 0.0002;
	double rank = (double)(place - commonest_first);

	return 0.09 / (1 + rank / 5 + rank * rank * rank / 6000);
}

static inline uint64_t load_word(const char *text, bool fold)
{
	uint64_t word;

	memcpy(&word, text, sizeof(word));
	word = le64toh(word);
	if (fold) {
		uint64_t low = word & 0x7f * EACH_BYTE;
		uint64_t capitals = (low + (0x80 - 'A') * EACH_BYTE) & ~word &
				    ~(low + (0x7f - 'Z') * EACH_BYTE) & 0x80 * EACH_BYTE;

		word |= capitals >> 2;
	}
	return word;
}

/* How many bytes a needle and the text, of which `room` are left, have in common at the start. */
static inline size_t common(const struct needle *needle, const char *text, size_t room, bool fold)
{
	size_t most = needle->length < room ? needle->length : room;

	for (size_t at = 0; at < most; at += sizeof(uint64_t)) {
		uint64_t differ = load_word(needle->text + at, false) ^ load_word(text + at, fold);

		if (differ) {
			at += (size_t)__builtin_ctzll(differ) / 8;
			return at < most ? at : most;
		}
	}
	return most;
}

static inline struct slot *slot_of(const struct needles *needles, uint64_t key)
{
	size_t index = key * UINT64_C(0x9e3779b97f4a7c15) >> needles->slot_shift;

	while (needles->slots[index].count && needles->slots[index].key != key)
		index = (index + 1) & (UINT64_MAX >> needles->slot_shift);
	return &needles->slots[index];
}

/* Every needle that starts the text is a prefix of the last one that does not sort after it. */
static const struct needle *confirm(const struct needles *needles, const char *text,
				    const char *end)
{
	const struct slot *slot =
		slot_of(needles, load_word(text, needles->fold) & needles->key_mask);
	const struct needle *best = NULL;
	size_t room = (size_t)(end - text), shared = 0;

	for (size_t low = slot->first, high = low + slot->count; low < high;) {
		size_t middle = (low + high) / 2;
		const struct needle *needle = &needles->sorted[middle];
		size_t same = common(needle, text, room, needles->fold);
		unsigned char next = (unsigned char)text[same];

		if (same == needle->length ||
		    (same < room &&
		     (unsigned char)needle->text[same] < (needles->fold ? lower(next) : next))) {
			best = needle;
			shared = same;
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	while (best && best->length > shared)
		best = best->shorter;
	return best;
}

/* The first of the proposed places that holds a needle. Each has `width` bits in the mask. */
static inline const char *first_confirmed(const struct needles *needles, const char *text,
					  const char *end, uint64_t mask, int width,
					  const struct needle **found)
{
	for (; mask; mask &= mask - 1) {
		const char *at = text + __builtin_ctzll(mask) / width;

		if (at >= end)
			break;
		if (needles->count > 1)
			*found = confirm(needles, at, end);
		else if (common(needles->sorted, at, (size_t)(end - at), needles->fold) ==
			 needles->sorted->length)
			*found = needles->sorted;
		else
			continue;
		if (*found)
			return at;
	}
	return NULL;
}

static const char *find_pair(const struct needles *needles, const char *text, const char *end,
			     const struct needle **found)
{
	typedef unsigned char lanes __attribute__((vector_size(16), aligned(1), may_alias));
	typedef uint64_t halves __attribute__((vector_size(16)));
	const __typeof__(*needles->pair) a = needles->pair[0], b = needles->pair[1];

	for (; end - text >= (ptrdiff_t)needles->sorted->length; text += sizeof(lanes)) {
		halves hits =
			(halves)(((*(const lanes *)(text + a.offset) | a.case_bit) == a.byte) &
				 ((*(const lanes *)(text + b.offset) | b.case_bit) == b.byte));

		for (size_t half = 0; (hits[0] | hits[1]) && half < 2; half++) {
			const char *at = first_confirmed(needles, text + 8 * half, end,
							 le64toh(hits[half]) & EACH_BYTE, 8, found);

			if (at)
				return at;
		}
	}
	return NULL;
}

/* Byte n of the result is for the place n - 7 from the text; `carry` is for the eight after. */
static inline uint64_t shift_step(const uint64_t *table, const char *text, uint64_t *carry)
{
	uint64_t now = *carry, later = 0;

#pragma GCC unroll 8
	for (int i = 0; i < SHIFT_PLACES; i++) {
		uint16_t pair;

		memcpy(&pair, text + i, sizeof(pair));
		uint64_t entry = table[le16toh(pair) & SHIFT_PAIR_MASK];

		now |= entry << 8 * i;
		later |= i ? entry >> (64 - 8 * i) : 0;
	}
	*carry = later;
	return now;
}

static const char *find_shift(const struct needles *needles, const char *text, const char *end,
			      const struct needle **found)
{
	uint64_t carry = UINT64_MAX >> 8;

	for (const char *at = text; at < end + SHIFT_PLACES - 1; at += SHIFT_PLACES) {
		uint64_t maybe = ~shift_step(needles->shift, at, &carry);

		if (!maybe)
			continue;
		maybe = (((maybe & 0x7f * EACH_BYTE) + 0x7f * EACH_BYTE) | maybe) &
			0x80 * EACH_BYTE;
		const char *hit = first_confirmed(needles, at == text ? at : at - 7, end,
						  at == text ? maybe >> 56 : maybe, 8, found);

		if (hit)
			return hit;
	}
	return NULL;
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi"), nonnull))

bool sets_needles_can_vector(void)
{
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi");
}

AVX2 static inline __m256i load(const char *text)
{
	return _mm256_loadu_si256((const __m256i_u *)text);
}

AVX2 static const char *find_pair_avx2(const struct needles *needles, const char *text,
				       const char *end, const struct needle **found)
{
	const size_t a = needles->pair[0].offset, b = needles->pair[1].offset;
	const __m256i a_byte = _mm256_set1_epi8((char)needles->pair[0].byte);
	const __m256i b_byte = _mm256_set1_epi8((char)needles->pair[1].byte);
	const __m256i a_case = _mm256_set1_epi8((char)needles->pair[0].case_bit);
	const __m256i b_case = _mm256_set1_epi8((char)needles->pair[1].case_bit);
	const ptrdiff_t length = (ptrdiff_t)needles->sorted->length;

	for (; end - text >= length; text += 64) {
		__m256i hits[2];

#pragma GCC unroll 2
		for (int i = 0; i < 2; i++)
			hits[i] = _mm256_cmpeq_epi8(load(text + 32 * i + a) | a_case, a_byte) &
				  _mm256_cmpeq_epi8(load(text + 32 * i + b) | b_case, b_byte);
		if (__builtin_expect(!_mm256_movemask_epi8(hits[0] | hits[1]), 1))
			continue;
		uint64_t mask = (uint32_t)_mm256_movemask_epi8(hits[0]) |
				(uint64_t)(uint32_t)_mm256_movemask_epi8(hits[1]) << 32;
		const char *at = first_confirmed(needles, text, end, mask, 1, found);

		if (at)
			return at;
	}
	return NULL;
}

AVX2 static const char *find_nibbles_avx2(const struct needles *needles, const char *text,
					  const char *end, const struct needle **found)
{
	const __m256i nibble = _mm256_set1_epi8(0x0f);
	__m256i low[NIBBLE_PLACES], high[NIBBLE_PLACES];

#pragma GCC unroll 4
	for (int i = 0; i < NIBBLE_PLACES; i++) {
		low[i] = _mm256_broadcastsi128_si256(*(const __m128i_u *)needles->low[i]);
		high[i] = _mm256_broadcastsi128_si256(*(const __m128i_u *)needles->high[i]);
	}
	for (; text < end; text += 32) {
		__m256i maybe = _mm256_set1_epi8(-1);

#pragma GCC unroll 4
		for (int i = 0; i < NIBBLE_PLACES; i++) {
			__m256i bytes = load(text + i);

			maybe &= _mm256_shuffle_epi8(low[i], bytes & nibble) &
				 _mm256_shuffle_epi8(high[i], _mm256_srli_epi16(bytes, 4) & nibble);
		}
		if (__builtin_expect(_mm256_testz_si256(maybe, maybe), 1))
			continue;
		uint32_t mask = ~(uint32_t)_mm256_movemask_epi8(
			_mm256_cmpeq_epi8(maybe, _mm256_setzero_si256()));
		const char *at = first_confirmed(needles, text, end, mask, 1, found);

		if (at)
			return at;
	}
	return NULL;
}

static find_fn *const vector_pair = find_pair_avx2, *const vector_nibbles = find_nibbles_avx2;
#else
bool sets_needles_can_vector(void)
{
	return false;
}

static find_fn *const vector_pair = NULL, *const vector_nibbles = NULL;
#endif

static void plan_pair(struct needles *needles)
{
	const unsigned char *text = (const unsigned char *)needles->sorted->text;

	for (size_t i = 0; i < 2; i++) {
		size_t best = 0, first = needles->pair[0].offset;
		double least = 2;

		for (size_t at = 0; at < needles->sorted->length; at++) {
			double share = sets_byte_share(text[at], needles->fold);

			/* Neighbours go together more often than their shares suggest. */
			if (i && (at + 1 == first || at == first + 1 || text[at] == text[first]))
				share *= 3;
			if (share < least && !(i && at == first)) {
				least = share;
				best = at;
			}
		}
		needles->pair[i].offset = best;
		needles->pair[i].byte = text[best];
		needles->pair[i].case_bit = case_bit(needles, text[best]);
	}
}

static void plan_nibbles(struct needles *needles)
{
	for (size_t i = 0; i < needles->count; i++) {
		const struct needle *needle = &needles->sorted[i];
		unsigned char bucket = (unsigned char)(1U << i * BUCKETS / needles->count);

		for (size_t at = 0; at < NIBBLE_PLACES; at++) {
			unsigned char byte = (unsigned char)needle->text[at];

			for (size_t any = 0; at >= needle->length && any < 16; any++) {
				needles->low[at][any] |= bucket;
				needles->high[at][any] |= bucket;
			}
			needles->low[at][byte & 15] |= bucket;
			needles->high[at][byte >> 4] |= bucket;
			needles->high[at][(byte ^ case_bit(needles, byte)) >> 4] |= bucket;
		}
	}
}

static void allow_pair(struct needles *needles, unsigned char a, unsigned char b, uint64_t bit)
{
	for (unsigned i = 0; i < (needles->fold ? 4 : 1); i++) {
		unsigned first = a ^ (i & 1 ? case_bit(needles, a) : 0);
		unsigned second = b ^ (i & 2 ? case_bit(needles, b) : 0);

		needles->shift[(first | second << 8) & SHIFT_PAIR_MASK] &= ~bit;
	}
}

static size_t places_of(const struct needle *needle)
{
	return needle->length <= SHIFT_PLACES ? needle->length : SHIFT_PLACES + 1;
}

/* A bucket tests no more places than its shortest needle has, so needles go by length. */
static void plan_shift(struct needles *needles)
{
	size_t rank[SHIFT_PLACES + 3] = {0}, shortest[BUCKETS] = {0};
	uint64_t tested = 0;

	for (size_t i = 0; i < needles->count; i++)
		rank[places_of(&needles->sorted[i]) + 1]++;
	for (size_t length = 1; length <= SHIFT_PLACES + 1; length++) {
		rank[length + 1] += rank[length];
		for (size_t i = rank[length]; i < rank[length + 1]; i++)
			if (!shortest[i * BUCKETS / needles->count])
				shortest[i * BUCKETS / needles->count] = length;
	}
	for (size_t bucket = 0; bucket < BUCKETS; bucket++)
		for (size_t at = 0; at < SHIFT_PLACES; at++)
			if (!shortest[bucket] || at < shortest[bucket])
				tested |= UINT64_C(1) << (8 * (SHIFT_PLACES - 1 - at) + bucket);
	needles->shift = sets_must(malloc((SHIFT_PAIR_MASK + 1) * sizeof(uint64_t)));
	for (size_t i = 0; i <= SHIFT_PAIR_MASK; i++)
		needles->shift[i] = tested;

	for (size_t i = 0; i < needles->count; i++) {
		const struct needle *needle = &needles->sorted[i];
		const unsigned char *text = (const unsigned char *)needle->text;
		size_t bucket = rank[places_of(needle)]++ * BUCKETS / needles->count;

		for (size_t at = 0; at < shortest[bucket] && at < SHIFT_PLACES; at++) {
			uint64_t bit = UINT64_C(1) << (8 * (SHIFT_PLACES - 1 - at) + bucket);

			if (at + 1 < needle->length)
				allow_pair(needles, text[at], text[at + 1], bit);
			else
				for (unsigned any = 0; any <= SHIFT_PAIR_MASK >> 8; any++)
					allow_pair(needles, text[at], (unsigned char)any, bit);
		}
	}
}

static int compare_needles(const void *left, const void *right)
{
	const struct needle *a = left, *b = right;
	int order = memcmp(a->text, b->text, a->length < b->length ? a->length : b->length);

	return order ? order : (a->length > b->length) - (a->length < b->length);
}

static void index_needles(struct needles *needles, size_t shortest)
{
	unsigned bits = 2;

	qsort(needles->sorted, needles->count, sizeof(struct needle), compare_needles);
	while ((size_t)1 << bits < needles->count * (needles->count < 10000 ? 8 : 2))
		bits++;
	needles->slots = sets_must(calloc((size_t)1 << bits, sizeof(struct slot)));
	needles->slot_shift = 64 - bits;
	needles->key_mask = shortest < 8 ? (UINT64_C(1) << 8 * shortest) - 1 : UINT64_MAX;
	for (size_t i = 0; i < needles->count; i++) {
		struct needle *needle = &needles->sorted[i];
		const struct needle *shorter = i ? needle - 1 : NULL;
		uint64_t key = load_word(needle->text, false) & needles->key_mask;
		struct slot *slot = slot_of(needles, key);

		while (shorter &&
		       common(shorter, needle->text, needle->length, false) < shorter->length)
			shorter = shorter->shorter;
		needle->shorter = shorter;
		if (!slot->count)
			*slot = (struct slot){key, (uint32_t)i, 0};
		slot->count++;
	}
}

struct needles *sets_needles_new(const struct needle *list, size_t count, bool fold, bool vector)
{
	struct needles *needles = sets_must(calloc(1, sizeof(*needles)));
	size_t total = 0, shortest = SIZE_MAX;

	for (size_t i = 0; i < count; i++) {
		total += list[i].length;
		shortest = list[i].length < shortest ? list[i].length : shortest;
	}
	needles->count = count;
	needles->fold = fold;
	needles->sorted = sets_must(calloc(count + 1, sizeof(*list)));
	char *next = needles->bytes = sets_must(calloc(1, total + TEXT_PADDING));

	for (size_t i = 0; i < count; i++) {
		needles->sorted[i] = list[i];
		needles->sorted[i].text = next;
		for (size_t at = 0; at < list[i].length; at++)
			*next++ = fold ? (char)lower((unsigned char)list[i].text[at])
				       : list[i].text[at];
	}
	index_needles(needles, shortest);
	if (count == 1) {
		plan_pair(needles);
		needles->find = vector ? vector_pair : find_pair;
	} else if (vector && count <= NIBBLE_NEEDLES_MAX) {
		plan_nibbles(needles);
		needles->find = vector_nibbles;
	} else {
		plan_shift(needles);
		needles->find = find_shift;
	}
	return needles;
}

void sets_needles_free(struct needles *needles)
{
	if (!needles)
		return;
	free(needles->sorted);
	free(needles->bytes);
	free(needles->slots);
	free(needles->shift);
	free(needles);
}

const char *sets_needles_find(const struct needles *needles, const char *text, const char *end,
			      const struct needle **found)
{
	return needles->find(needles, text, end, found);
}
