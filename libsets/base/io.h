/* Whole reads and writes on descriptors. Each returns -1 with errno set on failure. */
#ifndef SETS_BASE_IO_H
#define SETS_BASE_IO_H

#include <stdint.h>
#include <sys/types.h>

/* These two return fewer bytes than asked only at the end of the file. */
ssize_t sets_read_all(int fd, void *bytes, size_t length);
ssize_t sets_pread_all(int fd, void *bytes, size_t length, int64_t offset);

int sets_write_all(int fd, const void *bytes, size_t length);
int sets_pwrite_all(int fd, const void *bytes, size_t length, int64_t offset);

/* The same file under a new open file description, with its own offset and locks. */
int sets_reopen(int fd, int flags);

/* mkdir -p. */
int sets_make_dirs(const char *path, mode_t mode);

#endif
