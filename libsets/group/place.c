/* Which stores get the copies of a file. */
#include "config.h"

#include "group/parts.h"

#include <strings.h>
#include <sys/param.h>

#define COPIES 3

sets_mask sets_group_site(const struct sets_store_group *group, const char *site)
{
	for (unsigned i = 0; i < group->count; i++)
		if (!strcasecmp(group->members[i].site, site))
			return group->members[i].neighbours;
	return 0;
}

static int sync_level(const struct sets_store_group *group, const struct sets_call *call)
{
	return call->placement.sync ? call->placement.sync - 1 : group->sync_level;
}

bool sets_group_defers(const struct sets_store_group *group, const struct sets_call *call)
{
	return !sync_level(group, call);
}

static int check_cues(const struct sets_store_group *group, struct sets_call *call)
{
	const struct sets_placement *asked = &call->placement;
	int sync = asked->sync - 1, most = asked->copies ? asked->copies : (int)group->count;

	if (asked->copies > group->count)
		return sets_fail(call, EINVAL, ".RepLevel=%u, but the group has only %u store%s",
				 asked->copies, group->count, group->count > 1 ? "s" : "");
	if (asked->sites > group->sites)
		return sets_fail(call, EINVAL, ".RepSites=%u, but the group has only %u site%s",
				 asked->sites, group->sites, group->sites > 1 ? "s" : "");
	if (asked->sites > most || sync > most)
		return sets_fail(call, EINVAL, "%s=%d is more than %s%d%s",
				 sync > most ? ".SyncLevel" : ".RepSites",
				 sync > most ? sync : asked->sites,
				 asked->copies ? ".RepLevel=" : "the group's ", most,
				 asked->copies ? "" : " stores");
	if (*asked->site && !sets_group_site(group, asked->site))
		return sets_fail(call, EINVAL, "the group has no store at the site %s",
				 asked->site);
	return 0;
}

static uint64_t key_of_directory(const char *path, unsigned depth)
{
	const char *end = path;

	while (depth-- && *end)
		end = strchrnul(end + 1, '/');
	return sets_hash(path, (size_t)(end - path)) | 1;
}

int sets_group_wish(struct sets_store_group *group, struct sets_call *call, const char *path,
		    const struct sets_policy *inherited, struct sets_wish *wish)
{
	const struct sets_placement *asked = &call->placement;
	struct sets_policy *policy = &wish->policy;
	int sync = sync_level(group, call);

	if (check_cues(group, call))
		return -1;
	*policy = (struct sets_policy){.copies = group->rep_level, .sites = group->rep_sites};
	if (inherited && inherited->copies)
		*policy = *inherited;
	else if (!policy->copies)
		policy->copies = MAX(MAX(COPIES, (int)policy->sites), sync);
	if (asked->sites)
		policy->sites = asked->sites;
	if (*asked->site)
		memcpy(policy->site, asked->site, sizeof(policy->site));
	if (asked->together)
		policy->together = key_of_directory(path, asked->together - 1U);
	/* What a cue asks for raises a number of copies that no cue gave. */
	policy->copies = asked->copies
				 ? asked->copies
				 : MAX(MAX(policy->copies, asked->sites), MAX(asked->sync, 1U) - 1);
	policy->copies = MIN(policy->copies, group->count);
	policy->sites = MIN(policy->sites, policy->copies);

	wish->most = sync < 0 ? policy->copies : MIN((unsigned)sync, policy->copies);
	wish->least = sync >= 0 ? wish->most : call->eventual ? 1 : policy->copies / 2 + 1;
	return 0;
}

/* Every member at a site where one of these is. */
static sets_mask around(const struct sets_store_group *group, sets_mask members, unsigned *sites)
{
	sets_mask all = 0;

	for (*sites = 0, members &= group->stores; members & ~all; ++*sites)
		all |= group->members[sets_mask_first(members & ~all)].neighbours;
	return all;
}

/* By rendezvous hashing, so that a change of stores moves few files. */
static unsigned highest(const struct sets_store_group *group, uint64_t key, sets_mask among)
{
	unsigned best = 0;
	uint64_t most = 0;

	while (among) {
		unsigned member = sets_mask_take(&among);
		char mixed[2 * sizeof(key)];

		for (size_t i = 0; i < sizeof(key); i++) {
			mixed[i] = (char)(key >> 8 * i);
			mixed[sizeof(key) + i] = (char)(group->members[member].key >> 8 * i);
		}
		uint64_t rank = sets_hash(mixed, sizeof(mixed));
		if (rank >= most) {
			most = rank;
			best = member;
		}
	}
	return best;
}

/* The members that may take the next copy; or none, if the policy asks for no more. */
static sets_mask candidates(const struct sets_store_group *group, const struct sets_policy *policy,
			    sets_mask have, sets_mask usable)
{
	sets_mask home = sets_group_site(group, policy->site), spare = usable & ~have;
	unsigned sites;
	sets_mask near = around(group, have, &sites), far = spare & ~near;

	if (home && !(have & home) && ((spare & home) || !have))
		return spare & home;
	if (sites < policy->sites && far)
		return far;
	if (sets_mask_count(have) >= policy->copies)
		return 0;
	if (spare & home)
		return spare & home;
	return policy->sites && (spare & near) ? spare & near : far ? far : spare;
}

static sets_mask fill(const struct sets_store_group *group, const struct sets_policy *policy,
		      uint64_t key, sets_mask have, sets_mask usable)
{
	for (sets_mask among; (among = candidates(group, policy, have, usable));)
		have |= SETS_BIT(highest(group, key, among));
	return have;
}

sets_mask sets_group_place(const struct sets_store_group *group, const char *path,
			   const struct sets_policy *policy, sets_mask have, sets_mask usable)
{
	uint64_t key = policy->together ? policy->together : sets_hash(path, strlen(path));

	have &= group->stores;
	usable &= group->stores;
	/* Files that are kept together go to the same stores, whatever others stood in for them. */
	sets_mask fixed =
		policy->together ? fill(group, policy, key, 0, group->stores) & usable : 0;
	sets_mask home = sets_group_site(group, policy->site);
	if (home && !have && !(home & usable))
		return 0;
	return fill(group, policy, key, have | fixed, usable) & ~have;
}

sets_mask sets_group_first(struct sets_store_group *group, const struct sets_policy *policy,
			   sets_mask have, sets_mask wanted, unsigned count, int64_t size)
{
	sets_mask home = sets_group_site(group, policy->site), chosen = have & group->stores;

	while (sets_mask_count(chosen) < count && (wanted & ~chosen)) {
		sets_mask among = wanted & ~chosen;
		unsigned sites;
		sets_mask far = among & ~around(group, chosen, &sites);

		if (!(chosen & home) && (among & home))
			among &= home;
		else if (sites < policy->sites && far)
			among = far;
		chosen |= SETS_BIT(sets_group_fastest(group, among, size));
	}
	return chosen & ~have;
}
