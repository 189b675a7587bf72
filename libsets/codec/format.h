/* Archive formats: telling them apart, and what a member is in any of them. */
#ifndef SETS_CODEC_FORMAT_H
#define SETS_CODEC_FORMAT_H

#include "codec/stream.h"

#define SETS_MEMBER_PATH_MAX 4096 /* with its NUL */

enum sets_format {
	SETS_FORMAT_NONE,
	SETS_FORMAT_TAR,
	SETS_FORMAT_ZIP,
	SETS_FORMAT_7Z,
	SETS_FORMAT_CPIO,
	SETS_FORMAT_AR,
	SETS_FORMAT_ISO,
	SETS_FORMAT_LZW, /* no archive, but libarchive reads it as one with a single member */
};

const char *sets_format_name(enum sets_format format);

/* Give SETS_UNPACK_LONG_HEAD bytes if there are that many. */
enum sets_format sets_format_of_content(const void *head, size_t length);

/* How a member's bytes are reached. */
enum sets_route {
	SETS_ROUTE_STORED, /* they lie at `offset` */
	SETS_ROUTE_ZIP,	   /* its local header is at `offset` */
	SETS_ROUTE_REREAD, /* libarchive starts at `offset`, and passes `ordinal` members */
	SETS_ROUTE_SOLID,  /* they come after `ordinal` members, which have `offset` bytes in all */
	SETS_ROUTE_NONE,   /* it is a hard link to a member that is not there */
};

/* All that is known of a member but its names. It is cached as it is, so it has no padding. */
struct sets_member {
	int64_t size, mtime;
	int64_t offset;
	int64_t packed; /* zip: the size as stored */
	uint32_t mode, uid, gid;
	uint32_t route, ordinal;
	uint32_t crc;		/* zip */
	uint16_t method, flags; /* zip */
	uint32_t hard;		/* the link is a hard one */
};

/* A member as a format lists it. The strings are borrowed. */
struct sets_entry {
	struct sets_member member;
	const char *path; /* as sets_member_path() left it */
	const char
		*link;	/* a hard link's target, likewise; a symbolic link's, untouched; or NULL */
	bool elsewhere; /* its bytes, if it has any, are stored under another of its names */
};

/*
 * The path under which a stored name is reached, put in `path`. Empty and "." components are
 * dropped. Those that would mean something else, ".." and cues, get %2E for their first dot.
 */
int sets_member_path(struct sets_call *call, const char *name, bool directory,
		     struct sets_buf *path);

/* Nanoseconds, or SETS_NO_TIME if they do not fit. */
int64_t sets_member_time(int64_t seconds, int64_t nanoseconds);

#endif
