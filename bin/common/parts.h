/* What the files of this folder ask of one another. */
#ifndef SETS_COMMON_PARTS_H
#define SETS_COMMON_PARTS_H

#include "common/tool.h"

/* Strings in a row. */
struct sets_texts {
	const char **at;
	size_t count;
};

enum sets_preference {
	SETS_PREFER_NONE,
	SETS_PREFER_NEWEST,
	SETS_PREFER_SMALLEST,
	SETS_PREFER_LARGEST
};

/* A member is selected if its size or time is above the first and below the second. */
struct sets_bounds {
	int64_t above, below;
};

/* The set options, as they were given. */
struct sets_given {
	int64_t max_time, tickets, lease;
	bool stats, allow_exec, null_names;
	struct sets_texts from, within, without;
	struct sets_bounds time, size;
	enum sets_preference preference;
	bool lists; /* the tool is sls, which looks into the directories that it is given */
};

extern struct sets_given sets_given;

/* It ends the program when memory runs out. */
void sets_texts_add(struct sets_texts *texts, const char *text);

/* Add the names of --from, as specifications. The lists are read at the first call. */
void sets_from_add(struct sets_texts *specs);

/* Keep --max-time, and show the set's progress, until it is called with NULL. */
void sets_progress_watch(struct sets_set *set);
/* Between these two the progress line is off the terminal. */
void sets_progress_pause(void);
void sets_progress_resume(void);

#endif
