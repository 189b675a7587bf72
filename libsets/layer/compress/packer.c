/* Frames are made in batches: the content is read in order, and compressed in parallel. */
#include "config.h"

#include "layer/compress/packer.h"

#include "base/task.h"
#include "codec/codec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zstd.h>

#define BATCH_BYTES (16 << 20)
#define BATCH_BYTES_MAX (256 << 20)
#define JOBS_MAX 256
#define WORKERS_MAX 64

struct job {
	size_t number; /* in the plan's index, or past its end for a new block */
	int64_t length;
	bool copied;
	struct sets_buf frame;
};

struct worker {
	ZSTD_CCtx *context;
	struct sets_buf plain;
};

struct packer {
	struct sets_stream stream;
	struct sets_plan *plan;
	struct sets_index index; /* as it is being made; its end is where the next frame goes */

	pthread_mutex_t lock;
	size_t next;	/* the old block to consider next */
	int64_t offset; /* of the content that has no block yet */
	bool ended;	/* no more of it goes into blocks */
	struct job jobs[JOBS_MAX];
	size_t batch, job_count, jobs_sent;
	struct worker workers[WORKERS_MAX];

	/* The stream layout's one long frame. */
	struct sets_file_stream rest;
	struct sets_stream *encoder;
	int64_t long_stored;
	uint8_t long_end[4];

	struct sets_buf trailer;
	const struct sets_buf *out;
	size_t out_sent;
};

/* Room for a block to get a good deal worse, whether it now compresses well or badly. */
static int64_t slack_for(const struct sets_index *index, int64_t length, int64_t stored)
{
	return index->shape.layout == SETS_PADDED ? MAX(stored / 4, length / 16) + 64 : 0;
}

static ssize_t read_into(struct sets_buf *buf, struct sets_file *file, struct sets_call *call,
			 int64_t length, int64_t offset)
{
	buf->length = 0;
	char *room = sets_buf_room(buf, (size_t)length);
	ssize_t got = room ? sets_file_read_all(file, call, room, (size_t)length, offset)
			   : sets_fail_errno(call, ENOMEM);

	buf->length = (size_t)MAX(got, 0);
	return got;
}

static int wrong_size(struct sets_call *call)
{
	return sets_fail(call, EIO, "the content is not of its stated size");
}

/* With the lock held, read the next block for a job. Returns 0 if there is none. */
static int claim(struct packer *self, struct sets_call *call, struct job *job,
		 struct sets_buf *plain)
{
	const struct sets_plan *plan = self->plan;
	int64_t size = plan->content->stat.size, wanted = plan->index.shape.block_size;

	while (self->next < plan->index.count && plan->fates[self->next] == SETS_STAYS)
		self->next++;
	job->number = self->next;
	job->copied = false;
	if (self->next < plan->index.count) {
		const struct sets_block *block = &plan->index.blocks[self->next++];

		job->copied = plan->fates[job->number] == SETS_MOVES;
		job->length = block->length;
		wanted = job->copied ? block->stored : block->length;
		ssize_t got = job->copied
				      ? read_into(&job->frame, plan->old, call, wanted, block->at)
				      : read_into(plain, plan->content, call, wanted, block->start);
		return got == wanted ? 1 : got < 0 ? -1 : wrong_size(call);
	}
	if (self->ended)
		return 0;
	if (size != SETS_NO_SIZE)
		wanted = MIN(wanted, size - self->offset);
	job->length = read_into(plain, plan->content, call, wanted, self->offset);
	if (job->length < 0)
		return -1;
	self->offset += job->length;
	self->ended = job->length < plan->index.shape.block_size;
	return job->length < wanted && size != SETS_NO_SIZE ? wrong_size(call) : job->length > 0;
}

static int compress(struct worker *worker, struct sets_call *call, struct sets_buf *frame)
{
	size_t bound = ZSTD_compressBound(worker->plain.length);

	frame->length = 0;
	if (!sets_buf_room(frame, bound) ||
	    (!worker->context && !(worker->context = ZSTD_createCCtx())))
		return sets_fail_errno(call, ENOMEM);
	ZSTD_CCtx_setParameter(worker->context, ZSTD_c_checksumFlag, 1);
	size_t stored = ZSTD_compress2(worker->context, frame->data, bound, worker->plain.data,
				       worker->plain.length);
	if (ZSTD_isError(stored))
		return sets_fail(call, ENOMEM, "zstd: %s", ZSTD_getErrorName(stored));
	frame->length = stored;
	return 0;
}

static int work(struct sets_call *call, size_t number, void *arg)
{
	struct packer *self = arg;
	struct worker *worker = &self->workers[number];

	for (;;) {
		pthread_mutex_lock(&self->lock);
		struct job *job = &self->jobs[self->job_count];
		int claimed = self->job_count == self->batch ? 0
			      : sets_call_check(call)	     ? -1
						      : claim(self, call, job, &worker->plain);
		self->job_count += claimed > 0;
		if (claimed < 0)
			self->batch = self->job_count; /* stops the others */
		pthread_mutex_unlock(&self->lock);
		if (claimed <= 0)
			return claimed;
		if (!job->copied && compress(worker, call, &job->frame))
			return -1;
	}
}

static int run_batch(struct packer *self, struct sets_call *call)
{
	const struct sets_plan *plan = self->plan;
	size_t block_size = plan->index.shape.block_size, left = 0;
	size_t width = MIN(sets_processors(), WORKERS_MAX);
	int64_t size = plan->content->stat.size;

	self->batch = MIN(MAX(BATCH_BYTES / block_size, 4 * width),
			  MIN(BATCH_BYTES_MAX / block_size, JOBS_MAX));
	for (size_t i = self->next; i < plan->index.count && left < width; i++)
		left += plan->fates[i] != SETS_STAYS;
	if (!self->ended)
		left += size == SETS_NO_SIZE ? width
					     : (size_t)(size - self->offset) / block_size + 1;
	width = MIN(width, left);
	self->job_count = self->jobs_sent = 0;
	return width ? sets_task_each(call, width, (unsigned)width, work, self) : 0;
}

/* Enter a frame that is about to be sent in the index. */
static int place(struct packer *self, struct sets_call *call, size_t number,
		 struct sets_block block)
{
	block.at = self->index.end;
	self->index.end += block.stored + block.slack;
	if (number >= self->plan->index.count)
		return sets_index_add(call, &self->index, block);
	block.start = self->index.blocks[number].start;
	self->index.blocks[number] = block;
	return 0;
}

static int send_job(struct packer *self, struct sets_call *call, struct job *job)
{
	struct sets_buf *frame = &job->frame;
	struct sets_block block = {.length = job->length,
				   .stored = (int64_t)frame->length,
				   .check = sets_frame_check(frame->data + frame->length)};

	block.slack = slack_for(&self->index, block.length, block.stored);
	sets_index_slack(frame, block.slack, block.slack);
	self->out = frame;
	return place(self, call, job->number, block);
}

/* Returns 0 once the long frame is over. */
static ssize_t read_long(struct packer *self, struct sets_call *call, uint8_t *bytes, size_t length)
{
	ssize_t got = sets_stream_read(self->encoder, call, bytes, length);

	for (ssize_t i = MAX(got - 4, 0); i < got; i++) {
		memmove(self->long_end, self->long_end + 1, 3);
		self->long_end[3] = bytes[i];
	}
	if (got) {
		self->long_stored += got;
		return got;
	}
	sets_stream_close(self->encoder);
	self->encoder = NULL;

	int64_t size = self->plan->content->stat.size;
	struct sets_block block = {.length = self->rest.offset - self->offset,
				   .stored = self->long_stored,
				   .check = sets_frame_check(self->long_end + 4)};
	return size != SETS_NO_SIZE && size != self->rest.offset
		       ? wrong_size(call)
		       : place(self, call, SIZE_MAX, block);
}

static ssize_t packer_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			   size_t length)
{
	struct packer *self = (struct packer *)stream;
	ssize_t got;

	if (self->encoder && (got = read_long(self, call, bytes, length)))
		return got;
	if (!self->out || self->out_sent == self->out->length) {
		if (self->out == &self->trailer)
			return 0;
		if (self->jobs_sent == self->job_count && run_batch(self, call))
			return -1;
		if (!self->job_count) {
			sets_index_trailer(&self->index, &self->trailer);
			self->out = &self->trailer;
			self->plan->size = self->index.size;
		} else if (send_job(self, call, &self->jobs[self->jobs_sent++])) {
			return -1;
		}
		if (self->out->failed)
			return sets_fail_errno(call, ENOMEM);
		self->out_sent = 0;
	}
	length = MIN(length, self->out->length - self->out_sent);
	memcpy(bytes, self->out->data + self->out_sent, length);
	self->out_sent += length;
	return (ssize_t)length;
}

static void packer_close(struct sets_stream *stream)
{
	struct packer *self = (struct packer *)stream;

	for (int i = 0; i < JOBS_MAX; i++)
		sets_buf_free(&self->jobs[i].frame);
	for (int i = 0; i < WORKERS_MAX; i++) {
		ZSTD_freeCCtx(self->workers[i].context);
		sets_buf_free(&self->workers[i].plain);
	}
	sets_stream_close(self->encoder);
	sets_buf_free(&self->trailer);
	sets_index_free(&self->index);
	free(self);
}

static struct packer *packer_new(struct sets_call *call, struct sets_plan *plan)
{
	struct packer *self = malloc(sizeof(*self));

	if (!self)
		sets_fail_errno(call, ENOMEM);
	else
		*self = (struct packer){.stream = {packer_read, packer_close},
					.plan = plan,
					.index = {.shape = plan->index.shape,
						  .scattered = plan->index.scattered,
						  .end = plan->cut},
					.lock = PTHREAD_MUTEX_INITIALIZER,
					.offset = plan->index.size};
	return self;
}

struct sets_stream *sets_pack(struct sets_call *call, void *arg)
{
	struct sets_plan *plan = arg;
	struct packer *self = packer_new(call, plan);
	int64_t size = plan->content->stat.size;
	int result = 0;

	if (!self)
		return NULL;
	for (size_t i = 0; i < plan->index.count && !result; i++)
		result = sets_index_add(call, &self->index, plan->index.blocks[i]);
	if (!result && plan->index.shape.layout == SETS_STREAM &&
	    (size == SETS_NO_SIZE || size - self->offset > plan->index.shape.block_size)) {
		self->rest = sets_stream_of_file(plan->content, self->offset);
		self->encoder = sets_encode(call, &sets_codec_zstd, &self->rest.stream);
		self->ended = true;
		result = self->encoder ? 0 : -1;
	}
	if (!result)
		return &self->stream;
	packer_close(&self->stream);
	return NULL;
}

int sets_pack_changes(struct sets_call *call, struct sets_plan *plan, sets_frame_fn *each,
		      void *arg)
{
	struct packer *self = packer_new(call, plan);
	int result = 1;

	if (!self)
		return -1;
	self->ended = true;
	while (result > 0) {
		result = run_batch(self, call) ? -1 : self->job_count > 0;
		for (size_t i = 0; i < self->job_count && result > 0; i++)
			result = each(call, self->jobs[i].number, &self->jobs[i].frame, arg);
	}
	packer_close(&self->stream);
	return result;
}
