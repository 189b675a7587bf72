/*
 * What passes over a compressed file have learnt: its size, and the points at which decoding can
 * start. All who open the same content share one index, from any thread.
 */
#ifndef SETS_CODEC_POINTS_H
#define SETS_CODEC_POINTS_H

#include "codec/cache.h"

/* The bytes that one index may take. Past that, it keeps every other point. */
#define SETS_POINTS_MAX (32 << 20)

struct sets_point {
	int64_t in, out; /* offsets in the compressed file and in its content */
	size_t length;	 /* of state */
	char state[];	 /* the decoder's, compressed */
};

struct sets_points;

/* NULL if memory runs out. */
struct sets_points *sets_points_open(const struct sets_identity *identity);
void sets_points_close(struct sets_points *index); /* takes NULL */

/* Keep this point if it is far enough past the last. */
void sets_points_offer(struct sets_points *index, int64_t in, int64_t out, const void *state,
		       size_t length);

/* Record the size of the content. */
void sets_points_finish(struct sets_points *index, int64_t size);

/* The size, or SETS_NO_SIZE. The second does not load the points. */
int64_t sets_points_size(struct sets_points *index);
int64_t sets_points_known_size(const struct sets_identity *identity);

/*
 * The offset of the last point at or before `out`, or 0. If point is not NULL, it gets a copy to
 * free, or NULL along with 0.
 */
int64_t sets_points_find(struct sets_points *index, int64_t out, struct sets_point **point);

/* The state that was offered, which must have had this length. */
int sets_point_state(const struct sets_point *point, struct sets_call *call, void *state,
		     size_t length);

#endif
