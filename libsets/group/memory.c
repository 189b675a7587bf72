/* Recent lookups, for the calls that accept them. */
#include "config.h"

#include "group/parts.h"

#include <sys/param.h>

#define KNOWN_MAX 100000
/* A survey is worth this many lookups, and one more for each so many of its names. */
#define SURVEY_WORTH 8
#define NAMES_A_LOOKUP 200

struct known {
	struct sets_finding *finding; /* or NULL */
	int64_t changed;	      /* by us */

	/* Of a directory. When it was surveyed, it had no names but those that are known. */
	int64_t surveyed, missing_since;
	size_t names, misses;
	char path[];
};

static void free_known(void *known)
{
	sets_finding_release(((struct known *)known)->finding);
	free(known);
}

static void clear(struct sets_store_group *group)
{
	sets_map_free(&group->known, free_known);
	group->known_extra = 0;
	group->forgotten = group->changed;
}

void sets_group_forget(struct sets_store_group *group)
{
	pthread_mutex_lock(&group->lock);
	clear(group);
	pthread_mutex_unlock(&group->lock);
}

static void make_room(struct sets_store_group *group, size_t more)
{
	if (group->known.count + more > KNOWN_MAX + group->known_extra)
		clear(group);
	group->known_extra = MAX(group->known_extra, 2 * more);
}

static struct known *find_known(struct sets_store_group *group, const char *path)
{
	struct known *known = sets_map_get(&group->known, path);

	if (known)
		return known;
	known = calloc(1, sizeof(*known) + strlen(path) + 1);
	if (known) {
		memcpy(known->path, path, strlen(path) + 1);
		if (!sets_map_put(&group->known, known->path, known))
			return known;
	}
	free(known);
	/* What was not noted would pass for absent. */
	group->changed = sets_wall();
	clear(group);
	return NULL;
}

void sets_memory_outdate(struct sets_store_group *group, const char *path)
{
	pthread_mutex_lock(&group->lock);
	make_room(group, 1);
	struct known *known = find_known(group, path);
	if (known) {
		sets_finding_release(known->finding);
		known->finding = NULL;
		group->changed = known->changed = sets_wall();
	}
	pthread_mutex_unlock(&group->lock);
}

static void add(struct sets_store_group *group, struct sets_finding *finding)
{
	struct known *known =
		finding->asked > group->forgotten ? find_known(group, finding->path) : NULL;

	if (!known || finding->asked <= known->changed ||
	    (known->finding && known->finding->asked > finding->asked))
		return;
	sets_finding_release(known->finding);
	known->finding = finding->sure && !finding->unread ? finding : NULL;
	if (known->finding)
		finding->references++;
	else
		known->changed = finding->asked;
}

void sets_memory_add(struct sets_store_group *group, struct sets_finding *finding)
{
	pthread_mutex_lock(&group->lock);
	make_room(group, 1);
	add(group, finding);
	pthread_mutex_unlock(&group->lock);
}

void sets_memory_add_survey(struct sets_store_group *group, const char *path,
			    const struct sets_group_survey *survey, int64_t asked)
{
	pthread_mutex_lock(&group->lock);
	make_room(group, survey->count + 1);
	for (size_t i = 0; i < survey->count; i++)
		add(group, survey->findings[i]);
	struct known *known = find_known(group, path);
	if (known && asked > group->forgotten && asked > known->surveyed) {
		known->surveyed = asked;
		known->names = survey->count;
	}
	pthread_mutex_unlock(&group->lock);
}

/* Only misses that one survey would have served together count. */
static bool note_miss(struct known *dir, const struct known *known, int64_t fresh)
{
	if (dir->missing_since < fresh) {
		dir->missing_since = sets_wall();
		dir->misses = 0;
	}
	dir->misses += !known || known->changed < dir->missing_since;
	if (dir->misses < SURVEY_WORTH + dir->names / NAMES_A_LOOKUP)
		return false;
	dir->missing_since = 0;
	return true;
}

static struct sets_finding *find_nothing(const char *path, int64_t asked)
{
	struct sets_finding *finding = calloc(1, sizeof(*finding) + 1);

	if (!finding || !(finding->path = strdup(path))) {
		free(finding);
		return NULL;
	}
	finding->references = 1;
	finding->asked = asked;
	finding->sure = true;
	return finding;
}

struct sets_finding *sets_memory_recall(struct sets_store_group *group, const char *path,
					int64_t fresh, unsigned flags, bool *crowded)
{
	bool thorough = flags & (SETS_LOOK_ALL | SETS_LOOK_INSIST);
	sets_mask wanted = thorough ? group->stores : 0;
	char *dir = sets_dir_name(path);

	if (!(flags & SETS_LOOK_INSIST) && thorough)
		wanted &= ~sets_group_standing(group).suspect;
	pthread_mutex_lock(&group->lock);
	make_room(group, 1);
	struct known *parent = dir ? find_known(group, dir) : NULL;
	const struct known *known = sets_map_get(&group->known, path);
	struct sets_finding *finding = known ? known->finding : NULL;
	int64_t surveyed = parent ? parent->surveyed : 0;
	bool absent = surveyed > (finding ? finding->asked : known ? known->changed : 0);
	int64_t asked = absent ? surveyed : finding ? finding->asked : 0;
	bool good = asked && asked >= fresh && asked <= sets_wall() &&
		    (absent ? !thorough : !(wanted & ~finding->answered));
	if (good && !absent)
		finding->references++;
	if (!good && crowded && parent)
		*crowded = note_miss(parent, known, fresh);
	pthread_mutex_unlock(&group->lock);
	free(dir);
	return !good ? NULL : absent ? find_nothing(path, asked) : finding;
}
