/* sets prefetch: bring sets into the cache, and pin them there. */
#include "config.h"

#include "sets/commands.h"

#include "common/tool.h"
#include "name/name.h"
#include "wire/control.h"
#include "wire/session.h"

#include <errno.h>
#include <stdlib.h>

#define THREADS 8
#define STEP (1 << 20)

static const char usage[] =
	"Usage: sets prefetch [OPTION...] SPEC...\n"
	"Fetch sets into the cache. A directory stands for the files below it.\n\n"
	"      --pin                 keep them there, for work offline\n"
	"      --unpin               let go of what --pin kept for the same SPEC\n";

static int tell_daemon(enum sets_pinning step, const char *spec)
{
	unsigned char fields[2 * SETS_NAME_MAX];
	struct sets_call call;
	struct sets_msg request;

	sets_call_init(&call);
	sets_msg_init(&request, SETS_OP_PIN, fields, sizeof(fields));
	sets_msg_put(&request, step);
	sets_msg_put_text(&request, spec);
	return sets_ask(&call, 0, &request, NULL, NULL) ? sets_command_fail(spec, &call) : 0;
}

static int read_through(struct sets_member *member, void *failed)
{
	char *bytes = malloc(STEP);

	if (!bytes)
		sets_tool_die("out of memory");
	while (!sets_errno(member) && sets_read(member, bytes, STEP) > 0)
		;
	free(bytes);
	if (sets_errno(member)) {
		sets_tool_report(member);
		atomic_store((atomic_bool *)failed, true);
	}
	return 0;
}

static int fetch(char *const *specs, size_t count)
{
	struct sets_set *set = sets_tool_open(
		specs, count, &(struct sets_request){.flags = SETS_RECURSE, .purpose = "prefetch"});
	atomic_bool failed = false;

	sets_apply(set, THREADS, read_through, &failed);
	return sets_tool_close(set, failed);
}

static int pin(char *const *spec)
{
	if (tell_daemon(SETS_PIN_BEGIN, *spec))
		return 1;
	int status = fetch(spec, 1);
	return tell_daemon(status ? SETS_PIN_ADD : SETS_PIN_END, *spec) | status;
}

int sets_command_prefetch(int argc, char **argv)
{
	static const struct option own[] = {{"pin", no_argument, NULL, 'p'},
					    {"unpin", no_argument, NULL, 'u'},
					    {"help", no_argument, NULL, 'h'},
					    {0}};
	int mode = 0, status = 0;

	sets_tool_init("sets", "", 1);
	const char *letters = sets_tool_short_options("");
	const struct option *words = sets_tool_long_options(own);
	for (int code; (code = getopt_long(argc, argv, letters, words, NULL)) != -1;) {
		if (code == 'h') {
			fputs(usage, stdout);
			sets_tool_help();
			return 0;
		}
		if (code == 'p' || code == 'u')
			mode = code;
		else if (!sets_tool_option(code, optarg))
			return sets_command_misused("bad option");
	}
	if (mode && sets_tool.from)
		return sets_command_misused("a pin is known by its SPEC, so it cannot take --from");
	if (mode && sets_tool.queue)
		return sets_command_misused(
			"a pin is known by its SPEC, so it cannot take --queue");
	if (optind == argc && !sets_tool.from)
		return sets_command_misused("a SPEC is needed");
	if (!mode)
		return fetch(argv + optind, (size_t)(argc - optind));
	for (int i = optind; i < argc; i++)
		status |= mode == 'p' ? pin(argv + i) : tell_daemon(SETS_PIN_REMOVE, argv[i]);
	return status;
}
