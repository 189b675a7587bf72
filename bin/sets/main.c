/* sets: everything that is not sgrep, scat or sls, as subcommands. */
#include "config.h"

#include "sets/commands.h"

#include "common/tool.h"
#include "name/name.h"

#include <errno.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct command {
	const char *name, *operands, *summary;
	sets_command_fn *run;
	bool has_help; /* it answers --help itself */
} commands[] = {
	{"grep", "[OPTION...] PATTERN [SPEC...]", "run sgrep", sets_command_tool, true},
	{"cat", "[OPTION...] [SPEC...]", "run scat", sets_command_tool, true},
	{"ls", "[OPTION...] [SPEC...]", "run sls", sets_command_tool, true},
	{"cp", "[OPTION...] SPEC... DEST", "copy sets between any two places", sets_command_cp,
	 true},
	{"run", "[CMD [ARG...]]", "run a command, or a shell, under the shim", sets_command_run,
	 false},
	{"link", "NAME LINK", "make a lasting link to a name", sets_command_link, false},
	{"compress", "[--layout L] PATH...", "compress files in place", sets_command_compress,
	 true},
	{"decompress", "PATH...", "decompress files in place", sets_command_decompress, true},
	{"compact", "PATH...", "reclaim a compressed file's waste", sets_command_compact, true},
	{"info", "FILE...", "show a compressed file's layout, ratio and waste", sets_command_info,
	 true},
	{"sync", "", "store every pending write, and retry those that failed", sets_command_sync,
	 true},
	{"repair", "[--verify] [GROUP...]", "restore the missing copies of a group's files",
	 sets_command_repair, true},
	{"key", "COMMAND ...", "manage your identities", sets_command_key, true},
	{"vault", "COMMAND ...", "manage encrypted directories", sets_command_vault, true},
	{"watch", "[OPTION...] PATH [-- HANDLER...]", "let a program decide what a file does",
	 sets_command_watch, true},
	{"prefetch", "[OPTION...] SPEC...", "fetch sets into the cache, or pin them there",
	 sets_command_prefetch, true},
	{"explain", "SPEC...", "predict how long reading a set would take", sets_command_explain,
	 false},
	{"top", "[OPTION...]", "show each host and its jobs, live", sets_command_top, true},
	{"status", "", "show the daemon, its cache and its servers", sets_command_status, false},
	{"stop", "", "stop the daemon", sets_command_stop, false},
	{"cache", "clear", "empty the cache", sets_command_cache, false},
};

static const struct command *running;

void sets_command_put(const char *text, FILE *out)
{
	struct sets_buf defused = {0};

	sets_tool_defuse(&defused, text);
	if (defused.length)
		fwrite(defused.data, 1, defused.length, out);
	sets_buf_free(&defused);
}

int sets_command_fail(const char *name, const struct sets_call *call)
{
	char shown[SETS_NAME_MAX];

	fputs("sets: ", stderr);
	if (name && sets_name_public(name, shown, sizeof(shown)) >= 0) {
		sets_command_put(shown, stderr);
		fputs(": ", stderr);
	}
	sets_command_put(call->cause, stderr);
	fputc('\n', stderr);
	return 1;
}

int sets_command_misused(const char *format, ...)
{
	struct sets_call call;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(call.cause, sizeof(call.cause), format, arguments);
	va_end(arguments);
	sets_command_fail(NULL, &call);
	fprintf(stderr, "Try 'sets %s%s--help' for more information.\n",
		running ? running->name : "", running ? " " : "");
	return 1;
}

static int help(void)
{
	if (running) {
		printf("Usage: sets %s %s\n  %s\n", running->name, running->operands,
		       running->summary);
		return 0;
	}
	puts("Usage: sets COMMAND [ARG...]\n");
	for (size_t i = 0; i < SETS_COUNT(commands); i++)
		printf("  %-11s %s\n", commands[i].name, commands[i].summary);
	puts("\n'sets COMMAND --help' and sets(1) say more; sets(7) describes names.");
	return 0;
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2)
		return sets_command_misused("a command is needed");
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
		return help();
	if (!strcmp(argv[1], "--version")) {
		puts("sets (" PACKAGE_NAME ") " PACKAGE_VERSION);
		return 0;
	}
	for (size_t i = 0; i < SETS_COUNT(commands); i++)
		if (!strcmp(argv[1], commands[i].name))
			running = &commands[i];
	if (!running)
		return sets_command_misused("unknown command '%s'", argv[1]);
	if (!running->has_help && argc > 2 && !strcmp(argv[2], "--help"))
		return help();
	return running->run(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	setlocale(LC_ALL, "");
	setvbuf(stderr, NULL, _IOLBF, 0);
	int status = dispatch(argc, argv);
	if (fflush(stdout) || ferror(stdout)) {
		fprintf(stderr, "sets: write error: %s\n", strerror(errno));
		return 1;
	}
	return status;
}
