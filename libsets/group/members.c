/* A group's members: reaching one, asking several at once, and knowing how each has fared. */
#include "config.h"

#include "group/parts.h"

#include "base/task.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#define MARKER_MAX 4096
#define PATIENCE (2 * SETS_SECOND)
#define MEASURED_MIN (1 << 20)

/* One member */

/* It frees path. */
static char *full_path(struct sets_store_group *group, unsigned member, struct sets_call *call,
		       char *path)
{
	char *full = path ? sets_path_join(group->members[member].root, path) : NULL;

	free(path);
	if (!full)
		sets_fail_errno(call, ENOMEM);
	return full;
}

int sets_replica_open(struct sets_store_group *group, unsigned member, struct sets_call *call,
		      char *path, unsigned flags, struct sets_file **file)
{
	char *full = full_path(group, member, call, path);
	int result =
		full ? sets_store_open(group->members[member].store, call, full, flags, file) : -1;

	free(full);
	return result;
}

int sets_replica_stat(struct sets_store_group *group, unsigned member, struct sets_call *call,
		      char *path, struct sets_stat *st)
{
	char *full = full_path(group, member, call, path);
	int result = full ? sets_store_stat(group->members[member].store, call, full, 0, st) : -1;

	free(full);
	return result;
}

static bool lacks_directory(const struct sets_store *store, const struct sets_call *call)
{
	/* To FTP a missing directory is a refusal. */
	return call->error == ENOENT || (call->error == EACCES && store->remote);
}

/* Make the directory that is the first `length` bytes of a path, and those above it. */
static int make_directory(struct sets_store *store, struct sets_call *call, char *full,
			  size_t length)
{
	char *slash = memrchr(full, '/', length), saved = full[length];
	int result = 0;

	full[length] = '\0';
	for (int tries = 0; length && tries < 2; tries++) {
		result = sets_store_mkdir(store, call, full, 0755) && call->error != EEXIST;
		if (!result || tries || !slash || !lacks_directory(store, call) ||
		    make_directory(store, call, full, (size_t)(slash - full)))
			break;
	}
	full[length] = saved;
	return result ? -1 : 0;
}

/* What is written where a disk was until a moment ago would be hidden when the disk came back. */
static int check_still_marked(struct sets_store_group *group, unsigned member,
			      struct sets_call *call)
{
	struct sets_call fresh = *call;

	if (member == group->count)
		return 0;
	fresh.fresh_after = sets_wall();
	if ((sets_group_standing(group).founded & SETS_BIT(member)) &&
	    sets_replica_check(group, member, &fresh, sets_now()))
		return sets_fail_as(call, &fresh);
	return group->admitting || (sets_group_standing(group).writable & SETS_BIT(member))
		       ? 0
		       : sets_fail(call, EIO, "it has been emptied or unmounted");
}

static bool made_parent(struct sets_store_group *group, unsigned member, struct sets_call *call,
			char *full)
{
	struct sets_store *store = group->members[member].store;
	const char *slash = strrchr(full, '/');

	return slash && lacks_directory(store, call) && !check_still_marked(group, member, call) &&
	       !make_directory(store, call, full, (size_t)(slash - full));
}

int sets_replica_mkdir(struct sets_store_group *group, unsigned member, struct sets_call *call,
		       char *path)
{
	char *full = full_path(group, member, call, path);
	int result =
		full ? make_directory(group->members[member].store, call, full, strlen(full)) : -1;

	free(full);
	return result;
}

static int put(struct sets_store_group *group, unsigned member, struct sets_call *call, char *path,
	       struct sets_file *content, bool is_text)
{
	struct sets_store *store = group->members[member].store;
	struct sets_change change = sets_change_of(content);
	bool marker = path && !strcmp(path, SETS_MARKER_FILE);
	char *full = full_path(group, member, call, path);
	struct sets_stat st;

	change.durable = true;
	change.own_name = !marker;
	/* A copy may be the only one. A head is small, and goes to most of the stores. */
	change.self_checking = is_text && !marker;
	bool failed = !full ||
		      (!store->remote && !marker && check_still_marked(group, member, call)) ||
		      (sets_store_commit(store, call, full, &change, &st) &&
		       (!made_parent(group, member, call, full) ||
			sets_store_commit(store, call, full, &change, &st)));
	free(full);
	return failed ? -1 : 0;
}

int sets_replica_put(struct sets_store_group *group, unsigned member, struct sets_call *call,
		     char *path, struct sets_file *content)
{
	return put(group, member, call, path, content, false);
}

int sets_replica_put_text(struct sets_store_group *group, unsigned member, struct sets_call *call,
			  char *path, const struct sets_buf *text)
{
	struct sets_file *content =
		text->failed ? NULL : sets_file_of_bytes(call, text->data, text->length);

	if (!content) {
		free(path);
		return sets_fail_errno(call, ENOMEM);
	}
	int result = put(group, member, call, path, content, true);
	sets_file_close(content);
	return result;
}

int sets_replica_link(struct sets_store_group *group, unsigned member, struct sets_call *call,
		      char *from, char *to)
{
	struct sets_store *store = group->members[member].store;
	char *source = full_path(group, member, call, from);
	char *full = full_path(group, member, call, to);
	bool failed =
		!source || !full ||
		(sets_store_link(store, call, source, full) &&
		 (!made_parent(group, member, call, full) ||
		  sets_store_link(store, call, source, full))) ||
		/* An old copy that has no head yet would be taken for garbage. */
		sets_store_set_attributes(
			store, call, full,
			&(struct sets_attributes){0, SETS_NO_OWNER, SETS_NO_OWNER, sets_wall()}) ||
		sets_store_sync(store, call, full);

	free(source);
	free(full);
	return failed ? -1 : 0;
}

int sets_replica_remove(struct sets_store_group *group, unsigned member, struct sets_call *call,
			char *path, bool directory)
{
	char *full = full_path(group, member, call, path);
	bool failed =
		!full || (sets_store_remove(group->members[member].store, call, full, directory) &&
			  call->error != ENOENT);

	free(full);
	return failed ? -1 : 0;
}

/* Health */

static bool is_unreachable(const struct sets_call *call)
{
	static const int errors[] = {ETIMEDOUT,	 ECONNREFUSED, EHOSTUNREACH,
				     ECONNRESET, ENETUNREACH,  EBUSY};

	for (size_t i = 0; i < SETS_COUNT(errors); i++)
		if (call->error == errors[i])
			return true;
	return call->transient;
}

void sets_replica_failed(struct sets_store_group *group, unsigned member,
			 const struct sets_call *failed)
{
	struct sets_replica *self = &group->members[member];

	if (failed->error == ECANCELED || failed->offline)
		return;
	pthread_mutex_lock(&group->lock);
	self->suspect |= member < group->count && is_unreachable(failed);
	self->error = failed->error;
	memcpy(self->cause, failed->cause, sizeof(self->cause));
	pthread_mutex_unlock(&group->lock);
}

void sets_group_suspect(struct sets_store_group *group, sets_mask silent)
{
	pthread_mutex_lock(&group->lock);
	for (silent &= group->stores; silent;) {
		struct sets_replica *self = &group->members[sets_mask_take(&silent)];

		self->error = self->suspect ? self->error : 0;
		self->suspect = true;
	}
	pthread_mutex_unlock(&group->lock);
}

void sets_replica_measured(struct sets_store_group *group, unsigned member, int64_t bytes,
			   int64_t time)
{
	struct sets_replica *self = &group->members[member];

	if (bytes < MEASURED_MIN)
		return;
	double pace = (double)time / (double)bytes;
	pthread_mutex_lock(&group->lock);
	self->pace = self->pace > 0 ? (self->pace + pace) / 2 : pace;
	pthread_mutex_unlock(&group->lock);
}

/* A member whose pace is not known seems fast, and so gets measured. */
unsigned sets_group_fastest(struct sets_store_group *group, sets_mask among, int64_t bytes)
{
	unsigned best = sets_mask_first(among);
	double least = 0;

	pthread_mutex_lock(&group->lock);
	while (among) {
		unsigned member = sets_mask_take(&among);
		const struct sets_replica *self = &group->members[member];
		/* One that has yet to answer is slower than those that have. */
		int64_t latency =
			self->latency || member == group->count ? self->latency : PATIENCE;
		int64_t silence = self->asking ? sets_now() - self->heard : 0;
		double cost = (double)MAX(latency, silence) + self->pace * (double)bytes +
			      (self->suspect ? (double)INT64_MAX : 0);

		if (member == best || cost < least) {
			best = member;
			least = cost;
		}
	}
	pthread_mutex_unlock(&group->lock);
	return best;
}

static int read_marker(struct sets_store_group *group, unsigned member, struct sets_call *call,
		       struct sets_buf *text)
{
	struct sets_file *file = NULL;
	bool failed = sets_replica_open(group, member, call, strdup(SETS_MARKER_FILE), 0, &file) ||
		      sets_file_slurp(file, call, MARKER_MAX, text);

	sets_file_close(file);
	return failed && call->error != ENOENT ? -1 : 0;
}

/* The journal's marker names the stores, so that if all vanish they are not taken for new ones. */
static void print_own_marker(const struct sets_store_group *group, struct sets_buf *text)
{
	for (unsigned i = 0; i < group->count; i++)
		sets_buf_printf(text, "%s\n", group->members[i].address);
	sets_buf_truncate(text, MARKER_MAX);
}

void sets_group_recollect(struct sets_store_group *group, struct sets_call call)
{
	struct sets_buf found = {0}, expected = {0};

	print_own_marker(group, &expected);
	group->established = !read_marker(group, group->count, &call, &found) && found.data &&
			     expected.data && !strcmp(found.data, expected.data);
	sets_buf_free(&found);
	sets_buf_free(&expected);
}

static void set_marker(struct sets_store_group *group, unsigned member, struct sets_call call,
		       unsigned stores, int64_t when)
{
	struct sets_replica *self = &group->members[member];
	struct sets_buf text = {0};

	pthread_mutex_lock(&group->lock);
	if (when >= self->marker_read) {
		self->marker = stores;
		self->marker_read = when;
	}
	bool first = stores && !group->established;
	if (first)
		group->established = when;
	pthread_mutex_unlock(&group->lock);
	if (!first)
		return;
	print_own_marker(group, &text);
	sets_replica_put_text(group, group->count, &call, strdup(SETS_MARKER_FILE), &text);
	sets_buf_free(&text);
}

int sets_replica_check(struct sets_store_group *group, unsigned member, struct sets_call *call,
		       int64_t fresh)
{
	struct sets_buf text = {0};
	int64_t began = sets_now();

	pthread_mutex_lock(&group->lock);
	bool known = group->members[member].marker && group->members[member].marker_read >= fresh;
	pthread_mutex_unlock(&group->lock);
	if (known)
		return 0;
	int result = read_marker(group, member, call, &text);
	int stores = text.data ? sets_marker_parse(text.data) : 0;
	sets_buf_free(&text);
	if (stores < 0)
		return sets_fail(call, ENOTSUP, "its format is that of a later libsets");
	if (!result)
		set_marker(group, member, *call, (unsigned)stores, began);
	return result;
}

static int mark(struct sets_group_round *round, unsigned member, struct sets_call *call)
{
	struct sets_store_group *group = round->group;
	struct sets_buf text = {0};

	sets_marker_print(group->count, &text);
	int result = sets_replica_put_text(group, member, call, strdup(SETS_MARKER_FILE), &text);
	sets_buf_free(&text);
	if (!result)
		set_marker(group, member, *call, group->count, sets_now());
	return result;
}

int sets_group_mark(struct sets_store_group *group, struct sets_call *call, sets_mask members)
{
	struct sets_group_round *round = sets_round_new(group, call, sizeof(*round), mark, NULL);
	sets_mask done = 0, good = 0;
	int more;

	if (!round)
		return -1;
	group->admitting++;
	sets_round_ask(round, members, true);
	while ((more = sets_round_wait(round, call, members, 0, &done, &good)) > 0)
		;
	group->admitting--;
	sets_round_release(round);
	if (!more && good != members)
		return sets_group_blame(group, call, members & ~good, "a store cannot be marked");
	return more;
}

/* Quorums */

struct sets_group_standing sets_group_standing(struct sets_store_group *group)
{
	struct sets_group_standing standing = {0};
	sets_mask blank = 0;

	pthread_mutex_lock(&group->lock);
	for (unsigned i = 0; i < group->count; i++) {
		const struct sets_replica *self = &group->members[i];

		standing.suspect |= self->suspect ? SETS_BIT(i) : 0;
		standing.founded |= self->marker ? SETS_BIT(i) : 0;
		blank |= !self->marker && self->marker_read ? SETS_BIT(i) : 0;
		if (self->marker == group->count)
			standing.marked |= SETS_BIT(i);
		else
			standing.former = MAX(standing.former, self->marker);
	}
	standing.established = group->established;
	pthread_mutex_unlock(&group->lock);
	standing.writable = group->stores & ~(standing.established && !standing.former ? blank : 0);
	return standing;
}

static unsigned quorum_of(unsigned stores)
{
	return stores - stores / 2;
}

/*
 * A store that has no marker may have lost all that it was told. While markers give another number
 * of stores, majorities of that number and of this one must both be met.
 */
bool sets_group_is_quorum(struct sets_store_group *group, sets_mask stores)
{
	struct sets_group_standing standing = sets_group_standing(group);

	stores &= group->stores;
	if (!standing.established)
		return sets_mask_count(stores) >= group->majority;
	return sets_mask_count(stores & standing.marked) >= quorum_of(group->count) ||
	       (standing.former && stores == group->stores &&
		sets_mask_count(standing.founded) >= MIN(quorum_of(standing.former), group->count));
}

bool sets_group_is_majority(struct sets_store_group *group, sets_mask stores)
{
	return (stores & group->stores) == group->stores ||
	       sets_mask_count(stores & sets_group_standing(group).marked) >= group->majority;
}

/* With the lock. */
static const char *ailment(const struct sets_store_group *group, unsigned member, bool blank)
{
	const struct sets_replica *self = &group->members[member];

	if (blank && !self->suspect && member < group->count && !self->marker && self->marker_read)
		return "it is new, emptied or not mounted; 'sets repair' fills it";
	return self->error ? self->cause : "no answer";
}

/* Most errors of a member would be taken for something about the file. */
static int error_of(const struct sets_replica *self)
{
	switch (self->error) {
	case ENOSPC:
	case EDQUOT:
	case EROFS:
	case ETIMEDOUT:
		return self->error;
	case EACCES:
	case EKEYREJECTED:
	case EKEYEXPIRED:
		return EACCES;
	default:
		return self->suspect ? EHOSTUNREACH : EIO;
	}
}

int sets_group_blame(struct sets_store_group *group, struct sets_call *call, sets_mask missing,
		     const char *format, ...)
{
	struct sets_group_standing standing = sets_group_standing(group);
	char text[SETS_CAUSE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!missing)
		return sets_fail(call, EIO, "%s", text);

	unsigned member = sets_mask_first(missing);
	const struct sets_replica *self = &group->members[member];
	pthread_mutex_lock(&group->lock);
	int error = error_of(self);
	sets_fail(call, error, "%s (%s: %s)", text, self->address,
		  ailment(group, member, !(standing.writable & SETS_BIT(member))));
	pthread_mutex_unlock(&group->lock);
	return -1;
}

void sets_group_status(struct sets_store_group *group, struct sets_buf *text)
{
	struct sets_group_standing standing = sets_group_standing(group);

	pthread_mutex_lock(&group->lock);
	for (sets_mask ill = standing.suspect | (group->stores & ~standing.writable); ill;) {
		unsigned member = sets_mask_take(&ill);

		sets_buf_printf(text, "group %s: %s: %s\n", group->name,
				group->members[member].address, ailment(group, member, true));
	}
	pthread_mutex_unlock(&group->lock);
	if (standing.former)
		sets_buf_printf(text,
				"group %s: it had %u stores, and needs all its %u until 'sets "
				"repair'\n",
				group->name, standing.former, group->count);
}

/* Rounds */

static pthread_mutex_t rounds_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t rounds_ended = PTHREAD_COND_INITIALIZER;
static unsigned rounds;
static atomic_bool quiescing;

static void count_rounds(int change)
{
	pthread_mutex_lock(&rounds_lock);
	rounds += (unsigned)change;
	if (!rounds)
		pthread_cond_broadcast(&rounds_ended);
	pthread_mutex_unlock(&rounds_lock);
}

void sets_groups_quiesce(void)
{
	struct sets_call call = {.deadline = sets_now() + 5 * SETS_SECOND};

	quiescing = true;
	pthread_mutex_lock(&rounds_lock);
	while (rounds && !sets_call_wait(&call, &rounds_ended, &rounds_lock))
		;
	pthread_mutex_unlock(&rounds_lock);
	quiescing = false;
}

void *sets_round_new(struct sets_store_group *group, struct sets_call *call, size_t size,
		     int (*ask)(struct sets_group_round *, unsigned, struct sets_call *),
		     void (*destroy)(struct sets_group_round *))
{
	struct sets_group_round *round = calloc(1, size);
	struct sets_call *kept = round ? sets_call_keep(call) : NULL;

	if (!kept) {
		free(round);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	kept->stop = &quiescing;
	/* A member's cache must not answer in its place. */
	kept->eventual = kept->hotspot = false;
	kept->fresh_after = call->offline ? 1 : sets_wall();
	*round = (struct sets_group_round){
		.ask = ask,
		.destroy = destroy,
		.group = (struct sets_store_group *)sets_store_hold(&group->store),
		.call = kept,
		.references = 1,
		.news = PTHREAD_COND_INITIALIZER,
		.began = sets_now()};
	count_rounds(1);
	return round;
}

void sets_round_release(struct sets_group_round *round)
{
	struct sets_store_group *group = round->group;

	pthread_mutex_lock(&group->lock);
	bool last = !--round->references;
	pthread_mutex_unlock(&group->lock);
	if (!last)
		return;
	if (round->destroy)
		round->destroy(round);
	pthread_cond_destroy(&round->news);
	free(round->call);
	free(round);
	sets_store_release(&group->store);
	count_rounds(-1);
}

static void ask_one(struct sets_group_round *round)
{
	struct sets_store_group *group = round->group;
	struct sets_call call = *round->call;

	pthread_mutex_lock(&group->lock);
	unsigned member = sets_mask_first(round->asked & ~round->started);
	round->started |= SETS_BIT(member);
	pthread_mutex_unlock(&group->lock);

	int result = round->ask(round, member, &call);
	if (result)
		sets_replica_failed(group, member, &call);
	pthread_mutex_lock(&group->lock);
	group->members[member].asking--;
	group->members[member].heard = sets_now();
	group->members[member].suspect &= result || call.offline;
	round->done |= SETS_BIT(member);
	round->good |= result ? 0 : SETS_BIT(member);
	pthread_cond_broadcast(&round->news);
	pthread_mutex_unlock(&group->lock);
}

static void ask_and_release(void *round)
{
	ask_one(round);
	sets_round_release(round);
}

void sets_round_ask(struct sets_group_round *round, sets_mask members, bool insist)
{
	struct sets_store_group *group = round->group;
	unsigned count = 0;

	pthread_mutex_lock(&group->lock);
	for (members &= ~round->asked; members;) {
		unsigned member = sets_mask_take(&members);
		struct sets_replica *self = &group->members[member];

		if (self->suspect && self->asking && !insist)
			continue;
		if (!self->asking++)
			self->heard = sets_now();
		round->asked |= SETS_BIT(member);
		round->references++;
		count++;
	}
	pthread_mutex_unlock(&group->lock);
	while (count--)
		if (sets_task_start(ask_and_release, round)) {
			ask_one(round);
			/* Never the last reference: the caller has one. */
			pthread_mutex_lock(&group->lock);
			round->references--;
			pthread_mutex_unlock(&group->lock);
		}
}

int sets_round_wait(struct sets_group_round *round, struct sets_call *call, sets_mask awaited,
		    int64_t until, sets_mask *done, sets_mask *good)
{
	struct sets_store_group *group = round->group;
	struct sets_call patient = *call;
	bool impatient = until && (!call->deadline || until < call->deadline);
	int result = 0;

	patient.deadline = impatient ? until : call->deadline;
	pthread_mutex_lock(&group->lock);
	awaited &= round->asked & ~*done;
	while (awaited && !(awaited & round->done) && !result)
		result = sets_call_wait(&patient, &round->news, &group->lock);
	*done = round->done;
	*good = round->good;
	pthread_mutex_unlock(&group->lock);
	bool late = result && impatient && patient.error == ETIMEDOUT;
	sets_group_suspect(group, late ? awaited & ~*done : 0);
	if (result && !late)
		return sets_fail_as(call, &patient);
	return (awaited & *done) != 0;
}

int64_t sets_patience(int64_t began, const struct sets_call *call)
{
	int64_t now = sets_now(), patience = PATIENCE + 4 * (now - began);

	return now + (call->max_time ? MIN(patience, call->max_time) : patience);
}
