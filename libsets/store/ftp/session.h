/*
 * FTP sessions. libcurl blocks at the end of each FTP transfer, so these do not share the thread
 * that runs HTTP: each is a handle with its own connection, run by whoever has taken it.
 */
#ifndef SETS_STORE_FTP_SESSION_H
#define SETS_STORE_FTP_SESSION_H

#include "store/net/handle.h"
#include "store/remote.h"

struct sets_ftp_pool {
	const struct sets_address *address;
	pthread_mutex_t lock;
	struct sets_ftp_session *idle;
	atomic_bool secure; /* the server has asked for TLS */
};

/* One transfer. With neither `take` nor `content`, it only visits the path and gives its commands.
 */
struct sets_ftp_job {
	const char *path;
	bool directory;
	const char *list;	 /* the command that lists the directory */
	const char *commands[2]; /* whole lines, with paths from the root; a * ignores a failure */
	int64_t offset;
	struct sets_file *content; /* to store */
	/* Takes what is received. Returning 1 ends the transfer early. */
	int (*take)(struct sets_ftp_job *job, struct sets_call *call, const char *bytes,
		    size_t length);

	struct sets_stat stat; /* of a file that is visited or received; set before `take` */
	long code;	       /* of the server's last refusal, or 0 */
};

int sets_ftp_run(struct sets_ftp_pool *pool, struct sets_call *call, struct sets_ftp_job *job);

/* Close the idle sessions. */
void sets_ftp_drain(struct sets_ftp_pool *pool);

#endif
