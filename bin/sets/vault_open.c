/* Finding the vault that a command names, and talking about it. */
#include "config.h"

#include "sets/vault.h"

#include "layer/space.h"
#include "layer/vault/content.h"
#include "layer/vault/keyring.h"
#include "wire/session.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PLAINTEXT "/" SETS_MARKER
#define CHUNK (4 << 20)

static const char *passphrase_file;

int sets_opened_unlock(struct sets_call *call, const struct sets_key_file *key,
		       struct sets_identity *identity)
{
	uint8_t secret[SETS_SECRET];

	*identity = (struct sets_identity){0};
	if (!sets_keyring_open(call, key, identity))
		return 0;
	int result = sets_secret_get(call, key, passphrase_file, secret) ||
		     sets_identity_from(identity, call, secret);
	explicit_bzero(secret, sizeof(secret));
	identity->who = key->who;
	return result ? -1 : sets_keyring_add(call, identity, INT64_MAX);
}

static void trim_slashes(char *name)
{
	for (size_t length = strlen(name); length > 1 && name[length - 1] == '/';)
		name[--length] = '\0';
}

static char *plaintext_suffix(char *name)
{
	char *last = strrchr(name, '/');

	return last && !strcmp(last, PLAINTEXT) ? last : NULL;
}

/* An absolute name for the stored directory. */
static int spell(struct sets_call *call, const char *dir, char out[SETS_NAME_MAX])
{
	char cwd[PATH_MAX] = "", target[PATH_MAX] = "";
	struct sets_name name;
	const char *fault = sets_name_parse(dir, &name);

	if (fault || !*dir)
		return fault ? sets_fail(call, EINVAL, "%s", fault) : sets_fail_errno(call, ENOENT);
	if (name.spelling == SETS_SPELT_PATH && *dir != '/' && !getcwd(cwd, sizeof(cwd)))
		return sets_fail_errno(call, errno);
	if (name.spelling == SETS_SPELT_URL ? sets_name_rooted(dir, out, SETS_NAME_MAX) < 0
					    : snprintf(out, SETS_NAME_MAX, "%s%s%s", cwd,
						       *cwd ? "/" : "", dir) >= SETS_NAME_MAX)
		return sets_fail_errno(call, ENAMETOOLONG);
	trim_slashes(out);
	if (readlink(out, target, sizeof(target) - 1) > 0 && sets_name_is_rooted(target))
		trim_slashes(memcpy(out, target, sizeof(target)));

	char *suffix = plaintext_suffix(out);
	if (suffix)
		*suffix = '\0';
	return 0;
}

/* Local directories are reached in this process, so that they need no daemon. */
static int locate(struct sets_call *call, const char *dir, struct sets_place *place)
{
	char name[SETS_NAME_MAX];

	*place = (struct sets_place){0};
	struct sets_store *space =
		spell(call, dir, name) ? NULL : sets_space_new(call, sets_all_layers, NULL);
	if (!space)
		return -1;
	int result = sets_space_find(space, call, name, true, place);
	sets_store_release(space);
	if (!result || call->error != SETS_EDAEMON)
		return result;
	*place = (struct sets_place){sets_session_new(call), strdup(name), strdup(name), NULL};
	return place->store && place->path && place->name ? 0 : sets_fail_errno(call, ENOMEM);
}

static int make_directory(struct sets_call *call, const struct sets_place *place)
{
	mode_t mask = umask(0);

	umask(mask);
	return sets_store_mkdir(place->store, call, place->path, 0777 & ~mask) &&
	       call->error != EEXIST;
}

static void report(struct sets_survey *survey, const char *path, const struct sets_call *failure)
{
	sets_opened_say((struct sets_opened *)survey, path, "%s", failure->cause);
}

int sets_opened_open(struct sets_opened *opened, const struct sets_words *words, const char *dir,
		     enum sets_opening how)
{
	struct sets_call *call = words->call;
	struct sets_place place;

	*opened = (struct sets_opened){.survey = {.visit = &opened->visit,
						  .report = report,
						  .note = sets_vault_print_path},
				       .dir = dir,
				       .call = call};
	passphrase_file = words->options[SETS_PASSPHRASE_FILE];
	/* A daemon that does not answer must not stand in the way of a recovery. */
	sets_keys_borrow(call);
	if (!locate(call, dir, &place) && !(how == SETS_CREATING && make_directory(call, &place)))
		opened->vault = sets_vault_open(call, place.store, place.path, place.name,
						place.name, how != SETS_PINNED);
	opened->name = place.name;
	place.name = NULL;
	sets_place_free(&place);
	if (!opened->vault)
		return -1;
	opened->vault->unlock = sets_opened_unlock;
	return 0;
}

int sets_opened_enter(struct sets_opened *opened, const struct sets_words *words,
		      enum sets_role role)
{
	if (sets_opened_open(opened, words, words->operands[0], SETS_PINNED))
		return -1;
	return sets_vault_enter(&opened->visit, opened->vault, words->call, role, false);
}

int sets_opened_close(struct sets_opened *opened, int result)
{
	if (result)
		sets_command_fail(opened->dir, opened->call);
	sets_survey_end(&opened->survey);
	sets_vault_leave(&opened->visit);
	if (opened->vault)
		sets_store_release(&opened->vault->store);
	free(opened->name);
	return result || opened->survey.troubles;
}

void sets_opened_say(const struct sets_opened *opened, const char *path, const char *format, ...)
{
	char name[SETS_NAME_MAX];
	struct sets_call said;
	va_list arguments;

	snprintf(name, sizeof(name), "%s", opened->dir);
	trim_slashes(name);
	size_t length = strlen(name);
	if (*path)
		snprintf(name + length, sizeof(name) - length, "%s/%s",
			 plaintext_suffix(name) ? "" : PLAINTEXT, path);
	va_start(arguments, format);
	vsnprintf(said.cause, sizeof(said.cause), format, arguments);
	va_end(arguments);
	sets_command_fail(name, &said);
}

void sets_vault_print_path(const char *path)
{
	sets_command_put(*path ? path : ".", stdout);
	putchar('\n');
}

int sets_vault_read(struct sets_visit *visit, const struct sets_dentry *file,
		    int (*take)(struct sets_call *call, const char *bytes, size_t length,
				void *arg),
		    void *arg)
{
	struct sets_file *content = NULL;
	struct sets_buf body = {0};
	struct sets_dentry entry;

	if (!sets_dentry_reload(visit, file, &entry, &body)) {
		if (entry.exists && body.length)
			content = sets_content_open(visit, &entry, &body);
		else
			sets_fail(visit->call, ESTALE, "it was changed meanwhile");
	}
	sets_buf_free(&body);
	if (!content)
		return -1;

	size_t size = content->stat.size < CHUNK ? (size_t)content->stat.size + 1 : CHUNK;
	char *bytes = malloc(size);
	ssize_t got = bytes ? 1 : sets_fail_errno(visit->call, ENOMEM);
	for (int64_t offset = 0; got > 0; offset += got) {
		got = sets_file_read(content, visit->call, bytes, size, offset);
		if (got > 0 && take && take(visit->call, bytes, (size_t)got, arg))
			got = -1;
	}
	free(bytes);
	sets_file_close(content);
	return (int)got;
}
