/*
 * Following polls through the API, so it works on every store.
 *
 * A file is known by the last bytes that were read from it, since few stores have inode numbers and
 * copying a log changes its own. When a name no longer has those bytes, the file is looked for
 * among its neighbours and finished there. If it is not found, that is reported.
 */
#include "config.h"

#include "common/follow.h"

#include "base/map.h"
#include "base/task.h"
#include "expand/spec.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/stat.h>

#define LOCAL_INTERVAL (100 * SETS_MS)
#define REMOTE_INTERVAL SETS_SECOND
/* A program goes on writing to its rotated log until it is told to reopen it. */
#define LINGER (60 * SETS_SECOND)
#define TAIL 1024
#define BLOCK (256 << 10)
#define AT_ONCE 32

/* A file that is being followed. */
struct track {
	char *name;
	struct sets_info info; /* as of the latest look */
	int64_t offset;	       /* how much has been read, held bytes included */
	char tail[TAIL];       /* the end of that */
	struct sets_buf held;  /* the start of a line */
	void *state;
	bool seen, replaced; /* in this poll: under its name there is it, or another file */
	int64_t retired;     /* if its name is not in the set, when to stop looking at it */
	STAILQ_ENTRY(track) next;
};

STAILQ_HEAD(tracks, track);

/* A member that has changed, or is new. */
struct sighting {
	struct sets_member *member;
	struct sets_info info;
	struct track *track;
	bool due;      /* it is in the group that is being opened */
	bool wanted;   /* it is in the set, rather than where a track has gone */
	int continues; /* as continues() returned */
};

struct complaint {
	bool renewed;
	char name[];
};

struct following {
	const struct sets_follower *follower;
	struct sets_map tracks, complaints; /* by name */
	struct sighting *sightings;
	size_t sighting_count, sighting_capacity;
	struct sets_buf suspects; /* names of what may be whole logs that we never saw */
	char *block;
	bool remote;
	bool alone;	 /* there is one file, so a part of a line cannot run into another's */
	bool incomplete; /* in this poll, a member's absence proves nothing */
	bool missed;
	int result;
};

static void *must(void *allocated)
{
	if (!allocated)
		sets_tool_die("memory exhausted");
	return allocated;
}

static void put(struct sets_map *map, const char *key, void *value)
{
	if (sets_map_put(map, key, value))
		must(NULL);
}

static bool out_of_time(void)
{
	return sets_tool.deadline && sets_now() >= sets_tool.deadline;
}

/* Report a failure once for as long as it lasts. */
static void complain(struct following *self, const struct sets_member *member)
{
	const char *name = sets_name(member);
	struct complaint *complaint = sets_map_get(&self->complaints, name);

	/* A growing file often changes between two requests, and the next poll gets it. */
	if (!complaint && (sets_errno(member) == ESTALE || out_of_time()))
		return;
	if (!complaint) {
		sets_tool_warn("%s: %s; still trying", name, sets_cause(member));
		complaint = must(malloc(sizeof(*complaint) + strlen(name) + 1));
		memcpy(complaint->name, name, strlen(name) + 1);
		put(&self->complaints, complaint->name, complaint);
	}
	complaint->renewed = true;
}

static void drop_old_complaints(struct following *self)
{
	struct sets_map kept = {0};
	size_t cursor = 0;

	for (struct complaint *at; (at = sets_map_next(&self->complaints, &cursor));) {
		if (!at->renewed) {
			free(at);
			continue;
		}
		at->renewed = false;
		put(&kept, at->name, at);
	}
	sets_map_free(&self->complaints, NULL);
	self->complaints = kept;
}

/* Pass on the first `length` held bytes. */
static void pass(struct following *self, struct track *track, size_t length)
{
	struct sets_buf *held = &track->held;

	if (!length)
		return;
	if (!self->result)
		self->result =
			self->follower->data(track->name, &track->state, held->data, length,
					     track->offset - held->length, self->follower->arg);
	memmove(held->data, held->data + length, held->length - length);
	sets_buf_truncate(held, held->length - length);
}

static void end_track(struct following *self, struct track *track)
{
	pass(self, track, track->held.length);
	if (track->state && self->follower->end)
		self->follower->end(track->state, self->follower->arg);
	sets_buf_free(&track->held);
	free(track->name);
	free(track);
}

static void take_bytes(struct following *self, struct track *track, const char *bytes,
		       size_t length)
{
	size_t fresh = MIN(length, TAIL);
	const char *newline = memrchr(bytes, '\n', length);

	memmove(track->tail, track->tail + fresh, TAIL - fresh);
	memcpy(track->tail + TAIL - fresh, bytes + length - fresh, fresh);
	track->offset += length;
	sets_buf_add(&track->held, bytes, length);
	if (track->held.failed)
		must(NULL);
	if (!self->follower->lines && (self->alone || (!newline && track->held.length >= BLOCK)))
		pass(self, track, track->held.length);
	else if (newline)
		pass(self, track, track->held.length - (bytes + length - newline - 1));
}

/* Read what is new, but not for ever: the other files get their turn. */
static void drain(struct following *self, struct track *track, const struct sighting *sighting)
{
	int64_t size = sighting->info.size;
	ssize_t got = BLOCK;

	track->seen = true;
	track->retired = sighting->wanted ? 0 : sets_now() + LINGER;
	while (got == BLOCK && !self->result && (size <= 0 || track->offset < size) &&
	       !out_of_time()) {
		got = sets_pread(sighting->member, self->block, BLOCK, track->offset);
		if (got > 0)
			take_bytes(self, track, self->block, got);
	}
	if (got < 0)
		complain(self, sighting->member);
	else
		track->info = sighting->info;
	if (!track->held.length)
		sets_buf_free(&track->held);
}

/* 1 if the member has the track's last bytes in their place, 0 if not, -1 on failure. */
static int continues(const struct track *track, struct sets_member *member)
{
	char bytes[TAIL];
	ssize_t length = MIN(track->offset, TAIL);
	ssize_t got = sets_pread(member, bytes, length ? length : 1, track->offset - length);

	if (got < 0)
		return sets_errno(member) == ENOENT ? 0 : -1;
	return got >= length && !memcmp(bytes, track->tail + TAIL - length, length);
}

static bool is_unchanged(const struct track *track, const struct sets_info *info)
{
	return info->size == track->offset && info->mtime == track->info.mtime &&
	       info->mtime != SETS_UNKNOWN_TIME && info->ino == track->info.ino;
}

/* Takes the member. */
static void sight(struct following *self, struct sets_member *member, bool wanted)
{
	if (sets_traits(member) & SETS_IS_STDIN)
		sets_tool_die("--follow needs files: standard input is always read to its end");
	const struct sets_info *info = sets_errno(member) ? NULL : sets_info(member, true);
	struct track *track = sets_map_get(&self->tracks, sets_name(member));

	self->remote |= info && !(sets_traits(member) & SETS_IS_LOCAL);
	if (!info) {
		bool absent = sets_errno(member) == ENOENT;
		self->incomplete |= !absent;
		self->remote |= !absent;
		if (!absent || (wanted && !track))
			complain(self, member);
	} else if (track && is_unchanged(track, info)) {
		track->seen = true;
		track->retired = wanted ? 0 : track->retired;
	} else {
		if (self->sighting_count == self->sighting_capacity) {
			self->sighting_capacity = 2 * self->sighting_capacity + AT_ONCE;
			self->sightings =
				must(reallocarray(self->sightings, self->sighting_capacity,
						  sizeof(*self->sightings)));
		}
		self->sightings[self->sighting_count++] = (struct sighting){
			.member = member, .info = *info, .track = track, .wanted = wanted};
		if (track)
			track->seen = true;
		return;
	}
	sets_release(member);
}

static struct sets_set *open_aside(const char *const *specs, size_t count, unsigned flags)
{
	struct sets_options *options = must(sets_options_new());
	struct sets_error error;

	sets_options_flags(options, flags | SETS_ONE_PASS | SETS_DETAILS);
	if (sets_tool.deadline)
		sets_options_max_time(options, MAX(1, sets_tool.deadline - sets_now()));
	struct sets_set *set = sets_open_list(specs, count, options, &error);
	if (!set)
		sets_tool_die("%s", error.message);
	sets_options_free(options);
	return set;
}

/* The retired tracks that are still worth a look, as a set; or NULL. */
static struct sets_set *open_retired(struct following *self)
{
	const char **names = must(calloc(self->tracks.count + 1, sizeof(*names)));
	size_t count = 0, cursor = 0;

	for (struct track *track; (track = sets_map_next(&self->tracks, &cursor));) {
		if (track->seen || !track->retired)
			continue;
		if (track->retired > sets_now()) {
			names[count++] = track->name;
		} else {
			/* It is kept, so that it is not read again should it rejoin the set. */
			pass(self, track, track->held.length);
			track->seen = true;
		}
	}
	struct sets_set *set = count ? open_aside(names, count, SETS_LITERAL) : NULL;
	free(names);
	return set;
}

static int probe(struct sets_call *call, size_t index, void *first)
{
	static const struct track unread;
	struct sighting *sighting = (struct sighting *)first + index;

	(void)call;
	if (sighting->due)
		sighting->continues =
			continues(sighting->track ? sighting->track : &unread, sighting->member);
	return 0;
}

/*
 * Give each sighting that has a track, or each that has none, to `use`, which says whether it is
 * done with. They come in order, but several are opened at once.
 */
static void each_sighting(struct following *self, bool tracked,
			  bool (*use)(struct following *self, struct sighting *sighting))
{
	struct sets_call call;

	sets_call_init(&call);
	for (size_t first = 0; first < self->sighting_count && !self->result; first += AT_ONCE) {
		struct sighting *group = self->sightings + first;
		size_t count = MIN(AT_ONCE, self->sighting_count - first);
		for (struct sighting *at = group; at < group + count; at++)
			at->due = at->member && !at->track == !tracked;
		sets_task_each(&call, count, self->remote ? count : 1, probe, group);
		for (struct sighting *at = group; at < group + count; at++) {
			if (at->due && at->continues < 0)
				complain(self, at->member);
			if (at->due && (at->continues < 0 || use(self, at))) {
				sets_release(at->member);
				at->member = NULL;
			}
		}
	}
}

static bool use_if_continued(struct following *self, struct sighting *sighting)
{
	struct track *track = sighting->track;

	/* With neither bytes nor an inode, only its neighbours can tell that it was rotated. */
	if (sighting->continues && sighting->info.ino == track->info.ino &&
	    (track->offset || track->info.ino || !sighting->info.size)) {
		drain(self, track, sighting);
		return true;
	}
	sighting->track = NULL;
	track->seen = false;
	track->replaced = true;
	return !sighting->wanted;
}

static bool use_as_new(struct following *self, struct sighting *sighting)
{
	const char *name = sets_name(sighting->member);
	struct track *track = sets_map_get(&self->tracks, name);

	if (track) {
		/* A file that we knew has come to this name. */
		track->retired = 0;
		return true;
	}
	track = must(calloc(1, sizeof(*track)));
	track->name = must(strdup(name));
	put(&self->tracks, track->name, track);
	drain(self, track, sighting);
	return true;
}

/* For logs/app.log, the set logs/app*. */
static struct sets_set *open_neighbours(const char *name)
{
	const char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name;
	char *stem = must(strndup(name, base - name + !!*base + strcspn(base + !!*base, ".?")));
	struct sets_buf spec = {0};

	sets_spec_escape(&spec, stem, false);
	sets_buf_puts(&spec, "*");
	struct sets_set *set = open_aside(&(const char *){must(spec.data)}, 1, 0);
	sets_buf_free(&spec);
	free(stem);
	return set;
}

/* How likely a neighbour is to be the track's file, if it has its bytes; 0 if it cannot be. */
static int likelihood(const struct track *track, const char *name, const struct sets_info *info)
{
	if (!S_ISREG(info->mode) || (info->size != SETS_UNKNOWN_SIZE && info->size < track->offset))
		return 0;
	if (info->ino && info->ino == track->info.ino)
		return 3;
	return !strcmp(name, track->name) ? 2 : track->offset > 0;
}

static bool is_suspect(const struct track *track, const char *name, const struct sets_info *info)
{
	size_t length = strlen(track->name);

	return !track->retired && S_ISREG(info->mode) && info->size &&
	       !strncmp(name, track->name, length) && name[length] &&
	       info->mtime >= track->info.mtime + !track->offset;
}

/* Finish a track wherever its file now is. False if it is nowhere. */
static bool find_again(struct following *self, struct track *track)
{
	struct sets_set *set = open_neighbours(track->name);
	struct sighting best = {0};
	int best_score = 0;

	for (struct sets_member *member; (member = sets_digest(set)); sets_release(member)) {
		const char *name = sets_name(member);
		const struct sets_info *info = sets_errno(member) ? NULL : sets_info(member, true);
		const struct track *owner = sets_map_get(&self->tracks, name);
		if (!info || (owner && !(owner->retired && owner->retired <= sets_now())))
			continue;
		struct sighting candidate = {.member = member, .info = *info};
		if (is_suspect(track, name, info))
			sets_buf_add(&self->suspects, name, strlen(name) + 1);
		int score = likelihood(track, name, info);
		if (score > best_score && continues(track, member) > 0) {
			member = best.member;
			best = candidate;
			best_score = score;
		}
	}
	if (best.member) {
		struct track *former = sets_map_remove(&self->tracks, sets_name(best.member));
		if (former)
			end_track(self, former);
		/* What was written under the old name is shown under it. */
		drain(self, track, &best);
		free(track->name);
		track->name = must(strdup(sets_name(best.member)));
		put(&self->tracks, track->name, track);
		sets_release(best.member);
	}
	sets_close(set);
	return best_score;
}

/* Deal with the tracks whose names no longer lead to their files. */
static void chase(struct following *self)
{
	struct tracks lost = STAILQ_HEAD_INITIALIZER(lost);
	struct track *track;

	for (size_t cursor = 0; (track = sets_map_next(&self->tracks, &cursor));) {
		if (track->seen || (self->incomplete && !track->replaced))
			continue;
		/* Retired ones are the older. */
		if (track->retired)
			STAILQ_INSERT_HEAD(&lost, track, next);
		else
			STAILQ_INSERT_TAIL(&lost, track, next);
	}
	STAILQ_FOREACH (track, &lost, next)
		sets_map_remove(&self->tracks, track->name);
	while ((track = STAILQ_FIRST(&lost))) {
		STAILQ_REMOVE_HEAD(&lost, next);
		if (find_again(self, track))
			continue;
		if (!track->retired && !out_of_time()) {
			sets_tool_warn(
				"%s: %s; whatever followed its first %" PRId64 " bytes was missed",
				track->name, track->replaced ? "truncated or replaced" : "removed",
				track->offset);
			self->missed = true;
		}
		end_track(self, track);
	}
}

static void report_suspects(struct following *self)
{
	const struct sets_buf *names = &self->suspects;

	for (size_t at = 0; at < names->length; at += strlen(names->data + at) + 1) {
		if (sets_map_get(&self->tracks, names->data + at))
			continue;
		sets_tool_warn(
			"%s: may have been written and rotated between two looks, and missed",
			names->data + at);
		self->missed = true;
	}
	sets_buf_free(&self->suspects);
}

static void poll_set(struct following *self, struct sets_set *set)
{
	struct sets_member *member;
	struct track *track;
	size_t files = 0;

	self->incomplete = false;
	for (size_t cursor = 0; (track = sets_map_next(&self->tracks, &cursor));)
		track->seen = track->replaced = false;
	for (; (member = sets_digest(set)); files++)
		sight(self, member, true);
	struct sets_set *retired = open_retired(self);
	while (retired && (member = sets_digest(retired)))
		sight(self, member, false);
	self->alone = files == 1 && !retired;

	each_sighting(self, true, use_if_continued);
	if (!self->result && !out_of_time())
		chase(self);
	each_sighting(self, false, use_as_new);
	report_suspects(self);
	if (!out_of_time())
		drop_old_complaints(self);

	while (self->sighting_count)
		sets_release(self->sightings[--self->sighting_count].member);
	sets_close(retired);
}

int sets_follow(char *const *operands, size_t count, const struct sets_request *request,
		const struct sets_follower *follower)
{
	struct following self = {.follower = follower, .block = must(malloc(BLOCK))};
	struct sets_request detailed = *request;
	int status = 0;

	detailed.flags |= SETS_DETAILS;
	for (sets_tool.polling = true; sets_tool.polling;) {
		struct sets_set *set = sets_tool_open(operands, count, &detailed);
		struct sets_call call;

		poll_set(&self, set);
		if (follower->idle)
			follower->idle(follower->arg);
		sets_call_init(&call);
		call.deadline = sets_tool.deadline;
		sets_tool.polling =
			!self.result &&
			!sets_call_sleep(&call, self.remote ? REMOTE_INTERVAL : LOCAL_INTERVAL) &&
			!out_of_time();
		status = sets_tool_close(set, 0);
	}

	struct track *track;
	for (size_t cursor = 0; (track = sets_map_next(&self.tracks, &cursor));)
		end_track(&self, track);
	bool trouble = status || self.missed || self.complaints.count;
	sets_map_free(&self.tracks, NULL);
	sets_map_free(&self.complaints, free);
	free(self.sightings);
	free(self.block);
	return self.result ? self.result : -trouble;
}
