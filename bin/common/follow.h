/* --follow: keep reading a set's members as they grow, and pick up new ones. */
#ifndef SETS_COMMON_FOLLOW_H
#define SETS_COMMON_FOLLOW_H

#include "common/tool.h"

/* Its functions are called one at a time, though not always on the same thread. */
struct sets_follower {
	/*
	 * A file's next bytes. *state is the caller's for that file, at first NULL, and stays with
	 * it when it is renamed. Anything but 0 ends the following.
	 */
	int (*data)(const char *name, void **state, const char *bytes, size_t length,
		    int64_t offset, void *arg);
	/* Optional: there will be no more of the file that has this state, which is not NULL. */
	void (*end)(void *state, void *arg);
	/* Optional: nothing more will come for a while. */
	void (*idle)(void *arg);
	/*
	 * Pass only whole lines, but for a file's last. Otherwise a part of a line is passed too,
	 * as long as there is one file.
	 */
	bool lines;
	void *arg;
};

/*
 * Read the operands, as for sets_tool_open(), from their start, until --max-time or until data()
 * ends it. Returns what data() returned, or else -1 if bytes may have been missed or a member is
 * failing, which has been reported, or else 0.
 */
int sets_follow(char *const *operands, size_t count, const struct sets_request *request,
		const struct sets_follower *follower);

#endif
