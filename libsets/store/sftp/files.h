/* A file's content, read and written with many requests in flight. */
#ifndef SETS_STORE_SFTP_FILES_H
#define SETS_STORE_SFTP_FILES_H

#include "store/sftp/link.h"

/* As the store's get. `listed` is the regular file that a listing showed just now, or NULL. */
int sets_sftp_get(struct sets_sftp_link *link, struct sets_call *call, const char *path,
		  const struct sets_stat *listed, struct sets_get *get);

/* As a stager's put. */
int sets_sftp_put(struct sets_sftp_link *link, struct sets_call *call, const char *temporary,
		  const char *path, const struct sets_change *change, struct sets_stat *st);

#endif
