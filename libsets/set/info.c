/* What is known of a member without its content: its details, its link and its entries. */
#include "config.h"

#include "set/set.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct stat_args {
	unsigned flags;
	struct sets_stat st;
};

struct list_args {
	struct sets_member *directory;
	sets_member_fn *each;
	void *arg;
	int result;
};

/* Saturates outside the years 1678 to 2262. */
static int64_t nanoseconds(struct timespec time)
{
	int64_t result;

	if (__builtin_mul_overflow(time.tv_sec, SETS_SECOND, &result) ||
	    __builtin_add_overflow(result, time.tv_nsec, &result))
		return time.tv_sec < 0 ? INT64_MIN + 1 : INT64_MAX;
	return result;
}

static struct sets_info info_of_system(const struct stat *st)
{
	return (struct sets_info){.mode = st->st_mode,
				  .uid = st->st_uid,
				  .gid = st->st_gid,
				  .nlink = st->st_nlink,
				  .size = st->st_size,
				  .mtime = nanoseconds(st->st_mtim),
				  .atime = nanoseconds(st->st_atim),
				  .ctime = nanoseconds(st->st_ctim),
				  .blocks = st->st_blocks,
				  .dev = st->st_dev,
				  .ino = st->st_ino,
				  .rdev = st->st_rdev};
}

static struct sets_info info_of_store(const struct sets_stat *st)
{
	return (struct sets_info){.mode = st->mode,
				  .uid = st->uid == SETS_NO_OWNER ? getuid() : st->uid,
				  .gid = st->gid == SETS_NO_OWNER ? getgid() : st->gid,
				  .nlink = st->nlink,
				  .size = st->size,
				  .mtime = st->mtime,
				  .atime = st->mtime,
				  .ctime = st->mtime,
				  .blocks = st->size > 0 ? (st->size - 1) / 512 + 1 : 0,
				  .ino = st->ino};
}

static const struct sets_info *remember(struct sets_member *member, bool follow,
					struct sets_info info)
{
	if (!follow)
		member->type = info.mode & S_IFMT;
	if (!member->info[follow])
		member->info[follow] = malloc(sizeof(info));
	if (member->info[follow])
		*member->info[follow] = info;
	return member->info[follow];
}

static bool is_complete(const struct sets_stat *st)
{
	return !st->partial && (st->size >= 0 || !S_ISREG(st->mode));
}

void sets_member_learn(struct sets_member *member, const struct sets_stat *st)
{
	member->type = st->mode & S_IFMT;
	member->cached = st->cached;
	member->traits |= st->stale ? SETS_IS_STALE : 0;
	if (member->route != SETS_ROUTE_DIRECT && is_complete(st))
		remember(member, false, info_of_store(st));
}

static int ask_stat(struct sets_store *store, struct sets_call *call, const char *address,
		    void *arg)
{
	struct stat_args *args = arg;
	struct sets_name name;
	/* The size of what a local file decodes to is worth a pass over it; a download is not. */
	bool local = !sets_name_parse(address, &name) && !name.host.length;

	return sets_store_stat(store, call, address, args->flags | (local ? SETS_STAT_EXACT : 0),
			       &args->st);
}

static int find_info(struct sets_member *member, struct sets_call *call, bool follow,
		     struct sets_info *info)
{
	bool of_content = follow || (member->type && !S_ISLNK(member->type));
	const struct sets_file *file = of_content ? sets_content_file(member) : NULL;
	struct stat_args args = {.flags = follow ? SETS_STAT_FOLLOW : 0};
	int fd = of_content ? sets_content_fd(member) : -1;
	struct stat st;

	if (member->route == SETS_ROUTE_DIRECT) {
		if (!(fd >= 0 ? fstat(fd, &st) : sets_direct_stat(member, follow, &st))) {
			*info = info_of_system(&st);
			return 0;
		}
		if (sets_member_miss(member, errno))
			return -1;
	}
	if (!(file && is_complete(&file->stat))) {
		struct sets_call own = call ? *call : member->set->call;

		if (sets_member_ask(member, &own, ask_stat, &args))
			return -1;
		file = NULL;
		if (args.st.stale)
			sets_member_stale(member);
	}
	*info = info_of_store(file ? &file->stat : &args.st);
	return 0;
}

const struct sets_info *sets_member_stat(struct sets_member *member, struct sets_call *call,
					 bool follow)
{
	struct sets_info info;

	follow = follow && (!member->type || S_ISLNK(member->type));
	if (member->info[follow])
		return member->info[follow];
	if (find_info(member, call, follow, &info))
		return NULL;
	if (!remember(member, follow, info))
		sets_member_fail_errno(member, ENOMEM);
	return member->info[follow];
}

void sets_member_refresh(struct sets_member *member)
{
	bool follow = !member->type || S_ISLNK(member->type);
	const struct sets_file *file = sets_content_file(member);
	struct stat st;

	if (!member->info[follow])
		return;
	if (file && is_complete(&file->stat))
		remember(member, follow, info_of_store(&file->stat));
	else if (!file && !fstat(sets_content_fd(member), &st))
		remember(member, follow, info_of_system(&st));
}

const struct sets_info *sets_info(struct sets_member *member, bool follow)
{
	return sets_member_stat(member, NULL, follow);
}

uint32_t sets_type(struct sets_member *member, bool follow)
{
	if (member->type && !(follow && S_ISLNK(member->type)))
		return member->type;

	const struct sets_info *info = sets_info(member, follow);
	return info ? info->mode & S_IFMT : 0;
}

static int ask_readlink(struct sets_store *store, struct sets_call *call, const char *address,
			void *target)
{
	return sets_store_readlink(store, call, address, target);
}

const char *sets_link_target(struct sets_member *member)
{
	struct sets_buf target = {0};
	char text[PATH_MAX];

	if (member->target || !S_ISLNK(sets_type(member, false)))
		return member->target;
	if (member->route == SETS_ROUTE_DIRECT) {
		ssize_t length = sets_direct_readlink(member, text, sizeof(text));

		if (length < 0)
			sets_member_fail_errno(member, errno);
		else
			member->target = strndup(text, (size_t)length);
	} else {
		struct sets_call call = member->set->call;

		if (!sets_member_ask(member, &call, ask_readlink, &target))
			member->target = sets_buf_take(&target);
		sets_buf_free(&target);
	}
	return member->target;
}

static int on_entry(struct sets_call *call, const char *name, const struct sets_stat *st, void *arg)
{
	struct list_args *args = arg;
	struct sets_member *entry = sets_member_below(args->directory, name);

	if (!entry)
		return sets_fail_errno(call, ENOMEM);
	if (st->stale)
		sets_member_stale(args->directory);
	sets_member_learn(entry, st);
	args->result = args->each(entry, args->arg);
	sets_release(entry);
	return args->result ? sets_fail_errno(call, ECANCELED) : 0;
}

static int ask_list(struct sets_store *store, struct sets_call *call, const char *address,
		    void *arg)
{
	struct list_args *args = arg;
	unsigned flags = args->directory->set->options.flags & SETS_DETAILS ? SETS_LIST_DETAILS : 0;

	return sets_store_list(store, call, address, NULL, flags, on_entry, args) && !args->result
		       ? -1
		       : 0;
}

int sets_member_list(struct sets_member *directory, struct sets_call *call, bool walking,
		     sets_member_fn *each, void *arg)
{
	struct list_args args = {directory, each, arg, 0};

	if (directory->route == SETS_ROUTE_DIRECT) {
		if (!sets_direct_list(directory, walking, each, arg, &args.result))
			return args.result;
		if (directory->traits & SETS_IS_LOOP)
			return sets_fail(call, ELOOP, "recursive directory loop");
		if (sets_member_miss(directory, errno))
			return -1;
	}
	return sets_member_ask(directory, call, ask_list, &args) ? -1 : args.result;
}

int sets_list(struct sets_member *directory, sets_member_fn *function, void *arg)
{
	struct sets_call call = directory->set->call;

	call.urgency = SETS_LISTING;
	if (sets_call_check(&call) ||
	    (directory->route != SETS_ROUTE_DIRECT && directory->depth > SETS_DEPTH_MAX &&
	     sets_visit_too_deep(&call)))
		return sets_member_fail(directory, &call);
	return sets_member_list(directory, &call, false, function, arg);
}
