/*
 * The one interface to files. A store implements it; fetch/ and each layer implement it on top of
 * another store; and so do a space (layer/space.h) and a session with the daemon (wire/session.h),
 * whose paths are whole names.
 *
 * Operations block, may be called from many threads at once, and return 0, or -1 with the call's
 * error set (base/call.h). One that waits gives up when sets_call_check() says so.
 *
 * A path is relative to the store's root, which is "". It has no empty, "." or ".." component, no
 * escapes and no cues. A store need not follow symbolic links, nor know archives: it may fail with
 * ENOENT or ENOTDIR on a path through one, and with ELOOP when asked to open or list one. The space
 * then resolves the path and asks again.
 */
#ifndef SETS_STORE_STORE_H
#define SETS_STORE_STORE_H

#include "base/buf.h"
#include "base/call.h"

#include <sys/stat.h>
#include <sys/types.h>

#define SETS_NO_SIZE INT64_C(-1)
#define SETS_NO_TIME INT64_MIN
#define SETS_NO_OWNER UINT32_MAX
#define SETS_VERSION_MAX 160

struct sets_stat {
	uint32_t mode; /* type and permissions, as in st_mode */
	uint32_t nlink;
	uint32_t uid, gid; /* or SETS_NO_OWNER, for whoever asks */
	int64_t size;	   /* or SETS_NO_SIZE. A size that is given is the number of bytes read */
	int64_t mtime;	   /* nanoseconds since the epoch, or SETS_NO_TIME */
	uint64_t ino;	   /* stays with the file through renames and links; 0 if there is none */
	bool partial;	   /* from a listing that gave only the type: stat knows more */
	bool cached;	   /* some version of it is in the cache */
	bool stale;	   /* it comes from the cache, because the server did not answer */
	char version[SETS_VERSION_MAX]; /* differs whenever the content does; "" if unknown */
};

/* A file or directory of this type about which nothing else is known. */
void sets_stat_init(struct sets_stat *st, uint32_t type);

/* Flags of stat. */
enum {
	SETS_STAT_FOLLOW = 1, /* of a link's target; heeded by spaces and sessions */
	SETS_STAT_EXACT = 2,  /* find the size even if that takes reading the whole file */
	SETS_STAT_TYPE = 4,   /* a partial answer will do */
	SETS_STAT_DIR = 8,    /* a hint: the name was spelt with a slash after it */
};

/* Flags of list. */
enum {
	SETS_LIST_DETAILS = 1, /* stat the partial entries too, in parallel */
	SETS_LIST_PAGE = 2,    /* the path is a web page; its entries are whole URLs, its links */
};

/* Flags of open. They are hints, and change only what is fetched when. */
enum {
	SETS_OPEN_SEQUENTIAL = 1, /* it will be read from start to end */
	SETS_OPEN_DIR = 2,	  /* the name was spelt with a slash after it */
};

/* Flags of rename. */
enum {
	SETS_RENAME_NOREPLACE = 1
};

/* Takes one entry of a listing, on the thread that called list. Returning -1 fails the listing. */
typedef int sets_entry_fn(struct sets_call *call, const char *name, const struct sets_stat *st,
			  void *arg);

/*
 * One version of a file, open for reading, from many threads at once. If the store can no longer
 * give that version, reads fail with ESTALE. An implementation embeds this first in its own struct,
 * and holds its own reference to whatever it needs.
 */
struct sets_file {
	const struct sets_file_ops *ops;
	struct sets_stat stat; /* as of opening; stat.cached says that no byte had to be fetched */
};

/* A regular file that content is written to, at its own offsets and in any order. */
struct sets_basin {
	int fd;
	/* Optional: this many more bytes are there. Any thread calls it, but one at a time. */
	int (*poured)(struct sets_basin *basin, struct sets_call *call, int64_t bytes);
};

struct sets_file_ops {
	/* At least one byte, or 0 at the end. Good bytes are returned before the error after them.
	 */
	ssize_t (*read)(struct sets_file *file, struct sets_call *call, void *bytes, size_t length,
			int64_t offset);
	/*
	 * Optional: a new read-only descriptor of the whole content, with its own offset, which
	 * will never show other bytes. Unless `wait`, it fails with EAGAIN when there is work to do
	 * first.
	 */
	int (*descriptor)(struct sets_file *file, struct sets_call *call, bool wait);
	/* Optional: this range will be read soon. It does not wait. */
	void (*advise)(struct sets_file *file, struct sets_call *call, int64_t offset,
		       int64_t length);
	/*
	 * Optional: write the whole content to a basin. It fails with ENOTSUP, and may have written
	 * some of it, if the caller had better read it.
	 */
	int (*pour)(struct sets_file *file, struct sets_call *call, struct sets_basin *basin);
	void (*close)(struct sets_file *file);
};

struct sets_extent {
	int64_t offset, length;
};

/*
 * A new version of a file. A commit is atomic: after a crash or a failure, and to any reader, the
 * file is the old version or the new one, whole.
 */
struct sets_change {
	/*
	 * The whole new content, readable anywhere, from several threads. Its stat.size may be
	 * SETS_NO_SIZE, while it is still being written: reads then wait for their bytes or the
	 * end, and a failed read abandons the commit.
	 */
	struct sets_file *content;
	/*
	 * If `patch`, the content equals version `base` outside these sorted, disjoint extents,
	 * which cover everything past base's end. A store may use that to write less, or ignore it.
	 */
	bool patch;
	const struct sets_extent *extents;
	size_t extent_count;
	/* If set, fail with ESTALE when the store can tell that the file is not this version. */
	const char *base;
	/*
	 * A store that patches in place keeps these bytes at fence_offset for as long as the file
	 * is neither version, so that a program that reads it raw fails.
	 */
	const void *fence;
	size_t fence_length;
	int64_t fence_offset;
	bool exclusive; /* fail with EEXIST if the file exists */
	bool durable;	/* return only when it would survive a power cut */
	/* Two that spare round trips. With either, the stat that commit gives may lack much. */
	bool own_name;	    /* whatever has this name is the same content: do not look first */
	bool self_checking; /* the server's word that it has it all will do */
	uint32_t mode;	    /* S_IFREG | permissions; or 0 to keep them, 0644 if it is new */
	int64_t mtime;	    /* or SETS_NO_TIME for now */
};

/* Attributes to set. */
struct sets_attributes {
	uint32_t mode;	   /* type and permissions, or 0 to keep them */
	uint32_t uid, gid; /* or SETS_NO_OWNER to keep them */
	int64_t mtime;	   /* or SETS_NO_TIME to keep it */
};

struct sets_get; /* store/remote.h */

/* An implementation embeds this first in its own struct. */
struct sets_store {
	const struct sets_store_ops *ops;
	atomic_uint references;
	char *id;    /* equal, in any process, for stores with the same files and credentials */
	bool remote; /* a request costs a round trip */
	bool secret; /* nothing derived from its content or names may be written to a disk */
};

/* A missing operation fails: with EINVAL for readlink, EPERM for links, and otherwise EROFS. */
struct sets_store_ops {
	int (*stat)(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_stat *st);
	/* Each entry once, without . and ..; those that do not start with prefix may be left out.
	 */
	int (*list)(struct sets_store *store, struct sets_call *call, const char *path,
		    const char *prefix, unsigned flags, sets_entry_fn *each, void *arg);
	int (*readlink)(struct sets_store *store, struct sets_call *call, const char *path,
			struct sets_buf *target);
	/* EISDIR for a directory. */
	int (*open)(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_file **file);
	/* A remote store has this instead of open, and is used only through fetch/. */
	int (*get)(struct sets_store *store, struct sets_call *call, const char *path,
		   struct sets_get *get);

	/* Create or replace a regular file. st gets what stat would now say. */
	int (*commit)(struct sets_store *store, struct sets_call *call, const char *path,
		      const struct sets_change *change, struct sets_stat *st);
	int (*mkdir)(struct sets_store *store, struct sets_call *call, const char *path,
		     uint32_t mode);
	/* As unlink(2), or rmdir(2) if `directory`. */
	int (*remove)(struct sets_store *store, struct sets_call *call, const char *path,
		      bool directory);
	/* As rename(2), for files and directories. */
	int (*rename)(struct sets_store *store, struct sets_call *call, const char *from,
		      const char *to, unsigned flags);
	int (*link)(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to);
	int (*symlink)(struct sets_store *store, struct sets_call *call, const char *target,
		       const char *path);
	/* What a store cannot record, it ignores. */
	int (*set_attributes)(struct sets_store *store, struct sets_call *call, const char *path,
			      const struct sets_attributes *attributes);
	/* Optional: make what was done to a file, or in a directory, survive a power cut. */
	int (*sync)(struct sets_store *store, struct sets_call *call, const char *path);
	/* Optional: fail as a commit would for want of the right, without writing. */
	int (*may_write)(struct sets_store *store, struct sets_call *call, const char *path);

	/* Free the implementation's struct and what it holds; the id is freed for it. */
	void (*destroy)(struct sets_store *store);
};

/* Set up the embedded struct with one reference. It takes id, and fails if that is NULL. */
int sets_store_init(struct sets_store *store, struct sets_call *call,
		    const struct sets_store_ops *ops, char *id);
/* The same, in `size` new zeroed bytes that start with the struct; or NULL. */
void *sets_store_new(struct sets_call *call, size_t size, const struct sets_store_ops *ops,
		     char *id);
struct sets_store *sets_store_hold(struct sets_store *store);
void sets_store_release(struct sets_store *store); /* takes NULL */

/* The operations. prefix may be NULL here; an implementation gets "". */
int sets_store_stat(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_stat *st);
int sets_store_list(struct sets_store *store, struct sets_call *call, const char *path,
		    const char *prefix, unsigned flags, sets_entry_fn *each, void *arg);
int sets_store_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			struct sets_buf *target);
int sets_store_open(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_file **file);
int sets_store_commit(struct sets_store *store, struct sets_call *call, const char *path,
		      const struct sets_change *change, struct sets_stat *st);
int sets_store_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		     uint32_t mode);
int sets_store_remove(struct sets_store *store, struct sets_call *call, const char *path,
		      bool directory);
int sets_store_rename(struct sets_store *store, struct sets_call *call, const char *from,
		      const char *to, unsigned flags);
int sets_store_link(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to);
int sets_store_symlink(struct sets_store *store, struct sets_call *call, const char *target,
		       const char *path);
int sets_store_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
			      const struct sets_attributes *attributes);
int sets_store_sync(struct sets_store *store, struct sets_call *call, const char *path);
int sets_store_may_write(struct sets_store *store, struct sets_call *call, const char *path);

/* dir/name as a new string, or NULL. Either may be "". */
char *sets_path_join(const char *dir, const char *name);

/* A change that replaces a file with content, with every default. */
struct sets_change sets_change_of(struct sets_file *content);

ssize_t sets_file_read(struct sets_file *file, struct sets_call *call, void *bytes, size_t length,
		       int64_t offset);
/* Fewer bytes than asked only at the end. */
ssize_t sets_file_read_all(struct sets_file *file, struct sets_call *call, void *bytes,
			   size_t length, int64_t offset);
/* Append the whole content to buf; EFBIG if it is longer than limit. */
int sets_file_slurp(struct sets_file *file, struct sets_call *call, size_t limit,
		    struct sets_buf *buf);
/* As the operation. Where that is missing, `wait` copies the content into a memfd. */
int sets_file_descriptor(struct sets_file *file, struct sets_call *call, bool wait);
void sets_file_advise(struct sets_file *file, struct sets_call *call, int64_t offset,
		      int64_t length);
int sets_file_pour(struct sets_file *file, struct sets_call *call, struct sets_basin *basin);
int sets_basin_note(struct sets_basin *basin, struct sets_call *call, int64_t bytes);
void sets_file_close(struct sets_file *file); /* takes NULL */

/* A file over bytes that the caller keeps for as long as it is open. */
struct sets_file *sets_file_of_bytes(struct sets_call *call, const void *bytes, size_t length);
/* A file over a descriptor of a regular file, which it takes, on failure too. */
struct sets_file *sets_file_of_fd(struct sets_call *call, int fd);

/* What the kernel's stat says, as ours. */
void sets_stat_from_system(struct sets_stat *st, const struct stat *system);

#endif
