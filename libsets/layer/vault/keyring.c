#include "config.h"

#include "layer/vault/keyring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* The public half stays when the key is locked, so that writes can still be sealed for it. */
struct held {
	SLIST_ENTRY(held) link;
	struct sets_public who;
	struct sets_identity identity;
	int64_t until;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, held) ring = SLIST_HEAD_INITIALIZER(ring);
static unsigned generation;

static void forget(struct held *held)
{
	sets_identity_free(&held->identity);
	held->until = 0;
	generation++;
}

/* Take the lock, and forget what has expired. */
static void enter(void)
{
	struct held *held;

	pthread_mutex_lock(&lock);
	SLIST_FOREACH (held, &ring, link)
		if (held->until && held->until <= sets_wall())
			forget(held);
}

static struct held *find(const struct sets_halves *who)
{
	struct held *held;

	SLIST_FOREACH (held, &ring, link)
		if (!memcmp(&held->who.keys, who, sizeof(*who)))
			break;
	return held;
}

int sets_keyring_add(struct sets_call *call, const struct sets_identity *identity, int64_t until)
{
	enter();
	struct held *held = find(&identity->who.keys);
	if (!held && (held = calloc(1, sizeof(*held))))
		SLIST_INSERT_HEAD(&ring, held, link);
	if (held) {
		forget(held);
		held->who = identity->who;
		held->identity = sets_identity_copy(identity);
		held->until = until;
	}
	pthread_mutex_unlock(&lock);
	return held ? 0 : sets_fail_errno(call, ENOMEM);
}

void sets_keyring_drop(const struct sets_halves *who)
{
	struct held *held;

	enter();
	generation++;
	SLIST_FOREACH (held, &ring, link)
		if (!who || held == find(who))
			forget(held);
	pthread_mutex_unlock(&lock);
}

unsigned sets_keyring_generation(void)
{
	enter();
	unsigned now = generation;
	pthread_mutex_unlock(&lock);
	return now;
}

int sets_keyring_get(struct sets_call *call, const struct sets_halves *who,
		     struct sets_identity *identity)
{
	enter();
	const struct held *held = find(who);
	bool unlocked = held && held->until;
	if (unlocked)
		*identity = sets_identity_copy(&held->identity);
	pthread_mutex_unlock(&lock);
	return unlocked ? 0 : sets_fail(call, ENOKEY, "the key is locked: run 'sets key unlock'");
}

int sets_keyring_open(struct sets_call *call, const struct sets_key_file *file,
		      struct sets_identity *identity)
{
	if (!file->cost)
		return sets_key_file_open(file, call, NULL, identity);
	if (sets_keyring_get(call, &file->who.keys, identity))
		return sets_fail(call, ENOKEY, "the key %s is locked: run 'sets key unlock %s'",
				 file->who.name, file->who.name);
	return 0;
}

void sets_keyring_each(void (*each)(const struct sets_public *who, int64_t until, void *arg),
		       void *arg)
{
	const struct held *held;

	enter();
	SLIST_FOREACH (held, &ring, link)
		each(&held->who, held->until, arg);
	pthread_mutex_unlock(&lock);
}
