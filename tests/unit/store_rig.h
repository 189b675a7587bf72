/* What the tests of the local store and of the compress layer share. */
#ifndef SETS_TESTS_STORE_RIG_H
#define SETS_TESTS_STORE_RIG_H

#include "store/local.h"
#include "store/local_write.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

/* Each test runs in an empty directory, which is rig_dir in the local store. */
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)
#define assert_ok(operation) rig_check((operation), 0, #operation, __LINE__)
#define assert_fails(operation, error) rig_check((operation), (error), #operation, __LINE__)

extern struct sets_call call;
extern char rig_dir[PATH_MAX];
extern struct sets_store *rig_store; /* the one that the functions below use; at first, local */

int rig_setup(void **state);
int rig_teardown(void **state);
void rig_check(long result, int error, const char *operation, int line);
void rig_empty(void);

/* A name in that directory, as a path of the local store. The last four stay valid. */
const char *rig_local(const char *name);

/* The directory's real entries, or those that rig_store lists: sorted, and joined by spaces. */
const char *rig_entries(void);
const char *rig_listing(const char *prefix);

uint32_t rig_random(uint32_t below);
void rig_seed(uint64_t seed);

/* Words, which compress; or noise, which does not. */
void rig_text(char *bytes, size_t length);
void rig_noise(char *bytes, size_t length);

/* Content of unknown size, which fails with EPIPE at its end if `breaks`. */
struct sets_file *rig_endless(const char *bytes, size_t length, bool breaks);

/* These take names in the directory. */
int rig_commit(const char *name, const char *bytes, size_t length, struct sets_change change);
int rig_put(const char *name, const char *text);
int rig_patch(const char *name, const char *bytes, size_t length, const struct sets_extent *extents,
	      size_t count);
struct sets_stat rig_stat(const char *name);
struct sets_file *rig_open(const char *name);
bool rig_file_holds(struct sets_file *file, const char *bytes, size_t length);
bool rig_holds(const char *name, const char *bytes, size_t length);
bool rig_says(const char *name, const char *text);

/* As another program would. */
void rig_write_raw(const char *name, const char *mode, const void *bytes, size_t length);
struct sets_buf rig_read_raw(const char *name);

enum rig_fault {
	RIG_CRASH,     /* the process dies, half way through if it is writing */
	RIG_ERROR,     /* that one call fails */
	RIG_DISK_FULL, /* from then on, nothing can grow */
	RIG_FAULTS
};

/* A letter for each call in sets_sys since this was last emptied; and the bytes written. */
extern struct sets_buf rig_trace;
extern int64_t rig_written;
extern bool rig_no_tmpfile; /* act as NFS does */

/* Run `act` with a fault at its step'th call. Returns false if it did not make that many. */
bool rig_inject(enum rig_fault fault, int step, int (*act)(void), int *result);

#endif
