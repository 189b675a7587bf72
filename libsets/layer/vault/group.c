/* A group's history: reading it, checking that admins wrote it, and what a fork comes to. */
#include "config.h"

#include "layer/vault/group.h"

#include "base/map.h"
#include "base/task.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERSION_BYTES_MAX (2 << 20)
#define HISTORY_BYTES_MAX (256 << 20)
#define NUMBER_DIGITS 6

/* Other names are those of transfers in progress, or a file manager's droppings. */
static int add_name(struct sets_call *call, const char *name, const struct sets_stat *st, void *arg)
{
	struct sets_group_listing *listing = arg;
	char file[SETS_STORED_MAX] = "";
	uint8_t id[SETS_ID];

	if (strspn(name, "0123456789") != NUMBER_DIGITS || name[NUMBER_DIGITS] != '-')
		return 0;
	const char *rest = sets_id_parse(name + NUMBER_DIGITS + 1, id);
	if (!rest || *rest)
		return 0;
	if (listing->names.length / sizeof(file) == SETS_VERSIONS_MAX)
		return sets_fail(call, EFBIG, "more than %d group files", SETS_VERSIONS_MAX);
	snprintf(file, sizeof(file), SETS_GROUP_AREA "/%s", name);
	sets_buf_add(&listing->names, file, sizeof(file));
	listing->mark +=
		sets_hash(name, strlen(name)) ^ sets_hash(st->version, strlen(st->version));
	return listing->names.failed ? sets_fail_errno(call, ENOMEM) : 0;
}

static int by_name(const void *a, const void *b)
{
	return strcmp(a, b);
}

int sets_group_list(const struct sets_depot *depot, struct sets_call *call,
		    struct sets_group_listing *listing)
{
	*listing = (struct sets_group_listing){0};
	if (sets_depot_list(depot, call, SETS_GROUP_AREA, add_name, listing))
		return -1;
	if (listing->names.length)
		qsort(listing->names.data, listing->names.length / SETS_STORED_MAX, SETS_STORED_MAX,
		      by_name);
	return 0;
}

static int blame(struct sets_call *call, const char *file)
{
	return sets_fail(call, call->error == ENOENT ? EIO : call->error, "the group file %s: %s",
			 file, call->cause);
}

struct loading {
	struct sets_group *group;
	const struct sets_depot *depot;
	const char *names;
	atomic_size_t bytes;
};

static int load_version(struct sets_call *call, size_t index, void *arg)
{
	struct loading *loading = arg;
	struct sets_version *version = &loading->group->versions[index];
	const char *name = loading->names + index * SETS_STORED_MAX;
	struct sets_file *file;

	if (sets_depot_open(loading->depot, call, name, SETS_OPEN_SEQUENTIAL, &file))
		return blame(call, name);
	int result = sets_file_slurp(file, call, VERSION_BYTES_MAX, &version->bytes);
	sets_file_close(file);
	if (!result && atomic_fetch_add(&loading->bytes, version->bytes.length) > HISTORY_BYTES_MAX)
		result = sets_fail(call, EFBIG, "the history is over %d bytes", HISTORY_BYTES_MAX);
	if (!result && !(result = sets_version_parse(version, call)) && strcmp(version->file, name))
		result = sets_fail(call, EIO, "damaged: it holds %s", version->file);
	return result ? blame(call, name) : 0;
}

const struct sets_version *sets_group_find(const struct sets_group *group,
					   const uint8_t id[SETS_ID])
{
	for (size_t i = group->count; i--;)
		if (!memcmp(group->versions[i].hash, id, SETS_ID))
			return &group->versions[i];
	return NULL;
}

const char *sets_signer_name(const struct sets_group *group, const uint8_t signer[SETS_KEY])
{
	const struct sets_participant *member = sets_roster_signer(&group->roster, signer);

	return member ? member->who.name : "?";
}

static enum sets_role role_in(const struct sets_version *version, const struct sets_halves *keys)
{
	const struct sets_participant *member = sets_roster_find(&version->roster, keys);

	return member ? member->role : SETS_REVOKED;
}

/* The highest role that someone had just before a version. */
static enum sets_role role_before(const struct sets_group *group,
				  const struct sets_version *version,
				  const struct sets_halves *keys)
{
	enum sets_role highest = SETS_REVOKED;

	for (size_t i = 0; i < version->parent_count; i++) {
		enum sets_role role = role_in(&group->versions[version->parents[i]], keys);

		highest = role > highest ? role : highest;
	}
	return highest;
}

/* Replace `disputed` by the indexes, in order, of the versions that some tips lack. */
static size_t find_disputed(const struct sets_group *group, const size_t *tips, size_t tip_count,
			    uint64_t *disputed)
{
	uint64_t *reached = disputed, all = (UINT64_C(1) << tip_count) - 1;
	size_t count = 0;

	for (size_t i = 0; i < tip_count; i++)
		reached[tips[i]] |= UINT64_C(1) << i;
	for (size_t i = group->count; i--;)
		for (size_t j = 0; reached[i] && j < group->versions[i].parent_count; j++)
			reached[group->versions[i].parents[j]] |= reached[i];
	for (size_t i = 0; i < group->count; i++)
		if (reached[i] && reached[i] != all)
			disputed[count++] = i;
	return count;
}

/* Give a member the lowest role that a tip does, and say whether a disputed version lowered it. */
static bool lower(const struct sets_group *group, const size_t *tips, size_t tip_count,
		  const uint64_t *disputed, size_t count, struct sets_participant *member)
{
	const struct sets_halves *keys = &member->who.keys;

	for (size_t i = 0; i < tip_count; i++)
		if (role_in(&group->versions[tips[i]], keys) < member->role)
			member->role = role_in(&group->versions[tips[i]], keys);
	for (size_t i = 0; i < count; i++) {
		const struct sets_version *version = &group->versions[disputed[i]];

		if (role_in(version, keys) < role_before(group, version, keys))
			return true;
	}
	return false;
}

/*
 * The roster in force at some tips. Every revocation and demotion counts. An addition or promotion
 * counts only if its signer is still an admin after those, so a revoked admin gains nothing by
 * forking from the time before.
 */
static int combine(const struct sets_group *group, struct sets_call *call, const size_t *tips,
		   size_t tip_count, struct sets_roster *roster)
{
	for (size_t i = 0; i < tip_count; i++)
		if (sets_roster_copy(roster, call, &group->versions[tips[i]].roster))
			return -1;
	if (tip_count == 1)
		return 0;

	uint64_t *disputed = calloc(group->count + 1, sizeof(*disputed));
	bool *lowered = calloc(roster->count + 1, sizeof(*lowered));
	if (!disputed || !lowered) {
		free(disputed);
		free(lowered);
		return sets_fail_errno(call, ENOMEM);
	}
	size_t count = find_disputed(group, tips, tip_count, disputed);
	for (size_t i = 0; i < roster->count; i++)
		lowered[i] = lower(group, tips, tip_count, disputed, count, &roster->members[i]);
	for (size_t i = 0; i < count; i++) {
		const struct sets_version *version = &group->versions[disputed[i]];

		if (sets_roster_signer_role(roster, version->signer) != SETS_ADMIN)
			continue;
		for (size_t j = 0; j < roster->count; j++) {
			struct sets_participant *member = &roster->members[j];
			enum sets_role role = role_in(version, &member->who.keys);

			if (!lowered[j] && role > member->role &&
			    role > role_before(group, version, &member->who.keys))
				member->role = role;
		}
	}
	free(disputed);
	free(lowered);
	return sets_call_check(call);
}

static int find_parents(struct sets_group *group, struct sets_call *call, size_t index)
{
	struct sets_version *version = &group->versions[index];
	struct sets_group earlier = {.versions = group->versions, .count = index};
	uint32_t highest = 0;

	for (size_t i = 0; i < version->parent_count; i++) {
		const uint8_t *hash = version->parent_hashes + i * SETS_KEY;
		const struct sets_version *parent = sets_group_find(&earlier, hash);

		if (!parent || memcmp(parent->hash, hash, SETS_KEY))
			return sets_fail(call, EIO,
					 "the version before it is missing: not yet synced, or "
					 "this one is from another vault");
		version->parents[i] = (size_t)(parent - group->versions);
		highest = parent->number > highest ? parent->number : highest;
	}
	return version->number == highest + 1 ? 0 : sets_fail(call, EIO, "its number is wrong");
}

static int check_version(struct sets_group *group, struct sets_call *call, size_t index,
			 const uint8_t id[SETS_ID])
{
	struct sets_version *version = &group->versions[index];
	const struct sets_roster *before = &version->roster;
	struct sets_roster combined = {0};

	if (!version->parent_count && memcmp(version->hash, id, SETS_ID))
		return sets_fail(call, EIO,
				 "it starts another vault than the one that was pinned here");
	int result = find_parents(group, call, index);
	if (version->parent_count == 1)
		before = &group->versions[version->parents[0]].roster;
	if (!result && version->parent_count > 1) {
		result = combine(group, call, version->parents, version->parent_count, &combined);
		before = &combined;
	}
	if (!result && sets_roster_signer_role(before, version->signer) != SETS_ADMIN)
		result = sets_fail(call, EIO, "forged: it was not signed by an admin");
	free(combined.members);
	return result;
}

static int find_tips(struct sets_group *group, struct sets_call *call)
{
	bool has_child[SETS_VERSIONS_MAX] = {0};

	for (size_t i = 0; i < group->count; i++)
		for (size_t j = 0; j < group->versions[i].parent_count; j++)
			has_child[group->versions[i].parents[j]] = true;
	for (size_t i = 0; i < group->count; i++) {
		if (has_child[i])
			continue;
		if (group->tip_count == SETS_BRANCHES_MAX)
			return sets_fail(call, EFBIG, "the group has forked more than %d ways",
					 SETS_BRANCHES_MAX);
		group->tips[group->tip_count++] = i;
	}
	return 0;
}

int sets_group_load(struct sets_group *group, struct sets_call *call,
		    const struct sets_depot *depot, const struct sets_group_listing *listing,
		    const uint8_t id[SETS_ID])
{
	struct loading loading = {group, depot, listing->names.data, 0};
	size_t count = listing->names.length / SETS_STORED_MAX;

	*group = (struct sets_group){0};
	if (!count)
		return sets_fail(call, EIO, "the vault is gone: there is no " SETS_GROUP_AREA "/");
	group->versions = calloc(count, sizeof(*group->versions));
	if (!group->versions)
		return sets_fail_errno(call, ENOMEM);
	group->count = count;
	if (sets_task_each(call, count, sets_depot_width(depot), load_version, &loading))
		return -1;
	for (size_t i = 0; i < count; i++)
		if (check_version(group, call, i, id))
			return blame(call, group->versions[i].file);
	if (find_tips(group, call))
		return -1;
	return combine(group, call, group->tips, group->tip_count, &group->roster);
}

void sets_group_free(struct sets_group *group)
{
	for (size_t i = 0; i < group->count; i++)
		sets_version_free(&group->versions[i]);
	free(group->versions);
	free(group->roster.members);
	*group = (struct sets_group){0};
}
