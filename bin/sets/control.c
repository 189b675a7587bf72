/* sets status, sets stop and sets cache clear. */
#include "config.h"

#include "sets/commands.h"

#include "base/settings.h"
#include "wire/control.h"
#include "wire/session.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static int print_lines(struct sets_call *call, struct sets_msg *reply, void *arg)
{
	(void)call;
	(void)arg;
	while (sets_msg_more(reply)) {
		sets_command_put(sets_msg_get_text(reply), stdout);
		putchar('\n');
	}
	return 0;
}

static int ask(struct sets_call *call, uint32_t op, unsigned flags)
{
	struct sets_msg request;

	sets_msg_init(&request, op, NULL, 0);
	return sets_ask(call, flags, &request, print_lines, NULL);
}

static bool is_running(struct sets_call *call)
{
	struct sets_msg request;

	sets_msg_init(&request, SETS_OP_STATUS, NULL, 0);
	return !sets_ask(call, SETS_CONNECT_EXISTING, &request, NULL, NULL) || call->error != ESRCH;
}

int sets_command_status(int argc, char **argv)
{
	struct sets_settings settings;
	struct sets_call call;

	if (argc > 1)
		return sets_command_misused("unexpected '%s'", argv[1]);
	sets_call_init(&call);
	if (ask(&call, SETS_OP_STATUS, SETS_CONNECT_EXISTING)) {
		if (call.error != ESRCH)
			return sets_command_fail(NULL, &call);
		puts("setsd: not running");
		sets_command_list_kept();
	}
	return sets_settings_load(&call, &settings) ? sets_command_fail(NULL, &call) : 0;
}

int sets_command_stop(int argc, char **argv)
{
	struct sets_call call;

	if (argc > 1)
		return sets_command_misused("unexpected '%s'", argv[1]);
	sets_call_init(&call);
	/* A hang-up means that it was already leaving. */
	if (ask(&call, SETS_OP_STOP, SETS_CONNECT_EXISTING) && call.error != ESRCH &&
	    call.error != ECONNRESET)
		return sets_command_fail(NULL, &call);
	return 0;
}

int sets_command_cache(int argc, char **argv)
{
	struct sets_call call;

	if (argc != 2 || strcmp(argv[1], "clear"))
		return sets_command_misused("expected 'cache clear'");
	sets_call_init(&call);
	/* Only a daemon touches the cache. One that is started for this is stopped again. */
	bool running = is_running(&call);
	int status = ask(&call, SETS_OP_CLEAR_CACHE, 0) ? sets_command_fail(NULL, &call) : 0;
	if (!running)
		ask(&call, SETS_OP_STOP, SETS_CONNECT_EXISTING);
	return status;
}
