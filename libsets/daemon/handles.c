#include "config.h"

#include "daemon/daemon.h"

#include <errno.h>
#include <stdlib.h>

struct slot {
	struct sets_file *file;
	uint32_t request_id;
	unsigned borrowed;
	bool closing;
	size_t next_free; /* as a handle, or 0 */
};

/* A handle is a slot's index plus one. */
struct sets_handles {
	pthread_mutex_t lock;
	struct slot *slots;
	size_t count, first_free;
};

struct sets_handles *sets_handles_new(void)
{
	struct sets_handles *handles = calloc(1, sizeof(*handles));

	if (handles)
		pthread_mutex_init(&handles->lock, NULL);
	return handles;
}

void sets_handles_free(struct sets_handles *handles)
{
	if (!handles)
		return;
	for (size_t i = 0; i < handles->count; i++)
		sets_file_close(handles->slots[i].file);
	free(handles->slots);
	free(handles);
}

static void grow(struct sets_handles *handles)
{
	size_t count = 2 * handles->count + 16;
	struct slot *slots = reallocarray(handles->slots, count, sizeof(*slots));

	if (!slots)
		return;
	for (size_t i = handles->count; i < count; i++) {
		slots[i] = (struct slot){.next_free = handles->first_free};
		handles->first_free = i + 1;
	}
	handles->slots = slots;
	handles->count = count;
}

int64_t sets_handles_add(struct sets_handles *handles, struct sets_call *call,
			 struct sets_file *file, uint32_t request_id)
{
	pthread_mutex_lock(&handles->lock);
	if (!handles->first_free)
		grow(handles);
	/* Under the lock, so that a cancellation is seen here or finds the file. */
	int stopped = sets_call_check(call);
	size_t handle = stopped ? 0 : handles->first_free;
	if (handle) {
		handles->first_free = handles->slots[handle - 1].next_free;
		handles->slots[handle - 1] = (struct slot){.file = file, .request_id = request_id};
	}
	pthread_mutex_unlock(&handles->lock);
	if (handle)
		return (int64_t)handle;
	sets_file_close(file);
	return stopped ? -1 : sets_fail_errno(call, ENOMEM);
}

void sets_handles_revoke(struct sets_handles *handles, uint32_t request_id)
{
	int64_t handle = 0;

	pthread_mutex_lock(&handles->lock);
	for (size_t i = 0; i < handles->count && !handle; i++) {
		if (handles->slots[i].file && handles->slots[i].request_id == request_id) {
			handles->slots[i].borrowed++;
			handle = (int64_t)i + 1;
		}
	}
	pthread_mutex_unlock(&handles->lock);
	if (handle)
		sets_handles_drop(handles, handle, true);
}

struct sets_file *sets_handles_borrow(struct sets_handles *handles, struct sets_call *call,
				      int64_t handle)
{
	struct sets_file *file = NULL;

	pthread_mutex_lock(&handles->lock);
	if (handle > 0 && (size_t)handle <= handles->count && !handles->slots[handle - 1].closing)
		file = handles->slots[handle - 1].file;
	if (file)
		handles->slots[handle - 1].borrowed++;
	pthread_mutex_unlock(&handles->lock);
	if (!file)
		sets_fail_errno(call, EBADF);
	return file;
}

void sets_handles_drop(struct sets_handles *handles, int64_t handle, bool closing)
{
	struct sets_file *unused = NULL;

	pthread_mutex_lock(&handles->lock);
	struct slot *slot = &handles->slots[handle - 1];
	slot->closing |= closing;
	if (!--slot->borrowed && slot->closing) {
		unused = slot->file;
		*slot = (struct slot){.next_free = handles->first_free};
		handles->first_free = (size_t)handle;
	}
	pthread_mutex_unlock(&handles->lock);
	sets_file_close(unused);
}
