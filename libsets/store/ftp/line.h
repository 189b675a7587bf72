/* The lines of FTP listings. */
#ifndef SETS_STORE_FTP_LINE_H
#define SETS_STORE_FTP_LINE_H

#include "store/store.h"

struct sets_ftp_entry {
	const char *name;     /* NULL if the line is no entry */
	const char *target;   /* of a link */
	uint32_t permissions; /* or 0 */
	struct sets_stat stat;
};

/* Each splits the line in place, and returns false if it cannot be read. */
bool sets_ftp_read_facts(char *line, struct sets_ftp_entry *entry);  /* of MLSD */
bool sets_ftp_read_listed(char *line, struct sets_ftp_entry *entry); /* of LIST: as ls, or as DOS */

/* YYYYMMDDHHMMSS, with any fraction dropped; or SETS_NO_TIME. */
int64_t sets_ftp_time(const char *text);

#endif
