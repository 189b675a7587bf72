/* What the files of a group share. group.h maps them. */
#ifndef SETS_GROUP_PARTS_H
#define SETS_GROUP_PARTS_H

#include "base/map.h"
#include "group/format.h"
#include "group/group.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A set of members, a bit each. The journal comes after the stores. */
typedef uint64_t sets_mask;

#define SETS_REPLICAS_MAX (SETS_GROUP_STORES_MAX + 1)
#define SETS_BIT(member) ((sets_mask)1 << (member))
#define SETS_HEADS_KEPT 1024
/* With the index of a store after it, the path to settle for one that missed the founding. */
#define SETS_JOINING SETS_MARKER_FILE "/"
/* How often a lookup is repeated because other writers overtook it. */
#define SETS_RACES_MAX 8
/* How old a lookup may be that only guides a write, which is checked by another. */
#define SETS_GUIDE_AGE (10 * SETS_SECOND)

static inline unsigned sets_mask_count(sets_mask mask)
{
	return (unsigned)__builtin_popcountll(mask);
}

static inline unsigned sets_mask_first(sets_mask mask)
{
	return (unsigned)__builtin_ctzll(mask);
}

/* Take the first member out of a set that has one. */
static inline unsigned sets_mask_take(sets_mask *mask)
{
	unsigned member = sets_mask_first(*mask);

	*mask &= *mask - 1;
	return member;
}

struct sets_replica {
	struct sets_store *store;
	char *root;
	char *address; /* as it may be printed */
	char site[SETS_SITE_MAX];
	sets_mask neighbours; /* the members at its site, itself included */
	uint64_t key;	      /* the same on every machine */

	/* The rest is under the group's lock. */
	unsigned marker; /* the number of stores that its marker gave, or 0 if it had none */
	int64_t marker_read;
	bool suspect; /* its last request failed, or outlasted our patience */
	unsigned asking;
	int64_t heard;	 /* when it last answered, or began to be asked */
	int64_t latency; /* of a lookup */
	double pace;	 /* nanoseconds a byte; 0 until it is measured */
	int error;
	char cause[SETS_CAUSE_MAX];
};

struct sets_kept_head {
	uint64_t key;
	struct sets_buf text;
};

struct sets_store_group {
	struct sets_store store;
	char *name;
	const struct sets_group_hooks *hooks;
	unsigned count, sites, majority;
	sets_mask stores, journal;
	unsigned rep_level, rep_sites;
	int sync_level;
	int64_t keep_removed;
	struct sets_replica members[SETS_REPLICAS_MAX];
	atomic_uint admitting; /* threads that may write to stores that have no marker */

	pthread_mutex_t lock;
	pthread_cond_t unlocked;
	int64_t established;	/* when a marker was first seen; 1 if by an earlier daemon; or 0 */
	struct sets_map locked; /* the paths that a thread is changing */
	struct sets_map known;	/* memory.c's */
	size_t known_extra;	/* room in that for a big directory */
	int64_t changed;	/* when we last changed a name */
	int64_t forgotten;	/* the last change that is no longer in it */
	struct sets_kept_head heads[SETS_HEADS_KEPT];
	struct sets_id tips[SETS_HEADS_KEPT]; /* versions of ours whose run may go on */
};

/* members.c */

/* Operations on one member. They take the path, a new string, and fail with ENOMEM for NULL. */
int sets_replica_open(struct sets_store_group *group, unsigned member, struct sets_call *call,
		      char *path, unsigned flags, struct sets_file **file);
int sets_replica_stat(struct sets_store_group *group, unsigned member, struct sets_call *call,
		      char *path, struct sets_stat *st);
/* These make the directories that are missing. */
int sets_replica_put(struct sets_store_group *group, unsigned member, struct sets_call *call,
		     char *path, struct sets_file *content);
int sets_replica_put_text(struct sets_store_group *group, unsigned member, struct sets_call *call,
			  char *path, const struct sets_buf *text);
int sets_replica_link(struct sets_store_group *group, unsigned member, struct sets_call *call,
		      char *from, char *to);
int sets_replica_mkdir(struct sets_store_group *group, unsigned member, struct sets_call *call,
		       char *path);
/* It succeeds if there is no such file. */
int sets_replica_remove(struct sets_store_group *group, unsigned member, struct sets_call *call,
			char *path, bool directory);

/* Learn from a request's failure, from silence, and from a transfer. */
void sets_replica_failed(struct sets_store_group *group, unsigned member,
			 const struct sets_call *failed);
void sets_group_suspect(struct sets_store_group *group, sets_mask silent);
void sets_replica_measured(struct sets_store_group *group, unsigned member, int64_t bytes,
			   int64_t time);

/* Read its marker, unless that was done since `fresh`, a sets_now(). */
int sets_replica_check(struct sets_store_group *group, unsigned member, struct sets_call *call,
		       int64_t fresh);
/* Learn from the journal whether these stores have been seen with markers before. */
void sets_group_recollect(struct sets_store_group *group, struct sets_call call);
/* Give these members the marker, at once. */
int sets_group_mark(struct sets_store_group *group, struct sets_call *call, sets_mask members);

/* Of those given, the member that is likely to move this many bytes soonest. */
unsigned sets_group_fastest(struct sets_store_group *group, sets_mask among, int64_t bytes);

struct sets_group_standing {
	sets_mask suspect;
	sets_mask marked;   /* for this number of stores: they count towards a majority */
	sets_mask writable; /* all but those that seem to have been emptied */
	sets_mask founded;  /* marked for any number */
	bool established;   /* it has had markers, whether or not any can be found now */
	unsigned former;    /* the greatest other number, or 0 */
};

struct sets_group_standing sets_group_standing(struct sets_store_group *group);

/* Whether these stores must, between them, have heard of every write that was acknowledged. */
bool sets_group_is_quorum(struct sets_store_group *group, sets_mask stores);
/* Whether every quorum will hear of what these stores hold. */
bool sets_group_is_majority(struct sets_store_group *group, sets_mask stores);

/* Fail with this cause, followed by why the first of the `missing` members failed. */
int sets_group_blame(struct sets_store_group *group, struct sets_call *call, sets_mask missing,
		     const char *format, ...) __attribute__((format(printf, 4, 5)));

/*
 * One request to each of several members at once. The requests that its maker does not wait for go
 * on, so it is the start of a struct that has all that they need, and is freed by the last of them.
 */
struct sets_group_round {
	int (*ask)(struct sets_group_round *round, unsigned member, struct sets_call *call);
	void (*destroy)(struct sets_group_round *round);

	struct sets_store_group *group;
	struct sets_call *call;
	unsigned references;
	pthread_cond_t news;
	int64_t began;
	sets_mask asked, started, done, good; /* under the group's lock */
};

/* A zeroed struct of this size, or NULL. */
void *sets_round_new(struct sets_store_group *group, struct sets_call *call, size_t size,
		     int (*ask)(struct sets_group_round *, unsigned, struct sets_call *),
		     void (*destroy)(struct sets_group_round *));
/* Unless `insist`, a suspect member is left out while it has another request to answer. */
void sets_round_ask(struct sets_group_round *round, sets_mask members, bool insist);
/*
 * Wait until one more of `awaited` than `*done` has finished, and update both sets. Returns 0 if
 * none is left to wait for, or `until` came first, which makes them suspect; 1; or -1.
 */
int sets_round_wait(struct sets_group_round *round, struct sets_call *call, sets_mask awaited,
		    int64_t until, sets_mask *done, sets_mask *good);
/* The time until which to wait for the rest, now that enough have answered. */
int64_t sets_patience(int64_t began, const struct sets_call *call);
void sets_round_release(struct sets_group_round *round);

/* lookup.c */

enum sets_group_fate {
	SETS_LEAF,     /* nothing replaces it */
	SETS_REPLACED, /* it can go */
	SETS_HIDDEN,   /* a plain file or directory that is not shown, but may not be removed */
};

/* A head, or a plain file or directory. */
struct sets_group_version {
	struct sets_label label;
	enum sets_group_fate fate;
	sets_mask holders;
	char *plain_version; /* of a plain file, as its first holder gives it */
};

struct sets_copies {
	uint64_t data;
	sets_mask holders, cached;
};

/* What the members that answered hold of one name. Once judged, it does not change. */
struct sets_finding {
	atomic_uint references;
	char *path;
	int64_t asked; /* a sets_wall() */
	sets_mask answered;
	bool sure;    /* they are a quorum */
	bool offline; /* they are only remembered */
	bool tolerant;
	bool unread; /* a head could not be read, and is taken to hide all before it */
	struct sets_group_version *versions; /* the highest generation first */
	size_t count;
	struct sets_copies *copies;
	size_t copies_count;
	const struct sets_group_version *winner; /* NULL if the name does not exist */
	char stem[];
};

/* Flags of lookups. */
enum {
	SETS_LOOK_TOLERANT = 1, /* too few answers will do */
	SETS_LOOK_ALL = 2,	/* wait for every member that is not suspect */
	SETS_LOOK_INSIST = 4,	/* wait for every member */
	SETS_LOOK_ADMIT = 8,	/* all members are a quorum, marked or not */
	SETS_LOOK_QUICK = 16,	/* stop at a quorum, even if it knows nothing of the name */
};

/* What was found since `fresh`, a sets_wall(), will do. Returns a reference, or NULL. */
struct sets_finding *sets_group_look(struct sets_store_group *group, struct sets_call *call,
				     const char *path, int64_t fresh, unsigned flags);
void sets_finding_release(struct sets_finding *finding); /* takes NULL */

/* All the names in a directory, those that were removed included. */
struct sets_group_survey {
	struct sets_finding **findings;
	size_t count;
	sets_mask answered;
};

int sets_group_survey(struct sets_store_group *group, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_group_survey *survey);
void sets_survey_free(struct sets_group_survey *survey);

/* memory.c */

/*
 * A reference to what was found since `fresh`, or NULL. `crowded`, unless it is NULL, is set when
 * so many names of the directory have been missed that a survey would be cheaper.
 */
struct sets_finding *sets_memory_recall(struct sets_store_group *group, const char *path,
					int64_t fresh, unsigned flags, bool *crowded);
void sets_memory_add(struct sets_store_group *group, struct sets_finding *finding);
void sets_memory_add_survey(struct sets_store_group *group, const char *path,
			    const struct sets_group_survey *survey, int64_t asked);
/* We have changed a path's objects. */
void sets_memory_outdate(struct sets_store_group *group, const char *path);

/* verdict.c */

/* Sort a finding's versions, decide their fates and choose the winner. */
int sets_finding_judge(struct sets_store_group *group, struct sets_call *call,
		       struct sets_finding *finding);

struct sets_id sets_plain_id(const struct sets_stat *st);
/* The copies of a version; none for one that needs none. */
struct sets_copies sets_finding_copies(const struct sets_finding *finding,
				       const struct sets_group_version *version);
/* Whether a version lost a conflict, and must be kept. */
bool sets_finding_lost(const struct sets_finding *finding,
		       const struct sets_group_version *version);
void sets_version_stat(const struct sets_group_version *version, struct sets_stat *st);

static inline bool sets_version_is_plain(const struct sets_group_version *version)
{
	return !version->label.id.generation;
}

static inline bool sets_label_has_copies(const struct sets_label *label)
{
	return label->id.generation && S_ISREG(label->mode) && label->size;
}

/* A version's head, and its text unless that is NULL, from memory or any member. */
int sets_head_load(struct sets_store_group *group, struct sets_call *call,
		   const struct sets_finding *finding, const struct sets_group_version *version,
		   struct sets_group_head *head, struct sets_buf *text);
/* The same from one member, by the path of its object, which it takes. EBADMSG if it is damaged. */
int sets_head_fetch(struct sets_store_group *group, unsigned member, struct sets_call *call,
		    char *object, const struct sets_label *label, struct sets_group_head *head,
		    struct sets_buf *text);
void sets_head_remember(struct sets_store_group *group, const char *path, struct sets_id id,
			const struct sets_buf *text);

/* A copy of a call for reading the objects that a finding saw. */
struct sets_call sets_finding_call(const struct sets_finding *finding,
				   const struct sets_call *call);

/* place.c */

/*
 * The policy that a call's cues ask for, or else `inherited` if that is not NULL; and the fewest
 * and the most copies that are to exist when a write returns.
 */
struct sets_wish {
	struct sets_policy policy;
	unsigned least, most;
};

int sets_group_wish(struct sets_store_group *group, struct sets_call *call, const char *path,
		    const struct sets_policy *inherited, struct sets_wish *wish);
/* Whether a call's writes go to the journal alone. */
bool sets_group_defers(const struct sets_store_group *group, const struct sets_call *call);

/* Which of the `usable` stores should be given a copy, beside those that `have` one. */
sets_mask sets_group_place(const struct sets_store_group *group, const char *path,
			   const struct sets_policy *policy, sets_mask have, sets_mask usable);
/* Of those, the ones to write first, so that there are `count` in all. */
sets_mask sets_group_first(struct sets_store_group *group, const struct sets_policy *policy,
			   sets_mask have, sets_mask wanted, unsigned count, int64_t size);
sets_mask sets_group_site(const struct sets_store_group *group, const char *site);

/* content.c */

/* A version's content, checked, from the fastest of the members `from` that gives it. */
struct sets_file *sets_version_open(struct sets_store_group *group, struct sets_call *call,
				    const struct sets_finding *finding,
				    const struct sets_group_version *version, unsigned flags,
				    sets_mask from);

/* Content that is summed as it is read, and cannot be read as two different things. */
struct sets_file *sets_summing_open(struct sets_call *call, struct sets_file *content);
/* Read what has not been, and give the size and the sums. */
int sets_summing_finish(struct sets_file *summing, struct sets_call *call, int64_t *size,
			struct sets_buf *sums);

/* send.c */

/* A file's content on its way to stores. */
struct sets_sending {
	const char *path;
	uint64_t data;
	struct sets_file *content;
	/* If set, a name that has the same copies on the members `twins`, which may be linked. */
	const char *twin;
	sets_mask twins;
	sets_mask have, failed;
	unsigned enough; /* if set: once so many stores have it, the rest get only some patience */
	/* Optional, and called once, while the first copies are on their way. */
	int (*meanwhile)(struct sets_sending *sending, struct sets_call *call);
};

/* Send it to these members at once. It fails only if the call ends, or the content fails. */
int sets_send(struct sets_store_group *group, struct sets_call *call, struct sets_sending *sending,
	      sets_mask members);

/*
 * Put a head on these members, and add those that took it to *have. If `hasty`, wait only until
 * those are a majority.
 */
int sets_head_spread(struct sets_store_group *group, struct sets_call *call, const char *path,
		     const struct sets_label *label, const struct sets_buf *text, sets_mask members,
		     bool hasty, sets_mask *have);

/* publish.c */

/* A new version of a name. */
struct sets_draft_version {
	const char *path;
	uint32_t mode; /* a type, with permissions unless `inherits`; or 0 for a removal */
	bool inherits; /* the permissions are the old version's, if there is one */
	int64_t mtime;
	struct sets_file *content; /* of a regular file */
	const char *target;	   /* of a link */
	/* If set, the file is this version of another name, and takes its policy. */
	const struct sets_finding *origin;
	const struct sets_group_version *original;
	/* Whether it may follow what is there. It runs with the path locked. */
	int (*check)(struct sets_call *call, const struct sets_finding *finding, const void *arg);
	const void *arg;
	bool conditional; /* the check compares versions, and needs no news of plain files */
	/* If set, it follows this finding, or one version of it alone, and nothing is checked. */
	const struct sets_finding *within;
	const struct sets_group_version *replaced;
	struct sets_id id; /* if set, it has this one, replaces nothing, and is not checked */
};

/* st may be NULL. */
int sets_publish(struct sets_store_group *group, struct sets_call *call,
		 const struct sets_draft_version *draft, struct sets_stat *st);
/* Give a version other permissions, or another time. */
int sets_revise(struct sets_store_group *group, struct sets_call *call,
		const struct sets_finding *finding, const struct sets_attributes *attributes);
/* Make a version of one name the content of a draft for another, and publish that. */
int sets_publish_copy(struct sets_store_group *group, struct sets_call *call,
		      const struct sets_finding *finding, const struct sets_group_version *version,
		      struct sets_draft_version draft);

int sets_version_target(struct sets_store_group *group, struct sets_call *call,
			const struct sets_finding *finding,
			const struct sets_group_version *version, struct sets_buf *target);

/* The flags of a lookup on behalf of a write. */
unsigned sets_group_writing(const struct sets_store_group *group, const struct sets_call *call);
/* The oldest lookup, as a sets_wall(), that a change with no conditions may follow. */
int64_t sets_writing_fresh(const struct sets_call *call);
/* Mark the members of a group that has never been written to. */
int sets_group_found(struct sets_store_group *group, struct sets_call *call);

/* Not for secrets. Never 0. */
uint64_t sets_random_number(void);

/* The path must last until it is unlocked. */
int sets_group_lock(struct sets_store_group *group, struct sets_call *call, const char *path);
void sets_group_unlock(struct sets_store_group *group, const char *path);

#endif
