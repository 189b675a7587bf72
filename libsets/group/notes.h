/* Small files in the state directory, each about one path of one group, that outlast the daemon. */
#ifndef SETS_GROUP_NOTES_H
#define SETS_GROUP_NOTES_H

#include "base/call.h"

struct sets_note {
	const char *group, *path, *text;
};

/* folder is one of those in wire/group.h. A note replaces an earlier one about the same path. */
int sets_note_write(struct sets_call *call, const char *folder, const struct sets_note *note,
		    bool durable);
void sets_note_remove(const char *folder, const char *group, const char *path);

/* It stops at the first that returns other than 0, and returns that. */
int sets_notes_each(const char *folder, int (*each)(const struct sets_note *note, void *arg),
		    void *arg);

#endif
