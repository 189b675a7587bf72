/* The recent failures of copies that are gone, for whoever has yet to ask about them. */
#include "config.h"

#include "daemon/write/kept.h"

#include <stdlib.h>
#include <string.h>

static struct failure {
	struct sets_identity identity;
	int error;
	bool told;
	const char *name, *run, *cause, *id;
	char texts[];
} * failures[1024];
static size_t noted;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void sets_failure_note(struct sets_identity identity, const char *name, const char *run,
		       const struct sets_call *failed, const char *id)
{
	const char *texts[] = {name, run, failed->cause, id};
	size_t size = sizeof(struct failure);

	for (size_t i = 0; i < SETS_COUNT(texts); i++)
		size += strlen(texts[i]) + 1;
	struct failure *failure = malloc(size);
	if (!failure)
		return;
	*failure = (struct failure){.identity = identity, .error = failed->error};
	const char **fields[] = {&failure->name, &failure->run, &failure->cause, &failure->id};
	char *at = failure->texts;
	for (size_t i = 0; i < SETS_COUNT(texts); i++) {
		*fields[i] = at;
		at = stpcpy(at, texts[i]) + 1;
	}
	pthread_mutex_lock(&lock);
	struct failure **slot = &failures[noted++ % SETS_COUNT(failures)];
	free(*slot);
	*slot = failure;
	pthread_mutex_unlock(&lock);
}

static size_t oldest(void)
{
	return noted > SETS_COUNT(failures) ? noted - SETS_COUNT(failures) : 0;
}

int sets_failure_recall(struct sets_call *call, struct sets_identity identity)
{
	int result = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = oldest(); i < noted; i++) {
		const struct failure *failure = failures[i % SETS_COUNT(failures)];
		if (failure->identity.dev == identity.dev && failure->identity.ino == identity.ino)
			result = sets_failure_explain(call, failure->error, failure->name,
						      failure->cause, failure->id);
	}
	pthread_mutex_unlock(&lock);
	return result;
}

int sets_failure_explain(struct sets_call *call, int error, const char *name, const char *cause,
			 const char *id)
{
	char shown[SETS_NAME_MAX] = "";

	sets_name_public(name, shown, sizeof(shown));
	return sets_fail(call, error, "%s: %s%s%s", shown, cause, *id ? "; kept as " : "", id);
}

int sets_failures_each(const char *run, bool tell, sets_failure_fn *each, void *arg)
{
	int result = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = oldest(); i < noted && !result; i++) {
		struct failure *failure = failures[i % SETS_COUNT(failures)];
		if (run ? strcmp(failure->run, run) : failure->told || *failure->id)
			continue;
		failure->told |= tell;
		result = each(failure->name, failure->cause, failure->id, arg);
	}
	pthread_mutex_unlock(&lock);
	return result;
}
