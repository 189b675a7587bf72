/* The subcommands of `sets`. Each gets its own name as argv[0], and returns the exit status. */
#ifndef SETS_BIN_COMMANDS_H
#define SETS_BIN_COMMANDS_H

#include "base/call.h"

#include <stdio.h>

typedef int sets_command_fn(int argc, char **argv);

sets_command_fn sets_command_status, sets_command_stop, sets_command_cache;
sets_command_fn sets_command_tool; /* grep, cat and ls */
sets_command_fn sets_command_run, sets_command_link;
sets_command_fn sets_command_compress, sets_command_decompress, sets_command_compact,
	sets_command_info;
sets_command_fn sets_command_sync, sets_command_repair;
sets_command_fn sets_command_key, sets_command_vault;
sets_command_fn sets_command_watch;
sets_command_fn sets_command_cp;
sets_command_fn sets_command_prefetch, sets_command_explain, sets_command_top;

/* Print the writes that are kept undelivered, for `sets status` when no daemon runs. */
void sets_command_list_kept(void);

/* Print text that may come from a server, so that it cannot drive the terminal. */
void sets_command_put(const char *text, FILE *out);

/* Print "sets: NAME: CAUSE" on stderr, without the name if it is NULL, and return 1. */
int sets_command_fail(const char *name, const struct sets_call *call);

/* Print "sets: …" and where to find the running subcommand's help, and return 1. */
int sets_command_misused(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
