#include "config.h"

#include "fetch/node.h"

#include "base/map.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REMEMBERED_MAX (24 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map nodes;
static TAILQ_HEAD(, sets_node) idle = TAILQ_HEAD_INITIALIZER(idle);
static size_t idle_weight;

void sets_node_name(const struct sets_origin *origin, const char *path, char name[SETS_DIGEST_TEXT])
{
	char key[2 * SETS_NAME_MAX];
	int length = snprintf(key, sizeof(key), "%s\n%s", origin->store.id, path);

	sets_digest_text(key, length < (int)sizeof(key) ? (size_t)length : sizeof(key), name);
}

static void leave_idle(struct sets_node *node)
{
	TAILQ_REMOVE(&idle, node, link);
	idle_weight -= node->weight;
}

static struct sets_node *new_node(const char *name)
{
	struct sets_node *node = malloc(sizeof(*node));

	if (!node)
		return NULL;
	*node = (struct sets_node){.lock = PTHREAD_MUTEX_INITIALIZER,
				   .news = PTHREAD_COND_INITIALIZER};
	memcpy(node->name, name, SETS_DIGEST_TEXT);
	if (!sets_map_put(&nodes, node->name, node))
		return node;
	free(node);
	return NULL;
}

struct sets_node *sets_node_get(struct sets_origin *origin, struct sets_call *call,
				const char *path)
{
	char name[SETS_DIGEST_TEXT];

	sets_node_name(origin, path, name);
	pthread_mutex_lock(&lock);
	struct sets_node *node = sets_map_get(&nodes, name);
	if (!node)
		node = new_node(name);
	else if (!node->references)
		leave_idle(node);
	if (node)
		node->references++;
	pthread_mutex_unlock(&lock);
	if (!node)
		sets_fail_errno(call, ENOMEM);
	return node;
}

struct sets_node *sets_node_get_parent(struct sets_origin *origin, struct sets_call *call,
				       const char *path)
{
	const char *slash = strrchr(path, '/');
	char parent[SETS_NAME_MAX];

	snprintf(parent, sizeof(parent), "%.*s", slash ? (int)(slash - path) : 0, path);
	return sets_node_get(origin, call, parent);
}

struct sets_node *sets_node_hold(struct sets_node *node)
{
	pthread_mutex_lock(&lock);
	node->references++;
	pthread_mutex_unlock(&lock);
	return node;
}

static void forget_down_to(size_t weight)
{
	for (struct sets_node *node = TAILQ_FIRST(&idle), *next; node && idle_weight > weight;
	     node = next) {
		next = TAILQ_NEXT(node, link);
		leave_idle(node);
		sets_map_remove(&nodes, node->name);
		sets_listing_release(node->listing);
		free(node);
	}
}

void sets_node_release(struct sets_node *node)
{
	if (!node)
		return;
	pthread_mutex_lock(&lock);
	if (!--node->references) {
		size_t weight = sizeof(*node) + sets_listing_weight(node->listing);

		/* A huge listing counts for less than it takes: it is the dearest thing to get
		 * again. */
		node->weight = weight < REMEMBERED_MAX / 2 ? weight : REMEMBERED_MAX / 2;
		forget_down_to(REMEMBERED_MAX - node->weight);
		TAILQ_INSERT_TAIL(&idle, node, link);
		idle_weight += node->weight;
	}
	pthread_mutex_unlock(&lock);
}

void sets_nodes_forget(void)
{
	pthread_mutex_lock(&lock);
	forget_down_to(0);
	pthread_mutex_unlock(&lock);
}

bool sets_node_trusts(const struct sets_node *node, const struct sets_origin *origin,
		      const struct sets_call *call, int64_t when)
{
	return when && when >= call->fresh_after && when >= node->changed &&
	       when >= origin->changed && when <= sets_wall();
}

void sets_node_learn(struct sets_node *node, struct sets_stat *st, int64_t when)
{
	if (st && *st->version == SETS_UNSETTLED) {
		char plain[SETS_VERSION_MAX];

		memcpy(plain, st->version + 1, sizeof(plain) - 1);
		/* What we wrote ourselves, and have not written again, keeps the mark that it got.
		 */
		if (node->changed && node->asked >= node->changed && !node->missing &&
		    !strcmp(sets_version_plain(node->stat.version), plain))
			memcpy(st->version, node->stat.version, sizeof(plain));
		else
			snprintf(st->version, sizeof(plain), "%c%016" PRIx64 "%c%.141s",
				 SETS_UNSETTLED, (uint64_t)when, SETS_UNSETTLED, plain);
	}
	if (when < node->changed || when < node->asked)
		return;
	node->asked = when;
	node->missing = !st;
	if (st)
		node->stat = *st;
}

int sets_node_wait(struct sets_node *node, struct sets_origin *origin, struct sets_call *call,
		   struct sets_turn *turn)
{
	sets_host_hurry(origin->host, turn, call->urgency);
	return sets_call_wait(call, &node->news, &node->lock);
}
