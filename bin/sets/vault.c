/* sets vault: its verbs, and those of them that concern the group. */
#include "config.h"

#include "sets/vault.h"

#include "name/name.h"
#include "wire/keys.h"
#include "wire/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEY_SHOWN 16 /* characters of a key's text, enough to compare by eye */

static int mark(struct sets_opened *opened)
{
	char memory[SETS_NAME_MAX + 16];
	struct sets_msg request;

	if (!opened->vault->store.remote)
		return sets_depot_mark(&opened->vault->depot, opened->call);
	sets_msg_init(&request, SETS_OP_VAULT_MARK, memory, sizeof(memory));
	sets_msg_put_text(&request, opened->name);
	return sets_ask(opened->call, 0, &request, NULL, NULL);
}

/* Make the link to the plaintext; or, with `only_check`, see that nothing is in its way. */
static int make_link(struct sets_opened *opened, const char *link, bool only_check)
{
	char target[SETS_NAME_MAX], found[PATH_MAX] = "";

	if (!link)
		return 0;
	snprintf(target, sizeof(target), "%s/" SETS_MARKER, opened->name);
	if (readlink(link, found, sizeof(found) - 1) >= 0 || errno == EINVAL)
		errno = strcmp(found, target) ? EEXIST : 0;
	else if (errno == ENOENT && (only_check || !symlink(target, link)))
		errno = 0;
	return errno ? sets_fail(opened->call, errno, "cannot make the link %s: %m", link) : 0;
}

static int refuse_entry(struct sets_call *call, const char *name, const struct sets_stat *st,
			void *arg)
{
	(void)st;
	(void)arg;
	if (!strncmp(name, ".git", 4) || !strcmp(name, "lost+found"))
		return 0;
	if (!strcmp(name, SETS_GROUP_AREA) || !strcmp(name, SETS_TREE_AREA) ||
	    !strcmp(name, SETS_MARKER))
		return sets_fail(call, EEXIST, "it already holds a vault, or part of one");
	return sets_fail(call, ENOTEMPTY,
			 "it holds %s, which would stay unencrypted: give an empty directory, and "
			 "move files in through the link",
			 name);
}

static int copy_group(const struct sets_words *words, struct sets_roster *roster)
{
	struct sets_opened other;
	int result = sets_opened_open(&other, words, words->options[SETS_LIKE], SETS_PINNED) ||
		     sets_vault_enter(&other.visit, other.vault, words->call, SETS_REVOKED, false);

	for (size_t i = 0; !result && i < other.visit.view->group.roster.count; i++) {
		const struct sets_participant *member = &other.visit.view->group.roster.members[i];

		if (member->role)
			result = sets_roster_set(roster, words->call, &member->who, member->role);
	}
	return sets_opened_close(&other, result);
}

/* With several keys and no --as, the one that ranks highest in the group being copied. */
static int choose_founder(const struct sets_words *words, const struct sets_roster *roster,
			  struct sets_key_file *key)
{
	const char *name = words->options[SETS_AS];
	enum sets_role best = SETS_REVOKED;
	struct sets_key_file *keys;
	size_t count;

	if (sets_key_files(words->call, &keys, &count))
		return -1;
	for (size_t i = 0; !name && i < count; i++) {
		enum sets_role role = sets_roster_signer_role(roster, keys[i].who.keys.sign);

		if (role > best) {
			best = role;
			*key = keys[i];
		}
	}
	sets_key_files_free(keys, count);
	return best ? 0 : sets_key_choose(words->call, name, "choose one with --as NAME", key);
}

static int enrol(struct sets_call *call, struct sets_roster *roster, const struct sets_public *who,
		 enum sets_role role)
{
	for (size_t i = 0; i < roster->count; i++) {
		const struct sets_participant *member = &roster->members[i];

		if (member->role && !strcmp(member->who.name, who->name) &&
		    memcmp(&member->who.keys, &who->keys, sizeof(who->keys)))
			return sets_fail(
				call, EEXIST,
				"a member with another key is named %s: revoke that one, or "
				"change the name in the key's line",
				who->name);
	}
	return sets_roster_set(roster, call, who, role);
}

static int vault_init(const struct sets_words *words)
{
	const char *link = words->operands[1];
	struct sets_call *call = words->call;
	struct sets_identity founder = {0};
	struct sets_roster roster = {0};
	struct sets_opened opened = {.dir = words->operands[0], .call = call};
	struct sets_key_file key;

	if (words->options[SETS_LIKE] && copy_group(words, &roster)) {
		free(roster.members);
		return 1;
	}
	int result = choose_founder(words, &roster, &key) ||
		     enrol(call, &roster, &key.who, SETS_ADMIN) ||
		     sets_opened_open(&opened, words, opened.dir, SETS_CREATING) ||
		     sets_depot_list(&opened.vault->depot, call, "", refuse_entry, NULL) ||
		     make_link(&opened, link, true) || sets_opened_unlock(call, &key, &founder) ||
		     sets_vault_create(opened.vault, call, &founder, &roster) || mark(&opened) ||
		     make_link(&opened, link, false);
	sets_identity_free(&founder);
	free(roster.members);
	return sets_opened_close(&opened, result);
}

static int vault_join(const struct sets_words *words)
{
	struct sets_opened opened;
	int result = sets_opened_open(&opened, words, words->operands[0], SETS_JOINING) ||
		     make_link(&opened, words->operands[2], true) ||
		     sets_vault_join(opened.vault, words->call, words->operands[1]) ||
		     make_link(&opened, words->operands[2], false);

	/* A copy that cannot be written cannot catch plaintext either. */
	if (!result && mark(&opened) && words->call->error != EROFS && words->call->error != EACCES)
		sets_opened_say(&opened, "", "warning: %s", words->call->cause);
	return sets_opened_close(&opened, result);
}

static int vault_fingerprint(const struct sets_words *words)
{
	char text[SETS_FINGERPRINT_MAX];
	struct sets_opened opened;
	int result = sets_opened_enter(&opened, words, SETS_REVOKED);

	if (!result)
		puts(sets_vault_fingerprint(opened.visit.view, text));
	return sets_opened_close(&opened, result);
}

static int read_public(struct sets_call *call, const char *file, struct sets_public *who)
{
	FILE *stream = strcmp(file, "-") ? fopen(file, "re") : stdin;
	char text[4096];
	size_t length = stream ? fread(text, 1, sizeof(text), stream) : 0;
	int result = !stream || ferror(stream) ? sets_fail_errno(call, errno)
					       : sets_public_parse(call, text, length, who);

	if (stream && stream != stdin)
		fclose(stream);
	return result ? sets_command_fail(file, call) : 0;
}

static int vault_add(const struct sets_words *words)
{
	enum sets_role role = SETS_REVOKED;
	struct sets_roster roster = {0};
	struct sets_opened opened;
	struct sets_public who;
	int roles = 0;

	for (int option = SETS_AS_READER; option <= SETS_AS_ADMIN; option++) {
		if (words->options[option]) {
			role = (enum sets_role)(SETS_READER + option - SETS_AS_READER);
			roles++;
		}
	}
	if (roles != 1)
		return sets_command_misused("give one of --reader, --writer and --admin");
	if (read_public(words->call, words->operands[1], &who))
		return 1;
	int result = sets_opened_enter(&opened, words, SETS_ADMIN) ||
		     sets_roster_copy(&roster, words->call, &opened.visit.view->group.roster);
	const struct sets_participant *member = sets_roster_find(&roster, &who.keys);
	if (!result && (!member || member->role != role || strcmp(member->who.name, who.name)))
		result = enrol(words->call, &roster, &who, role) ||
			 sets_vault_regroup(&opened.survey, &roster);
	free(roster.members);
	return sets_opened_close(&opened, result);
}

static int vault_revoke(const struct sets_words *words)
{
	const char *name = words->operands[1];
	struct sets_roster roster = {0};
	struct sets_opened opened;
	bool found = false;
	int result = sets_opened_enter(&opened, words, SETS_ADMIN) ||
		     sets_roster_copy(&roster, words->call, &opened.visit.view->group.roster);

	for (size_t i = 0; i < roster.count; i++) {
		if (roster.members[i].role && !strcmp(roster.members[i].who.name, name)) {
			roster.members[i].role = SETS_REVOKED;
			found = true;
		}
	}
	if (!result)
		result = found ? sets_vault_regroup(&opened.survey, &roster)
			       : sets_fail(words->call, ENOENT, "no member is named %s", name);
	if (!result && opened.survey.troubles)
		sets_opened_say(&opened, "", "%s is revoked, but those were not signed anew", name);
	free(roster.members);
	return sets_opened_close(&opened, result);
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct sets_participant *)a)->who.name,
		      ((const struct sets_participant *)b)->who.name);
}

static int print_members(struct sets_opened *opened)
{
	struct sets_roster roster = {0};
	struct sets_buf line = {0};
	int result = sets_roster_copy(&roster, opened->call, &opened->visit.view->group.roster);

	if (roster.count)
		qsort(roster.members, roster.count, sizeof(*roster.members), by_name);
	for (size_t i = 0; !result && i < roster.count; i++) {
		const struct sets_participant *member = &roster.members[i];

		sets_public_line(&member->who, &line);
		if (line.failed)
			result = sets_fail_errno(opened->call, ENOMEM);
		else if (member->role)
			printf("%s\t%s\t%.*s\n", member->who.name, sets_role_names[member->role],
			       KEY_SHOWN, strrchr(line.data, ' ') + 1);
		sets_buf_free(&line);
	}
	free(roster.members);
	return result;
}

static int vault_members(const struct sets_words *words)
{
	struct sets_opened opened;
	int result = sets_opened_enter(&opened, words, SETS_REVOKED) || print_members(&opened);

	if (!result && opened.visit.view->group.tip_count > 1)
		sets_opened_say(&opened, "",
				"the group has forked: 'sets vault merge' would give this");
	return sets_opened_close(&opened, result);
}

static int vault_rekey(const struct sets_words *words)
{
	struct sets_opened opened;

	return sets_opened_close(&opened, sets_opened_enter(&opened, words, SETS_ADMIN) ||
						  sets_vault_rekey(&opened.survey));
}

static int vault_merge(const struct sets_words *words)
{
	struct sets_opened opened;
	int result = sets_opened_open(&opened, words, words->operands[0], SETS_PINNED) ||
		     sets_vault_enter(&opened.visit, opened.vault, words->call, SETS_ADMIN, true);

	if (!result && opened.visit.view->group.tip_count == 1)
		sets_opened_say(&opened, "", "the group has not forked");
	else if (!result)
		result = sets_vault_merge(&opened.visit) || print_members(&opened);
	return sets_opened_close(&opened, result);
}

#define KEYED SETS_TAKES(SETS_PASSPHRASE_FILE)
#define ROLES (SETS_TAKES(SETS_AS_READER) | SETS_TAKES(SETS_AS_WRITER) | SETS_TAKES(SETS_AS_ADMIN))

static const struct sets_verb verbs[] = {
	{"init", "[--as NAME] [--like OTHER] DIR [LINK]", "make a vault, with you as its admin",
	 KEYED | SETS_TAKES(SETS_AS) | SETS_TAKES(SETS_LIKE), 1, 2, vault_init},
	{"join", "DIR FINGERPRINT [LINK]", "pin a vault at this place", KEYED, 2, 3, vault_join},
	{"fingerprint", "DIR", "print what others need to join", KEYED, 1, 1, vault_fingerprint},
	{"add", "DIR --reader|--writer|--admin KEYFILE", "add a member, or change their role",
	 KEYED | ROLES, 2, 2, vault_add},
	{"revoke", "DIR NAME", "remove a member, and list what they had written", KEYED, 2, 2,
	 vault_revoke},
	{"members", "DIR", "list the members and their roles", KEYED, 1, 1, vault_members},
	{"rekey", "DIR", "encrypt all names and content under a new key", KEYED, 1, 1, vault_rekey},
	{"merge", "DIR", "end a fork of the group", KEYED, 1, 1, vault_merge},
	{"verify", "[--adopt] [--prune] DIR", "check every stored byte",
	 KEYED | SETS_TAKES(SETS_ADOPT) | SETS_TAKES(SETS_PRUNE), 1, 1, sets_vault_verify},
	{"accept", "DIR [PATH...]", "accept a rollback or a removal that was meant", KEYED, 1,
	 INT_MAX, sets_vault_accept},
	{"ls", "DIR", "list each entry's writer, epoch, stored name and path", KEYED, 1, 1,
	 sets_vault_ls},
	{"export", "DIR OUT", "decrypt everything into a new directory", KEYED, 2, 2,
	 sets_vault_export},
};

int sets_command_vault(int argc, char **argv)
{
	return sets_verb_run(verbs, SETS_COUNT(verbs), argc, argv);
}
