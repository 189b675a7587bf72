/* Queries. SQLite is loaded at the first one, so that other sets start without it. */
#include "config.h"

#include "expand/generate.h"

#include <dlfcn.h>
#include <errno.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LIBRARY "libsqlite3.so.0"
#define BUSY_MS 5000
#define CHECK_EVERY 10000 /* instructions of SQLite's machine */
#define FLUSH_EVERY 256
#define JOURNAL_BYTES 18 /* the offset of the two bytes that say whether there is a WAL */

/* clang-format off */
#define FUNCTIONS(X) \
	X(open_v2) X(close) X(deserialize) X(busy_timeout) X(db_config) X(set_authorizer) \
	X(progress_handler) X(prepare_v2) X(step) X(column_text) X(finalize) X(errmsg) X(errcode)
/* clang-format on */
#define DECLARE(name) __typeof__(sqlite3_##name) *(name);
#define FIND(name) found &= (sqlite.name = dlsym(library, "sqlite3_" #name)) != NULL;

static struct {
	FUNCTIONS(DECLARE)
	bool loaded;
} sqlite;

static void load(void)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
	bool found = true;

	if (!library)
		return;
	FUNCTIONS(FIND)
	sqlite.loaded = found;
}

/* Reading alone: not even ATTACH or VACUUM INTO, which a read-only connection allows. */
static int authorize(void *arg, int action, const char *first, const char *second,
		     const char *database, const char *trigger)
{
	(void)arg;
	(void)second;
	(void)database;
	(void)trigger;
	/* Full-text tables ask for this pragma, and virtual tables for this update, as they start.
	 */
	if (action == SQLITE_PRAGMA || action == SQLITE_UPDATE)
		return strcmp(first, action == SQLITE_PRAGMA ? "data_version" : "sqlite_master")
			       ? SQLITE_DENY
			       : SQLITE_OK;
	return action == SQLITE_SELECT || action == SQLITE_READ || action == SQLITE_FUNCTION ||
			       action == SQLITE_RECURSIVE
		       ? SQLITE_OK
		       : SQLITE_DENY;
}

static int interrupted(void *call)
{
	return sets_call_check(call);
}

static int fail(struct sets_call *call, sqlite3 *db)
{
	if (sets_call_check(call))
		return -1;
	if (sqlite.errcode(db) == SQLITE_AUTH)
		return sets_fail(call, EPERM, "a query may only read");
	return sets_fail(call, EINVAL, "query failed: %s", sqlite.errmsg(db));
}

static int run(struct sets_call *call, sqlite3 *db, const char *sql, sets_row_fn *each, void *arg)
{
	sqlite3_stmt *statement = NULL, *second = NULL;
	int result = 0, status = SQLITE_DONE;

	sqlite.busy_timeout(db, BUSY_MS);
	sqlite.db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
	sqlite.set_authorizer(db, authorize, NULL);
	sqlite.progress_handler(db, CHECK_EVERY, interrupted, call);
	if (sqlite.prepare_v2(db, sql, -1, &statement, &sql) ||
	    sqlite.prepare_v2(db, sql, -1, &second, NULL))
		result = fail(call, db);
	else if (!statement || second)
		result = sets_fail(call, EINVAL, "a query is one statement");
	for (size_t rows = 1; !result && (status = sqlite.step(statement)) == SQLITE_ROW; rows++) {
		const char *text = (const char *)sqlite.column_text(statement, 0);

		result = each(text ? text : "", arg);
		if (!result && rows % FLUSH_EVERY == 0)
			result = each(NULL, arg);
	}
	if (!result && status != SQLITE_DONE)
		result = fail(call, db);
	sqlite.finalize(second);
	sqlite.finalize(statement);
	return result;
}

/* Map the whole file, privately. A copy has no WAL beside it, so it must not claim one. */
static unsigned char *map(struct sets_call *call, struct sets_file *file, size_t *size)
{
	int fd = sets_file_descriptor(file, call, true);
	unsigned char *image = MAP_FAILED;
	struct stat st;

	if (fd < 0)
		return NULL;
	if (!fstat(fd, &st) && st.st_size <= JOURNAL_BYTES + 2)
		sets_fail(call, EINVAL, "query failed: file is not a database");
	else if ((image = mmap(NULL, st.st_size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_NORESERVE, fd, 0)) == MAP_FAILED)
		sets_fail_errno(call, errno);
	close(fd);
	if (image == MAP_FAILED)
		return NULL;
	memset(image + JOURNAL_BYTES, 1, 2);
	*size = (size_t)st.st_size;
	return image;
}

int sets_query(struct sets_call *call, const char *path, struct sets_file *file, const char *sql,
	       sets_row_fn *each, void *arg)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	unsigned char *image = NULL;
	sqlite3 *db = NULL;
	size_t size = 0;

	pthread_once(&once, load);
	if (!sqlite.loaded)
		return sets_fail(call, ENOSYS, "queries need " LIBRARY ", which cannot be loaded");
	if (file && !(image = map(call, file, &size)))
		return -1;

	/* With "./", no file's name is taken for a URI or for ":memory:". */
	char *name =
		file ? strdup(":memory:") : sets_format("%s%s", *path == '/' ? "" : "./", path);
	int result;
	if (!name)
		result = sets_fail_errno(call, ENOMEM);
	else if (sqlite.open_v2(name, &db, SQLITE_OPEN_READONLY, NULL) ||
		 (file && sqlite.deserialize(db, "main", image, (int64_t)size, (int64_t)size,
					     SQLITE_DESERIALIZE_READONLY)))
		result = fail(call, db);
	else
		result = run(call, db, sql, each, arg);
	sqlite.close(db);
	free(name);
	if (image)
		munmap(image, size);
	return result;
}
