/* The members that a set has found so far. Whoever needs the next one pulls it from the cursor. */
#include "config.h"

#include "set/cursor.h"

#include <errno.h>
#include <stdlib.h>

/* Members pulled by a question that may not wait, so that asking again gets somewhere. */
#define PULLS_WITHOUT_WAITING 4096

static struct sets_member **members(const struct sets_roster *roster)
{
	return (struct sets_member **)roster->members.data;
}

/* With the lock held: SETS_YES if something has changed, and SETS_NO if nothing ever will. */
static enum sets_answer pull(struct sets_set *set, struct sets_call *call, bool wait)
{
	struct sets_roster *roster = &set->roster;
	struct sets_take take = {.goal = SETS_GOAL_NAME, .wait = wait, .call = call};

	if (roster->complete)
		return SETS_NO;
	if (roster->pulling && !wait)
		return SETS_UNKNOWN;
	if (roster->pulling)
		return (call ? sets_call_wait(call, &roster->changed, &roster->lock)
			     : pthread_cond_wait(&roster->changed, &roster->lock))
			       ? SETS_UNKNOWN
			       : SETS_YES;
	if (!sets_buf_room(&roster->members, sizeof(void *))) {
		if (call)
			sets_fail_errno(call, ENOMEM);
		return SETS_UNKNOWN;
	}
	roster->pulling = true;
	pthread_mutex_unlock(&roster->lock);
	enum sets_answer answer = sets_cursor_take(set->cursor, &take);
	pthread_mutex_lock(&roster->lock);
	roster->pulling = false;
	roster->complete = answer == SETS_NO;
	if (take.member) {
		sets_direct_detach(take.member);
		sets_buf_add(&roster->members, &take.member, sizeof(void *));
		roster->count++;
		roster->troubled |= take.member->error != 0;
	}
	pthread_cond_broadcast(&roster->changed);
	return answer;
}

enum sets_answer sets_roster_get(struct sets_set *set, struct sets_call *call, bool wait,
				 size_t index, const struct sets_member **member)
{
	struct sets_roster *roster = &set->roster;
	enum sets_answer answer = SETS_YES;

	pthread_mutex_lock(&roster->lock);
	while (index >= roster->count && answer == SETS_YES)
		answer = pull(set, call, wait);
	if (answer == SETS_YES)
		*member = members(roster)[index];
	pthread_mutex_unlock(&roster->lock);
	return answer;
}

static int index_keys(struct sets_set *set)
{
	struct sets_roster *roster = &set->roster;

	for (; roster->keyed < roster->count; roster->keyed++) {
		const struct sets_member *member = members(roster)[roster->keyed];
		char *key = member->error ? NULL : sets_set_key(set, member->text);

		if (member->error || (key && sets_map_get(&roster->keys, key))) {
			free(key);
		} else if (!key || sets_map_put(&roster->keys, key, key)) {
			free(key);
			return -1;
		}
	}
	return 0;
}

enum sets_answer sets_roster_has(struct sets_set *set, struct sets_call *call, bool wait,
				 const char *key)
{
	struct sets_roster *roster = &set->roster;
	enum sets_answer answer = SETS_YES;

	pthread_mutex_lock(&roster->lock);
	for (size_t pulls = 0; answer == SETS_YES; pulls++) {
		if (index_keys(set)) {
			answer = SETS_UNKNOWN;
			if (call)
				sets_fail_errno(call, ENOMEM);
		} else if (sets_map_get(&roster->keys, key)) {
			break;
		} else {
			answer = wait || pulls < PULLS_WITHOUT_WAITING ? pull(set, call, wait)
								       : SETS_UNKNOWN;
		}
	}
	pthread_mutex_unlock(&roster->lock);
	return answer;
}

void sets_roster_free(struct sets_roster *roster)
{
	for (size_t i = 0; i < roster->count; i++)
		sets_release(members(roster)[i]);
	sets_buf_free(&roster->members);
	sets_map_free(&roster->keys, free);
}

enum sets_answer sets_size(struct sets_set *set, bool wait, size_t *size)
{
	struct sets_roster *roster = &set->roster;
	enum sets_answer answer = set->options.flags & SETS_ONE_PASS ? SETS_UNKNOWN : SETS_YES;

	pthread_mutex_lock(&roster->lock);
	for (size_t pulls = 0; answer == SETS_YES && (wait || pulls < PULLS_WITHOUT_WAITING);
	     pulls++)
		answer = pull(set, NULL, wait);
	*size = roster->count;
	pthread_mutex_unlock(&roster->lock);
	return answer == SETS_NO ? SETS_YES : SETS_UNKNOWN;
}

/* A name as sets_name() gives it may have backslashes that the member's own has not. */
static enum sets_answer has_escaped(struct sets_set *set, const char *name, bool wait)
{
	struct sets_call call = {0};
	enum sets_answer answer = SETS_NO;
	struct sets_spec spec;

	if (!sets_spec_parse(&call, name, false, &spec) && spec.count == 1 &&
	    spec.patterns->steps->kind == SETS_STEP_END) {
		char *key = sets_set_key(set, spec.patterns->root);

		answer = key ? sets_roster_has(set, NULL, wait, key) : SETS_UNKNOWN;
		free(key);
	}
	sets_spec_free(&spec);
	return answer;
}

enum sets_answer sets_contains(struct sets_set *set, const char *name, bool wait)
{
	char *key = set->options.flags & SETS_ONE_PASS ? NULL : sets_set_key(set, name);
	enum sets_answer answer = key ? sets_roster_has(set, NULL, wait, key) : SETS_UNKNOWN;

	free(key);
	if (answer == SETS_NO && sets_spec_is_special(name))
		answer = has_escaped(set, name, wait);
	return answer == SETS_NO && set->roster.troubled ? SETS_UNKNOWN : answer;
}
