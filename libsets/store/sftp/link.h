/*
 * One SFTP session, of version 3, through the user's ssh. Any thread may send requests; a thread of
 * the link's own reads the replies and hands each to its request.
 */
#ifndef SETS_STORE_SFTP_LINK_H
#define SETS_STORE_SFTP_LINK_H

#include "store/child.h"
#include "store/remote.h"

#include <errno.h>
#include <semaphore.h>
#include <stdarg.h>

enum sets_sftp_type {
	SFTP_INIT = 1,
	SFTP_VERSION,
	SFTP_OPEN,
	SFTP_CLOSE,
	SFTP_READ,
	SFTP_WRITE,
	SFTP_LSTAT,
	SFTP_FSTAT,
	SFTP_SETSTAT,
	SFTP_FSETSTAT,
	SFTP_OPENDIR,
	SFTP_READDIR,
	SFTP_REMOVE,
	SFTP_MKDIR,
	SFTP_RMDIR,
	SFTP_REALPATH,
	SFTP_STAT,
	SFTP_RENAME,
	SFTP_READLINK,
	SFTP_SYMLINK,
	SFTP_STATUS = 101,
	SFTP_HANDLE,
	SFTP_DATA,
	SFTP_NAME,
	SFTP_ATTRS,
	SFTP_EXTENDED = 200,
};

#define SFTP_POSIX_RENAME "posix-rename@openssh.com"
#define SFTP_FSYNC "fsync@openssh.com"
#define SFTP_LSETSTAT "lsetstat@openssh.com"
#define SFTP_LIMITS "limits@openssh.com"
#define SFTP_COPY_DATA "copy-data"

/* The error of a reply that says that a file or a listing has ended. */
#define SFTP_END ENODATA

struct sets_sftp_link;

/* A request, and then its reply. A zeroed one is idle. It must not move while it is out. */
struct sets_sftp_ask {
	char key[12];
	sem_t news;
	atomic_bool answered;
	struct sets_buf reply;
	size_t taken; /* of the reply */
	bool bad;     /* more was taken than it holds */
};

/* Start ssh. The link has two references: one to keep it by, and one to use. */
struct sets_sftp_link *sets_sftp_connect(struct sets_call *call,
					 const struct sets_address *address);
/* Wait until the server has greeted it. */
int sets_sftp_ready(struct sets_sftp_link *link, struct sets_call *call);
/* Another reference; or NULL if it has ended, unless it failed to connect just now. */
struct sets_sftp_link *sets_sftp_reuse(struct sets_sftp_link *link, const struct sets_call *call);
void sets_sftp_release(struct sets_sftp_link *link); /* takes NULL */

bool sets_sftp_offers(const struct sets_sftp_link *link, const char *extension);

/*
 * Queue a request, which leaves when someone next waits. With no ask, its reply is
 * ignored. The format has a letter for each field:
 *   s  a string            b  a struct sets_span
 *   p  a path in the store u  a uint32_t
 *   q  an int64_t          a  a pointer to a struct sets_attributes
 */
void sets_sftp_send(struct sets_sftp_link *link, struct sets_sftp_ask *ask,
		    enum sets_sftp_type type, const char *format, ...);

/* Wait for a reply of this type. SFTP_STATUS means success. */
int sets_sftp_await(struct sets_sftp_link *link, struct sets_call *call, struct sets_sftp_ask *ask,
		    enum sets_sftp_type type);

/* Make an ask idle, whatever its state. A handle that it brought, or will bring, is closed. */
void sets_sftp_drop(struct sets_sftp_link *link, struct sets_sftp_ask *ask);

/* Await a status, or attributes, and drop the ask. */
int sets_sftp_finish(struct sets_sftp_link *link, struct sets_call *call,
		     struct sets_sftp_ask *ask);
int sets_sftp_finish_stat(struct sets_sftp_link *link, struct sets_call *call,
			  struct sets_sftp_ask *ask, struct sets_stat *st);

/* The next field of a reply. */
uint32_t sets_sftp_number(struct sets_sftp_ask *ask);
struct sets_span sets_sftp_bytes(struct sets_sftp_ask *ask);
void sets_sftp_stat(struct sets_sftp_ask *ask, struct sets_stat *st);
/* Fail if one was missing. */
int sets_sftp_check(struct sets_call *call, const struct sets_sftp_ask *ask);

/* For the link itself: packet.c and ssh.c. */

void sets_sftp_compose(struct sets_buf *out, enum sets_sftp_type type, uint32_t id,
		       const char *format, va_list fields);
/* Fail unless the reply has this type, and leave it at its first field. */
int sets_sftp_expect(struct sets_call *call, struct sets_sftp_ask *ask, enum sets_sftp_type type);

int sets_ssh_start(struct sets_child *ssh, struct sets_call *call,
		   const struct sets_address *address);
/* Fail with why an ssh that said this and had this wait status did not connect. */
int sets_ssh_fail(struct sets_call *call, const char *said, int status);
void sets_ssh_identify(const struct sets_call *call, struct sets_buf *identity);

#endif
