/* Which shard a member is in. Jobs of any release must agree, so this never changes. */
#include "config.h"

#include "set/split.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

unsigned sets_shard_of(const struct sets_member *member, unsigned count)
{
	char public[SETS_NAME_MAX];
	const char *name = member->text;

	if (member->route != SETS_ROUTE_DIRECT &&
	    sets_name_public(name, public, sizeof(public)) >= 0)
		name = public;
	return count ? (unsigned)(XXH64(name, strlen(name), 0) % count) : 0;
}

bool sets_shard_excludes(const struct sets_member *member)
{
	const struct sets_options *options = &member->set->options;

	return options->shards && sets_shard_of(member, options->shards) != options->shard;
}
