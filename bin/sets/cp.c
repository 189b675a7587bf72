/* sets cp: the command line, the destination, and each member's path below it. */
#include "config.h"

#include "sets/cp.h"

#include "layer/space.h"
#include "sets/commands.h"
#include "wire/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPTION_HELP 256

static int help(void)
{
	puts("Usage: sets cp [OPTION...] SPEC... DEST\n"
	     "Copy a file to DEST, or sets into the directory DEST, between any two places.\n"
	     "Members keep their path below the first wildcard. DEST/ is made if it is missing.\n\n"
	     "  -r, -R, --recursive   copy directories, and keep symbolic links as links\n"
	     "  -L, --dereference     copy what links lead to, even with -r\n"
	     "  -p, --preserve        keep permissions and modification times\n"
	     "  -a, --archive         -rp\n"
	     "  -n, --no-clobber      leave existing files as they are\n"
	     "  -v, --verbose         name each file that is copied\n"
	     "      --help            print this");
	sets_tool_help();
	return 0;
}

/* Returns the exit status if there is nothing more to do, or -1. */
static int parse_options(struct sets_cp *cp, int argc, char **argv)
{
	static const struct option own[] = {
		{"recursive", no_argument, NULL, 'r'},	  {"dereference", no_argument, NULL, 'L'},
		{"preserve", no_argument, NULL, 'p'},	  {"archive", no_argument, NULL, 'a'},
		{"no-clobber", no_argument, NULL, 'n'},	  {"verbose", no_argument, NULL, 'v'},
		{"help", no_argument, NULL, OPTION_HELP}, {0}};
	const char *shorts = sets_tool_short_options("rRLpanv");
	const struct option *longs = sets_tool_long_options(own);

	argv[0] = "sets";
	for (int code; (code = getopt_long(argc, argv, shorts, longs, NULL)) != -1;) {
		if (code == OPTION_HELP)
			return help();
		if (code == '?') {
			fputs("Try 'sets cp --help' for more information.\n", stderr);
			return 1;
		}
		if (sets_tool_option(code, optarg))
			continue;
		cp->recursive |= code == 'r' || code == 'R' || code == 'a';
		cp->preserve |= code == 'p' || code == 'a';
		cp->dereference_all |= code == 'L';
		cp->no_clobber |= code == 'n';
		cp->verbose |= code == 'v';
	}
	cp->dereference = cp->dereference_all || !cp->recursive;
	cp->flat = cp->recursive && sets_tool.queue;
	if (argc - optind < (sets_tool.from ? 1 : 2) || !*argv[argc - 1])
		return sets_command_misused("cp needs something to copy, and a destination");
	return -1;
}

/* Find the store that can write DEST, and whether that is a directory. */
static int find_destination(struct sets_cp *cp, const char *typed, bool *is_directory)
{
	struct sets_call *call = &cp->call;
	bool slash = typed[strlen(typed) - 1] == '/';
	unsigned flags = SETS_STAT_FOLLOW | SETS_STAT_TYPE | (slash ? SETS_STAT_DIR : 0);
	struct sets_name name;
	struct sets_stat st;

	const char *malformed = sets_name_parse(typed, &name);
	if (malformed)
		return sets_fail(call, EINVAL, "%s", malformed);
	if (name.spelling == SETS_SPELT_PATH && *typed != '/') {
		char *cwd = getcwd(NULL, 0);
		cp->root = cwd ? sets_format("%s/%s", cwd, typed) : NULL;
		free(cwd);
	} else {
		cp->root = strdup(typed);
	}
	if (!cp->root)
		return sets_fail_errno(call, errno);

	if (!(cp->store = sets_space_new(call, sets_light_layers, NULL)))
		return -1;
	int result = sets_store_stat(cp->store, call, cp->root, flags, &st);
	if (result && call->error == SETS_EDAEMON) {
		cp->through_daemon = true;
		sets_store_release(cp->store);
		if (!(cp->store = sets_session_new(call)))
			return -1;
		result = sets_store_stat(cp->store, call, cp->root, flags, &st);
	}
	*is_directory = slash || (!result && S_ISDIR(st.mode));
	return result && call->error != ENOENT ? -1 : 0;
}

/* Where in a member's name the specification's first wildcard begins to match; or NULL. */
static const char *first_match(const char *spec, const char *name)
{
	const char *spec_component = spec, *match = name;

	if (!strcmp(spec, name))
		return NULL;
	for (; *spec && *spec != '*' && *spec != '?'; name++) {
		spec += *spec == '\\' && spec[1];
		if (*spec != *name)
			break;
		if (*spec++ == '/') {
			spec_component = spec;
			match = name + 1;
		}
	}
	/* Otherwise the name is not built on the specification, as with a page's links. */
	bool wild = strcspn(spec_component, "*?[{") < strcspn(spec_component, "/");
	return *spec && (wild || strstr(spec_component, "sql:(") ||
			 strstr(spec_component, "exec:("))
		       ? match
		       : NULL;
}

/* Append the literal path that the end of a name spells. False if it would lead upwards. */
static bool add_path(struct sets_buf *path, const char *name, const char *from)
{
	char decoded[SETS_NAME_MAX];
	struct sets_span rest = {from, strlen(from)}, component;
	struct sets_name parsed;

	if (sets_name_parse(name, &parsed))
		return false;
	if (parsed.spelling == SETS_SPELT_URL && parsed.host.at) {
		const char *end = parsed.path.at + parsed.path.length;
		rest.at = from < parsed.host.at ? parsed.host.at : from;
		if (!parsed.path.at || end < rest.at)
			return false;
		rest.length = end - rest.at;
	}
	if (sets_name_escapes(&parsed)) {
		if (sets_unescape(rest, decoded, sizeof(decoded)) < 0)
			return false;
		rest = (struct sets_span){decoded, strlen(decoded)};
	}
	while (sets_path_next(&rest, &component)) {
		if (sets_span_is(component, ".."))
			return false;
		/* A cue on the way to a member says how to reach it, not what it is called. */
		if (sets_span_is(component, ".") ||
		    (rest.length && sets_cue_find(component, NULL) != SETS_CUE_NONE))
			continue;
		sets_buf_printf(path, "%s%.*s", path->length ? "/" : "", (int)component.length,
				component.at);
	}
	return path->length;
}

/* Where a name's last `count` components start; but past any that leads upwards. */
static const char *tail_of(const char *name, unsigned count)
{
	struct sets_name parsed;

	if (sets_name_parse(name, &parsed))
		return name;
	const char *start = parsed.host.at ? parsed.host.at : parsed.path.at;
	const char *at = parsed.path.at + parsed.path.length;
	for (; count; count--) {
		const char *end = at;

		while (end > start && end[-1] == '/')
			end--;
		const char *component = end;
		while (component > start && component[-1] != '/')
			component--;
		if (sets_span_is((struct sets_span){component, (size_t)(end - component)}, ".."))
			break;
		at = component;
	}
	return at;
}

static void add_below(const struct sets_cp *cp, struct sets_member *member, const char *spec)
{
	char public[SETS_NAME_MAX];
	const char *name = sets_name(member), *match = NULL;
	struct sets_buf path = {0};

	if (spec && sets_name_public(spec, public, sizeof(public)) >= 0)
		match = first_match(public, name);
	if (!match && sets_depth(member))
		match = tail_of(name, sets_depth(member) + 1);
	/* The first member of dir/ and two stars is dir/ itself. */
	if (!match || (*match && !add_path(&path, name, match))) {
		/* As with cp, dir/. stands for what dir holds. */
		const char *base = sets_base_name(member);
		bool nameless = !strcmp(base, ".") || !strcmp(base, "..") || strchr(base, '/');
		sets_buf_truncate(&path, 0);
		sets_buf_puts(&path, nameless ? "" : base);
	}
	if (path.failed)
		sets_tool_die("memory exhausted");
	const char *last = spec ? strrchr(spec, '/') : NULL;
	bool shallow = cp->flat || (match && spec && strstr(spec, "**") &&
				    (!cp->recursive || !strcmp(last ? last + 1 : spec, "**")));
	sets_cp_add(cp, member, path.data ? path.data : "", shallow);
	sets_buf_free(&path);
}

/* A walk that entered the destination would never end. Copying what holds it is refused. */
static bool is_not_destination(struct sets_member *member, void *arg)
{
	const struct sets_cp *cp = arg;
	size_t length = strlen(sets_name(member));
	struct stat root;

	if (!sets_depth(member) || !S_ISDIR(sets_type(member, cp->dereference_all)))
		return true;
	if (!(sets_traits(member) & SETS_IS_LOCAL))
		return strncmp(sets_name(member), cp->shown, length) ||
		       cp->shown[length + strspn(cp->shown + length, "/")];
	const struct sets_info *info = sets_info(member, true);
	return !info || stat(cp->root, &root) || root.st_dev != info->dev ||
	       root.st_ino != info->ino;
}

static int copy(struct sets_cp *cp, char *const *specs, size_t count, bool into_directory)
{
	unsigned walk =
		SETS_RECURSE | SETS_TREE | SETS_DEVICES | (cp->dereference_all ? SETS_FOLLOW : 0);
	const struct sets_request request = {.flags = SETS_TYPES_ONLY | (cp->flat ? walk : 0),
					     .order = SETS_ORDER_ANY,
					     .filter = cp->flat ? is_not_destination : NULL,
					     .arg = cp,
					     .descends = cp->recursive && !cp->flat,
					     .purpose = "cp"};
	struct sets_set *set = sets_tool_open(specs, count, &request);
	struct sets_member *member = sets_digest(set), *second = NULL;
	int status = 0;

	cp->call.deadline = sets_tool.deadline;
	cp->call.width = sets_tool.jobs;
	if (into_directory) {
		for (; member; member = sets_digest(set)) {
			size_t index = sets_spec_index(member);
			add_below(cp, member, index < count ? specs[index] : NULL);
		}
	} else if (member && (second = sets_digest(set))) {
		sets_tool_warn(
			"%s: not a directory, which several files need; end it with / to make one",
			cp->shown);
		sets_release(member);
		sets_release(second);
		status = 1;
	} else if (member) {
		sets_cp_add(cp, member, "", false);
	}
	return sets_tool_close(set, sets_cp_finish(cp) ? status : 1);
}

int sets_command_cp(int argc, char **argv)
{
	char shown[SETS_NAME_MAX];
	struct sets_cp cp = {.shown = shown};
	bool is_directory = false;

	sets_tool_init("sets", "cp", 1);
	sets_tool.name = "sets";
	int status = parse_options(&cp, argc, argv);
	if (status >= 0)
		return status;

	const char *typed = argv[argc - 1];
	sets_call_init(&cp.call);
	if (sets_name_public(typed, shown, sizeof(shown)) < 0)
		return sets_command_misused("the destination's name is too long");
	if (find_destination(&cp, typed, &is_directory))
		status = sets_command_fail(typed, &cp.call);
	else if (!is_directory && (sets_tool.shards || sets_tool.queue))
		status = sets_command_misused(
			"--shard and --queue copy into a directory; end DEST with / to make one");
	else
		status = copy(&cp, argv + optind, argc - 1 - optind, is_directory);
	sets_store_release(cp.store);
	free(cp.root);
	return status;
}
