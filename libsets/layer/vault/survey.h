/* Going through every entry of a vault, in the order of their names. */
#ifndef SETS_LAYER_VAULT_SURVEY_H
#define SETS_LAYER_VAULT_SURVEY_H

#include "layer/vault/entry.h"

struct sets_found {
	const char *path;
	struct sets_dentry *entry;
	struct sets_dentry *file; /* what an alias stands for; otherwise the entry itself */
	const char *first_path;	  /* if another path led to the same file or segments: that one */
	bool skip;		  /* set it to stay out of a directory */
};

/* Set the fields down to `arg`; the functions from `leave` on are optional. */
struct sets_survey {
	struct sets_visit *visit;
	/* A directory comes before its entries. A failure is a trouble, and the survey goes on. */
	int (*each)(struct sets_survey *survey, struct sets_found *found);
	void (*report)(struct sets_survey *survey, const char *path,
		       const struct sets_call *failure);
	int (*leave)(struct sets_survey *survey, struct sets_found *found);
	/* An entry that the ledger has, and its directory has not. */
	int (*gone)(struct sets_survey *survey, const char *path, const struct sets_head *last);
	/* Instead of `each`, for an entry that has a first_path. */
	int (*twin)(struct sets_survey *survey, struct sets_found *found);
	void (*note)(const char *path); /* for the operations of admin.h */
	void *arg;

	size_t troubles;
	struct sets_map reached;
};

/* These fail only if they cannot go on. */
int sets_survey_all(struct sets_survey *survey);
int sets_survey_from(struct sets_survey *survey, const char *path, struct sets_dentry *entry);

/*
 * After the whole tree: survey each stored directory that no name leads to, as if the root had it
 * under a made-up name. `stray` gets that entry first, and may store it.
 */
int sets_survey_strays(struct sets_survey *survey,
		       int (*stray)(struct sets_survey *survey, struct sets_dentry *entry));

/* Report the visit's last failure, and count it. */
void sets_survey_trouble(struct sets_survey *survey, const char *path);

/* Fail if it is a version that lost a conflict. */
int sets_survey_refuse_loser(struct sets_survey *survey, const struct sets_found *found);

/* Whether an entry led to this stored folder, or to this nameless head. */
bool sets_survey_reached(const struct sets_survey *survey, const char *stored);

void sets_survey_end(struct sets_survey *survey);

#endif
