/* What a request is about, and what stat says of it. */
#include "config.h"

#include "daemon/guest/guest.h"

#include "base/map.h"
#include "codec/stream.h"
#include "daemon/write/copy.h"
#include "name/cue.h"
#include "store/local.h"

#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define DEVICE_MAJOR 0xf5e /* far above the kernel's own */
#define DEVICE_MINORS (1U << 20)
#define INODES (UINT64_C(1) << 53) /* some languages keep them in a double */
#define BEST_READ (64 << 10)

const struct sets_keeper *const sets_keepers[] = {
	&sets_keeper_write,
	NULL,
};

ino_t sets_guest_inode(const struct sets_store *store, const char *key, uint64_t ino)
{
	if (store == sets_store_local())
		return ino;
	uint64_t own[] = {sets_hash(store->id, strlen(store->id)), ino};
	return (ino ? sets_hash(own, sizeof(own)) : sets_hash(key, strlen(key))) % (INODES - 2) + 2;
}

void sets_guest_stat_finish(struct stat *st)
{
	st->st_atim = st->st_ctim = st->st_mtim;
	st->st_blksize = BEST_READ;
	st->st_blocks = st->st_size / 512 + (st->st_size % 512 > 0);
}

void sets_guest_stat(const struct sets_place *place, const struct sets_stat *st,
		     struct stat *system)
{
	const char *id = place->store->id;
	int64_t mtime = st->mtime == SETS_NO_TIME ? 0 : st->mtime;
	bool borrow = mtime % SETS_SECOND < 0;

	/* A walker may take a directory's link count for its number of subdirectories; 1 says no.
	 */
	*system = (struct stat){
		.st_dev = makedev(DEVICE_MAJOR, sets_hash(id, strlen(id)) % DEVICE_MINORS),
		.st_ino = sets_guest_inode(place->store, place->key, st->ino),
		.st_mode = st->mode,
		.st_nlink = S_ISDIR(st->mode) ? 1 : st->nlink,
		.st_uid = st->uid == SETS_NO_OWNER ? geteuid() : st->uid,
		.st_gid = st->gid == SETS_NO_OWNER ? getegid() : st->gid,
		.st_size = st->size == SETS_NO_SIZE ? 0 : st->size,
		.st_mtim = {mtime / SETS_SECOND - borrow,
			    mtime % SETS_SECOND + borrow * SETS_SECOND},
	};
	sets_guest_stat_finish(system);
}

static int take_descriptor(struct sets_call *call, struct sets_aim *aim)
{
	aim->given = sets_given_find(aim->identity, &aim->st, &aim->name);
	for (size_t i = 0; !aim->given && !aim->keeper; i++) {
		const struct sets_keeper *keeper = sets_keepers[i];

		if (!keeper)
			return sets_fail(call, SETS_EUNKNOWN, "an unknown descriptor");
		int found = keeper->describe
				    ? keeper->describe(call, aim->identity, &aim->st, &aim->name)
				    : 0;
		if (found < 0)
			return -1;
		aim->keeper = found ? keeper : NULL;
	}
	return 0;
}

static bool ends_with(const char *text, const char *end)
{
	size_t length = strlen(text), tail = strlen(end);

	return length >= tail && !strcmp(text + length - tail, end);
}

static int fail_nameless(struct sets_call *call, const struct sets_aim *aim)
{
	return aim->keeper ? sets_fail_errno(call, ENOENT)
			   : sets_fail(call, ESTALE, "it was opened by a setsd that has stopped");
}

/*
 * To the space, a server's root is its own parent. A program that climbs to find where it is would
 * take that for /, so it is led on to /sets/SCHEME, where it gives up and asks getcwd().
 */
static int climb_off_server(struct sets_call *call, struct sets_aim *aim)
{
	struct sets_name name;

	if (!aim->base_length || strcmp(aim->name + aim->base_length, "/..") ||
	    sets_name_parse(aim->name, &name) || !name.host.at || name.path.length != strlen("/.."))
		return 0;
	free(aim->name);
	aim->base_length = 0;
	aim->name = sets_format(SETS_ROOT "/%s", name.scheme->name);
	return aim->name ? 0 : sets_fail_errno(call, ENOMEM);
}

/* In place of a scheme or a host, "." and ".." mean what they do anywhere. */
static int drop_dots_near_the_top(struct sets_call *call, struct sets_aim *aim)
{
	while (sets_name_is_rooted(aim->name)) {
		struct sets_span rest = {aim->name, strlen(aim->name)}, part, scheme = {"", 0};

		sets_path_next(&rest, &part);
		if (sets_path_next(&rest, &part) && *part.at != '.') {
			scheme = part;
			if (sets_span_is(scheme, "file") || !sets_path_next(&rest, &part))
				break;
		}
		bool up = sets_span_is(part, "..");
		if (!up && !sets_span_is(part, "."))
			break;
		if (up)
			scheme = scheme.length ? (struct sets_span){"", 0}
					       : (struct sets_span){"file", strlen("file")};
		char *old = aim->name;
		aim->name =
			sets_format(SETS_ROOT "/%.*s%s", (int)scheme.length, scheme.at, rest.at);
		aim->base_length = 0;
		free(old);
		if (!aim->name)
			return sets_fail_errno(call, ENOMEM);
	}
	return 0;
}

int sets_aim_take(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_call *call = &request->call;

	aim->identity.dev = (dev_t)sets_msg_get(&request->in);
	aim->identity.ino = (ino_t)sets_msg_get(&request->in);
	const char *path = sets_msg_get_text(&request->in);
	if (!aim->identity.ino) {
		if (*path && *path != '/')
			return sets_fail(call, EPROTO, "not an absolute name");
		aim->name = strdup(path);
		return aim->name ? drop_dots_near_the_top(call, aim)
				 : sets_fail_errno(call, ENOMEM);
	}
	if (take_descriptor(call, aim))
		return -1;
	aim->is_descriptor = !*path;
	if (aim->is_descriptor)
		return 0;
	if (!S_ISDIR(aim->st.st_mode))
		return sets_fail_errno(call, ENOTDIR);
	if (!aim->name)
		return fail_nameless(call, aim);
	char *dir = aim->name;
	aim->base_length = strlen(dir);
	aim->name = sets_format("%s%s%s", dir, ends_with(dir, "/") ? "" : "/", path);
	free(dir);
	if (!aim->name)
		return sets_fail_errno(call, ENOMEM);
	return drop_dots_near_the_top(call, aim) ? -1 : climb_off_server(call, aim);
}

static char *beside(const char *path, size_t last_length, const char *name)
{
	size_t kept = strlen(path) - last_length;
	char *other = malloc(kept + strlen(name) + 1);

	if (other)
		stpcpy(mempcpy(other, path, kept), name);
	return other;
}

static int find_beside(struct sets_call *call, struct sets_aim *aim)
{
	const struct sets_place *known = aim->neighbour;
	const char *name = strrchr(aim->name, '/') + 1;
	size_t length = strlen(strrchr(known->name, '/') + 1);

	aim->place = (struct sets_place){
		sets_store_hold(known->store), beside(known->path, length, name),
		beside(known->name, length, name), beside(known->key, length, name)};
	aim->exact = beside(known->name, length, name);
	return aim->place.path && aim->place.name && aim->place.key && aim->exact
		       ? 0
		       : sets_fail_errno(call, ENOMEM);
}

int sets_aim_find(struct sets_request *request, struct sets_aim *aim, unsigned follow)
{
	if (sets_request_check(request))
		return -1;
	if (!aim->name)
		return fail_nameless(&request->call, aim);
	if (aim->neighbour)
		return find_beside(&request->call, aim);
	if (sets_space_find(sets_daemon_space(), &request->call, aim->name,
			    aim->is_descriptor ? 0 : follow, &aim->place))
		return -1;
	bool is_dir = aim->is_descriptor ? S_ISDIR(aim->st.st_mode)
					 : ends_with(aim->name, "/") || ends_with(aim->name, "/.");
	aim->exact = sets_format("%s%s", aim->place.name,
				 is_dir && !ends_with(aim->place.name, "/") ? "/" : "");
	return aim->exact ? 0 : sets_fail_errno(&request->call, ENOMEM);
}

char *sets_below_views(const char *name)
{
	struct sets_span rest = {name, strlen(name)}, component;
	char *bare = calloc(1, rest.length + 1), *end = bare;

	while (bare && sets_path_next(&rest, &component))
		if (sets_cue_find(component, NULL) != SETS_CUE_COMPRESS)
			end = mempcpy(stpcpy(end, "/"), component.at, component.length);
	return bare;
}

/* A view differs from the disk only where it holds writes that are not stored yet. */
static bool shows_as_it_is(struct sets_call call, const struct sets_aim *aim, const char *path)
{
	struct sets_stat shown;
	struct stat real;

	return !lstat(path, &real) && S_ISREG(real.st_mode) &&
	       !sets_store_stat(sets_daemon_view(), &call, aim->exact, 0, &shown) &&
	       S_ISREG(shown.mode) && shown.size == real.st_size &&
	       shown.mtime == real.st_mtim.tv_sec * SETS_SECOND + real.st_mtim.tv_nsec;
}

void sets_aim_see_through(struct sets_call *call, struct sets_aim *aim)
{
	static const char root[] = SETS_ROOT "/file/";
	bool candidate = !aim->is_descriptor && aim->place.store != sets_store_local() &&
			 !strncmp(aim->place.name, root, strlen(root)) &&
			 strstr(aim->place.name, sets_cues[SETS_CUE_COMPRESS].name);
	char *bare = candidate ? sets_below_views(aim->place.name) : NULL;
	struct sets_place real;

	if (bare && shows_as_it_is(*call, aim, bare + strlen(root) - 1) &&
	    !sets_space_find(sets_daemon_space(), call, bare, false, &real)) {
		sets_place_free(&aim->place);
		aim->place = real;
	}
	free(bare);
}

/* How many bytes can be read, and one more if an error follows them. */
static int64_t reach(struct sets_call call, const struct sets_aim *aim)
{
	struct sets_file *file;

	if (sets_store_open(sets_daemon_view(), &call, aim->exact, SETS_OPEN_SEQUENTIAL, &file))
		return 1;
	struct sets_file_stream content = sets_stream_of_file(file, 0);
	bool failed = sets_stream_drain(&content.stream, &call) < 0;
	sets_file_close(file);
	return content.offset + failed;
}

int sets_aim_measure(struct sets_call *call, const struct sets_aim *aim, unsigned flags,
		     struct sets_stat *found)
{
	bool exact = flags & SETS_STAT_EXACT;

	if (sets_store_stat(sets_daemon_view(), call, aim->exact, flags, found) &&
	    (!exact || !sets_failed_for_good(call) ||
	     sets_store_stat(sets_daemon_view(), call, aim->exact, flags & ~SETS_STAT_EXACT,
			     found)))
		return -1;
	if (!exact || !S_ISREG(found->mode) || found->size != SETS_NO_SIZE)
		return 0;
	found->size = reach(*call, aim);
	return sets_call_check(call);
}

/* Nothing is being written, so the view adds only the inode numbers that it has shown before. */
static int measure_ahead(struct sets_call *call, const struct sets_aim *aim, unsigned flags,
			 struct sets_stat *found)
{
	if (sets_store_stat(aim->place.store, call, aim->place.path, flags & SETS_STAT_TYPE, found))
		return -1;
	sets_copies_lock();
	found->ino = sets_inode_shown(found->ino);
	sets_copies_unlock();
	return S_ISLNK(found->mode) || (S_ISREG(found->mode) && found->size == SETS_NO_SIZE)
		       ? sets_fail(call, EAGAIN, "it needs a closer look")
		       : 0;
}

int sets_aim_stat(struct sets_call *call, const struct sets_aim *aim, unsigned flags,
		  struct stat *st)
{
	struct sets_stat found;

	/* The shim opens a plain local file itself, so it must get the kernel's own answer. */
	if (aim->place.store == sets_store_local()) {
		char *path = sets_format("/%s", aim->place.path);
		int result = !path	       ? sets_fail_errno(call, ENOMEM)
			     : lstat(path, st) ? sets_fail_errno(call, errno)
					       : 0;

		free(path);
		return result;
	}
	if ((aim->neighbour ? measure_ahead : sets_aim_measure)(call, aim, flags, &found))
		return -1;
	sets_guest_stat(&aim->place, &found, st);
	return 0;
}

void sets_aim_free(struct sets_aim *aim)
{
	sets_given_release(aim->given);
	sets_place_free(&aim->place);
	free(aim->name);
	free(aim->exact);
}
