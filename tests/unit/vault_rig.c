#include "config.h"

#include "vault_rig.h"

#include <glob.h>

struct sets_vault *vault;
struct sets_store *vault_lower;

static char fingerprint[SETS_FINGERPRINT_MAX];

void vault_check_cause(const char *text, int line)
{
	if (!strstr(call.cause, text))
		fail_msg("line %d: \"%s\" lacks \"%s\"", line, call.cause, text);
}

static void secret_of(const char *user, uint8_t secret[SETS_SECRET])
{
	for (size_t i = 0; i < SETS_SECRET; i++)
		secret[i] = (uint8_t)(user[i % strlen(user)] + i);
}

struct sets_identity vault_identity(const char *user)
{
	struct sets_identity identity;
	uint8_t secret[SETS_SECRET];

	secret_of(user, secret);
	assert_ok(sets_identity_from(&identity, &call, secret));
	snprintf(identity.who.name, sizeof(identity.who.name), "%s", user);
	return identity;
}

void vault_close(void)
{
	sets_store_release(rig_store);
	rig_store = sets_store_local();
	vault = NULL;
}

static void open_as(const char *user, const char *dir)
{
	char home[2 * PATH_MAX];
	uint8_t secret[SETS_SECRET];

	vault_close();
	snprintf(home, sizeof(home), "/%s/../%s", rig_dir, user);
	setenv("SETS_HOME", home, 1);
	secret_of(user, secret);
	if (access(home, F_OK))
		assert_ok(sets_key_file_write(&call, user, secret, NULL, false));
	vault = sets_vault_open(&call, vault_lower, rig_local(dir), dir, "vault", true);
	assert_non_null(vault);
	rig_store = &vault->store;
}

void vault_become(const char *user)
{
	struct sets_buf pins = {0};
	uint8_t id[SETS_ID];
	uint64_t replica;

	open_as(user, "team");
	if (sets_ledger_pinned(vault->ledger, &call, id, &replica, &pins))
		assert_ok(sets_vault_join(vault, &call, fingerprint));
	sets_buf_free(&pins);
}

void vault_create(const char *dir)
{
	struct sets_identity alice = vault_identity("alice");
	struct sets_participant admin = {alice.who, SETS_ADMIN, NULL};

	assert_int_equal(mkdir(dir, 0755), 0);
	open_as("alice", dir);
	assert_ok(sets_vault_create(vault, &call, &alice, &(struct sets_roster){&admin, 1}));
	sets_identity_free(&alice);
}

int vault_setup(void **state)
{
	if (rig_setup(state))
		return -1;
	vault_lower = sets_store_local();
	vault_create("team");

	struct sets_visit visit = vault_visit(SETS_READER);
	sets_vault_fingerprint(visit.view, fingerprint);
	sets_vault_leave(&visit);
	return 0;
}

void vault_forget(void)
{
	sets_view_release(vault->view);
	vault->view = NULL;
}

struct sets_visit vault_visit(enum sets_role role)
{
	struct sets_visit visit;

	assert_ok(sets_vault_enter(&visit, vault, &call, role, true));
	return visit;
}

static void ignore_path(const char *path)
{
	(void)path;
}

static void ignore_trouble(struct sets_survey *survey, const char *path,
			   const struct sets_call *failure)
{
	(void)survey;
	(void)path;
	(void)failure;
}

void vault_set_role(const char *user, enum sets_role role)
{
	struct sets_visit visit = vault_visit(SETS_ADMIN);
	struct sets_survey survey = {
		.visit = &visit, .report = ignore_trouble, .note = ignore_path};
	struct sets_identity member = vault_identity(user);
	struct sets_roster roster = {0};

	assert_ok(sets_roster_copy(&roster, &call, &visit.view->group.roster));
	assert_ok(sets_roster_set(&roster, &call, &member.who, role));
	assert_ok(sets_vault_regroup(&survey, &roster));
	free(roster.members);
	sets_identity_free(&member);
	sets_survey_end(&survey);
	sets_vault_leave(&visit);
}

struct sets_dentry vault_entry(const char *path)
{
	struct sets_visit visit = vault_visit(SETS_READER);
	struct sets_dentry entry;

	assert_ok(sets_dentry_resolve(&visit, path, 0, &entry, NULL));
	sets_vault_leave(&visit);
	return entry;
}

/* The last eight stay valid. */
static const char *in_team(const char *stored)
{
	static char paths[8][SETS_STORED_MAX + 8];
	static unsigned turn;
	char *path = paths[turn++ % 8];

	snprintf(path, sizeof(paths[0]), "team/%s", stored);
	return path;
}

const char *vault_head_file(const char *path)
{
	struct sets_dentry entry = vault_entry(path);
	char stored[SETS_STORED_MAX];

	return in_team(sets_dentry_stored(&entry, stored));
}

const char *vault_segment_file(const char *path, size_t index)
{
	struct sets_visit visit = vault_visit(SETS_READER);
	char stored[SETS_STORED_MAX];
	struct sets_buf body = {0};
	struct sets_dentry entry;

	assert_ok(sets_dentry_resolve(&visit, path, SETS_MUST_EXIST, &entry, &body));
	assert_true(entry.head.node.kind == SETS_SEGMENTED && index < body.length / SETS_KEY);
	sets_stored_name(SETS_DATA_AREA, entry.head.node.id,
			 (uint8_t *)body.data + index * SETS_KEY, stored);
	sets_buf_free(&body);
	sets_vault_leave(&visit);
	return in_team(stored);
}

int vault_read(const char *path)
{
	struct sets_buf bytes = {0};
	struct sets_file *file;

	if (sets_store_open(rig_store, &call, path, 0, &file))
		return -1;
	int result = sets_file_slurp(file, &call, SIZE_MAX, &bytes);
	sets_file_close(file);
	sets_buf_free(&bytes);
	return result;
}

static int read_found(struct sets_survey *survey, struct sets_found *found)
{
	(void)survey;
	if (found->first_path && found->file == found->entry)
		return -1;
	return S_ISREG(found->file->head.node.mode) ? vault_read(found->path) : 0;
}

static int count_stray(struct sets_survey *survey, struct sets_dentry *stray)
{
	(void)stray;
	survey->troubles++;
	return 0;
}

static int count_gone(struct sets_survey *survey, const char *path, const struct sets_head *last)
{
	(void)path;
	(void)last;
	survey->troubles++;
	return 0;
}

size_t vault_troubles(void)
{
	struct sets_visit visit = vault_visit(SETS_READER);
	struct sets_survey survey = {
		.visit = &visit, .each = read_found, .report = ignore_trouble, .gone = count_gone};

	assert_ok(sets_survey_all(&survey));
	assert_ok(sets_survey_strays(&survey, count_stray));
	sets_survey_end(&survey);
	sets_vault_leave(&visit);
	return survey.troubles;
}

size_t vault_count(const char *area)
{
	char pattern[32];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "team/%s/*/*", area);
	size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;
	globfree(&found);
	return count;
}
