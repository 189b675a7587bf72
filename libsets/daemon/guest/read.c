/* Reading a big file for a program that holds its stand-in. */
#include "config.h"

#include "daemon/guest/guest.h"

#include "base/io.h"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#define PIECE (1 << 20)

int sets_read_into(struct sets_file *file, struct sets_call *call, struct sets_buf *buf,
		   int64_t offset, size_t length)
{
	for (ssize_t got = 1; length && got; length -= (size_t)got, offset += got) {
		char *room = sets_buf_room(buf, MIN(length, PIECE));

		if (!room)
			return sets_fail_errno(call, ENOMEM);
		if ((got = sets_file_read(file, call, room, MIN(length, PIECE), offset)) < 0)
			return -1;
		buf->length += (size_t)got;
	}
	return 0;
}

static bool is_stand_in(const struct sets_aim *aim)
{
	return aim->is_descriptor && aim->given && aim->given->kind == SETS_KIND_STAND_IN &&
	       S_ISREG(aim->st.st_mode);
}

static void replace_file(struct sets_given *given, struct sets_file *file)
{
	pthread_rwlock_wrlock(&given->reading);
	sets_file_close(given->file);
	given->file = file;
	given->version = sets_version_hash(file->stat.version);
	if (given->whole >= 0)
		close(given->whole);
	given->whole = -1;
	pthread_rwlock_unlock(&given->reading);
}

bool sets_guest_catch_up(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_call call = request->call;
	struct sets_file *file;
	struct sets_stat now;
	struct stat st;

	if (!is_stand_in(aim) || !aim->name ||
	    (!aim->exact && sets_aim_find(request, aim, false)) || aim->place.store->remote ||
	    sets_store_stat(sets_daemon_view(), &call, aim->exact, SETS_STAT_EXACT, &now))
		return false;
	sets_guest_stat(&aim->place, &now, &st);
	uint64_t version = sets_version_hash(now.version);
	if (st.st_dev != aim->st.st_dev || st.st_ino != aim->st.st_ino ||
	    now.size == SETS_NO_SIZE || version == aim->given->version ||
	    sets_store_open(sets_daemon_view(), &call, aim->exact, 0, &file))
		return false;
	st.st_size = file->stat.size == SETS_NO_SIZE ? now.size : file->stat.size;
	replace_file(aim->given, file);
	aim->st = st;
	sets_given_describe(aim->given, &st);
	return true;
}

/* A stand-in that has been adopted must be opened again, at the version that it had. */
static int reopen(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_file *file;

	if ((!aim->exact && sets_aim_find(request, aim, false)) ||
	    sets_store_open(sets_daemon_view(), &request->call, aim->exact, 0, &file))
		return request->call.error == ENOENT
			       ? sets_fail(&request->call, ESTALE, "it is gone")
			       : -1;
	if (aim->given->version && aim->given->version == sets_version_hash(file->stat.version) &&
	    (file->stat.size == SETS_NO_SIZE || file->stat.size == aim->st.st_size)) {
		replace_file(aim->given, file);
		return 0;
	}
	sets_file_close(file);
	return sets_fail(&request->call, ESTALE, "it may have changed since it was opened");
}

/* On success the caller holds `reading`, and given->file is open. */
static int start_reading(struct sets_request *request, struct sets_aim *aim)
{
	if (sets_request_check(request))
		return -1;
	if (!is_stand_in(aim))
		return sets_fail_errno(&request->call, EBADF);
	pthread_rwlock_rdlock(&aim->given->reading);
	if (aim->given->file)
		return 0;
	pthread_rwlock_unlock(&aim->given->reading);
	if (reopen(request, aim))
		return -1;
	pthread_rwlock_rdlock(&aim->given->reading);
	return 0;
}

static int read_range(struct sets_request *request, struct sets_aim *aim, int64_t offset,
		      int64_t length)
{
	int result = 0;

	if (start_reading(request, aim))
		return -1;
	length = MIN(length, aim->st.st_size - offset);
	if (length > 0)
		request->out.fd = sets_file_descriptor(aim->given->file, &request->call, false);
	if (length > 0 && request->out.fd < 0) {
		result = sets_read_into(aim->given->file, &request->call, &request->out_payload,
					offset, (size_t)length);
		if (request->out_payload.length)
			result = 0;
		else if (!result)
			result = sets_fail(&request->call, ESTALE, "it is shorter than its size");
	}
	pthread_rwlock_unlock(&aim->given->reading);
	return result;
}

int sets_guest_read(struct sets_request *request, struct sets_aim *aim)
{
	int64_t offset = sets_msg_get(&request->in), length = sets_msg_get(&request->in);

	if (offset < 0 || length < 0 || length > SETS_PAYLOAD_MAX)
		return sets_fail_errno(&request->call, EINVAL);
	if (offset >= aim->st.st_size)
		sets_guest_catch_up(request, aim);
	int result = read_range(request, aim, offset, length);
	if (result && request->call.error == ESTALE && sets_guest_catch_up(request, aim))
		result = read_range(request, aim, offset, length);
	sets_msg_put(&request->out, request->out.fd >= 0);
	return result;
}

/* It is kept, since a program may map a file many times, and a layer makes it anew for each. */
int sets_guest_whole(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_given *given = aim->given;

	if (start_reading(request, aim))
		return -1;
	int none = -1,
	    made = given->whole < 0 ? sets_file_descriptor(given->file, &request->call, true) : -1;
	if (made >= 0 && !atomic_compare_exchange_strong(&given->whole, &none, made))
		close(made);
	if (given->whole >= 0 && (request->out.fd = sets_reopen(given->whole, O_RDONLY)) < 0)
		sets_fail_errno(&request->call, errno);
	pthread_rwlock_unlock(&given->reading);
	return request->out.fd < 0 ? -1 : 0;
}

int sets_guest_advise(struct sets_request *request, struct sets_aim *aim)
{
	int64_t offset = sets_msg_get(&request->in), length = sets_msg_get(&request->in);

	if (start_reading(request, aim))
		return -1;
	if (offset >= 0 && offset < aim->st.st_size)
		sets_file_advise(aim->given->file, &request->call, offset,
				 length > 0 ? length : aim->st.st_size - offset);
	pthread_rwlock_unlock(&aim->given->reading);
	return 0;
}
