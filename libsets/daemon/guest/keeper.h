/* How another part of the daemon gives the shim descriptors of its own kinds (wire/guest.h). */
#ifndef SETS_DAEMON_GUEST_KEEPER_H
#define SETS_DAEMON_GUEST_KEEPER_H

#include "daemon/service.h"
#include "layer/space.h"
#include "wire/guest.h"

/* What the kernel's fstat says of one of our descriptors. */
struct sets_identity {
	dev_t dev;
	ino_t ino;
};

/* An open(2) of a name that is not a plain local file. */
struct sets_opening {
	const struct sets_place *place; /* with a last link followed, unless the flags forbid it */
	int flags;			/* but for O_DIRECTORY and O_PATH, which never get here */
	mode_t mode;			/* with the umask applied */
	bool whole; /* the asker can use only a descriptor of the whole content */
};

/*
 * Each function returns 1 if it has done the work, 0 if the file or the descriptor is not this
 * keeper's, or -1. Any may be NULL.
 */
struct sets_keeper {
	/*
	 * Asked first about every opening, for reading too. It leaves a descriptor with
	 * SETS_KIND_MODE() and the right status flags in request->out.fd. If no keeper takes an
	 * opening that would write or create, that fails with EROFS.
	 */
	int (*open)(struct sets_request *request, const struct sets_opening *opening);
	/* What fstat says. If name is not NULL it gets the present name, to free; NULL if none. */
	int (*describe)(struct sets_call *call, struct sets_identity identity, struct stat *st,
			char **name);
	/* fchmod, fchown and futimens. */
	int (*change)(struct sets_call *call, struct sets_identity identity,
		      const struct sets_attributes *attributes);
	/* linkat(2) of the descriptor itself. */
	int (*link)(struct sets_call *call, struct sets_identity identity, const char *to);
	/* Recognise from now on a descriptor that an earlier daemon gave out. fd is borrowed. */
	int (*adopt)(struct sets_request *request, int fd);
};

extern const struct sets_keeper sets_keeper_write;

/* What a program's stat gets for the file at a place. The inode is st->ino's, or else the key's. */
void sets_guest_stat(const struct sets_place *place, const struct sets_stat *st,
		     struct stat *system);

/* A new removed directory of this kind: reads fail with EISDIR, and its offset can be set. */
int sets_guest_stand_in(struct sets_call *call, enum sets_kind kind, const char *label);

#endif
