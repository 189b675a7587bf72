#include "config.h"

#include "layer/vault/ledger.h"

#include "base/io.h"
#include "wire/places.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUSY_MS 30000

/* What was removed is remembered for a year, so that temporary names do not pile up for ever. */
static const char schema[] =
	"PRAGMA journal_mode = WAL;"
	"BEGIN IMMEDIATE;"
	"CREATE TABLE IF NOT EXISTS vault(place TEXT PRIMARY KEY, id BLOB, replica INTEGER);"
	"CREATE TABLE IF NOT EXISTS versions(id BLOB PRIMARY KEY) WITHOUT ROWID;"
	"CREATE TABLE IF NOT EXISTS heads(slot BLOB PRIMARY KEY, serial, standing, ceiling, born,"
	" size, mtime, head) WITHOUT ROWID;"
	"CREATE INDEX IF NOT EXISTS removed ON heads(mtime) WHERE standing = 3;"
	"CREATE TRIGGER IF NOT EXISTS replaced AFTER UPDATE ON vault WHEN old.id != new.id"
	" BEGIN DELETE FROM versions; DELETE FROM heads; END;"
	"PRAGMA user_version = 1;"
	"COMMIT";
static const char expire[] = "DELETE FROM heads WHERE standing = 3 AND"
			     " mtime < strftime('%s', 'now', '-1 year') * 1000000000";

enum query {
	FORMAT,
	PIN,
	PINNED,
	VERSIONS,
	PIN_VERSION,
	UNPIN_VERSION,
	GET,
	PUT,
	TAGS,
	QUERIES
};

/* The first parameter of each, if it has one, is a blob. */
static const char *const queries[QUERIES] = {
	[FORMAT] = "PRAGMA user_version",
	[PIN] = "INSERT INTO vault VALUES (?2, ?1, random()) ON CONFLICT DO UPDATE SET id = ?1",
	[PINNED] = "SELECT id, replica FROM vault",
	[VERSIONS] = "SELECT id FROM versions",
	[PIN_VERSION] = "INSERT OR IGNORE INTO versions VALUES (?1)",
	[UNPIN_VERSION] = "DELETE FROM versions WHERE id = ?1",
	[GET] = ("SELECT serial, standing, ceiling, born, size, mtime, head FROM heads WHERE slot "
		 "= "
		 "?1"),
	[PUT] = ("INSERT INTO heads VALUES (?1, 1, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE "
		 "SET"
		 " serial = serial + 1, standing = ?3, ceiling = ?4, born = ?5, size = ?6,"
		 " mtime = ?7, head = ?8 WHERE ?2 < 0 OR serial = ?2"),
	[TAGS] = ("SELECT substr(slot, 17) FROM heads WHERE slot > ?1 AND slot <= ?2 AND"
		  " standing < 2"),
};

struct sets_ledger {
	pthread_mutex_t lock;
	sqlite3 *db;
	sqlite3_stmt *prepared[QUERIES];
	char *place;
	char path[PATH_MAX];
};

static int fail(struct sets_ledger *ledger, struct sets_call *call)
{
	return sets_fail(call, EIO, "%s: %s", ledger->path, sqlite3_errmsg(ledger->db));
}

/* Take the lock. A query that cannot be prepared is NULL, which fails when it is stepped. */
static sqlite3_stmt *begin(struct sets_ledger *ledger, enum query query, const void *key,
			   size_t length)
{
	pthread_mutex_lock(&ledger->lock);
	if (!ledger->prepared[query])
		sqlite3_prepare_v2(ledger->db, queries[query], -1, &ledger->prepared[query], NULL);
	if (key)
		sqlite3_bind_blob(ledger->prepared[query], 1, key, (int)length, SQLITE_STATIC);
	return ledger->prepared[query];
}

static int end(struct sets_ledger *ledger, struct sets_call *call, sqlite3_stmt *statement,
	       int status)
{
	int result =
		status == SQLITE_ROW || status == SQLITE_DONE || !call ? 0 : fail(ledger, call);

	sqlite3_reset(statement);
	pthread_mutex_unlock(&ledger->lock);
	return result;
}

static struct sets_parser column(sqlite3_stmt *statement, int index)
{
	const uint8_t *bytes = sqlite3_column_blob(statement, index);

	return (struct sets_parser){bytes, (size_t)sqlite3_column_bytes(statement, index), false};
}

static int collect_ids(struct sets_ledger *ledger, struct sets_call *call, sqlite3_stmt *statement,
		       struct sets_buf *ids)
{
	int status;

	while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
		struct sets_parser blob = column(statement, 0);

		if (blob.left == SETS_ID)
			sets_buf_add(ids, blob.at, SETS_ID);
	}
	if (end(ledger, call, statement, status))
		return -1;
	return ids->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

static int locate(struct sets_ledger *ledger, struct sets_call *call, bool create)
{
	char dir[PATH_MAX - 2 * SETS_ID_TEXT], id[SETS_ID_TEXT];
	uint8_t hash[SETS_KEY];

	if (!ledger->place || !sets_digest_of("", 0, ledger->place, strlen(ledger->place), hash))
		return sets_fail_crypto(call);
	if (sets_dir_path(NULL, SETS_DIR_DATA, "vaults", dir, sizeof(dir)))
		return sets_fail_errno(call, errno);
	snprintf(ledger->path, sizeof(ledger->path), "%s/%s.db", dir, sets_id_text(hash, id));
	if (create ? sets_make_dirs(dir, 0700) : access(ledger->path, F_OK))
		return sets_fail(call, errno, "%s: %m", dir);
	return 0;
}

static int connect_to(struct sets_ledger *ledger, struct sets_call *call)
{
	if (sqlite3_open_v2(ledger->path, &ledger->db,
			    SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
			    NULL) ||
	    sqlite3_busy_timeout(ledger->db, BUSY_MS) ||
	    sqlite3_exec(ledger->db, "PRAGMA synchronous = NORMAL", NULL, NULL, NULL))
		return fail(ledger, call);

	sqlite3_stmt *statement = begin(ledger, FORMAT, NULL, 0);
	int status = sqlite3_step(statement), format = sqlite3_column_int(statement, 0);
	if (end(ledger, call, statement, status))
		return -1;
	if (format > 1)
		return sets_fail(call, EIO, "%s is from a later release", ledger->path);
	if (!format && sqlite3_exec(ledger->db, schema, NULL, NULL, NULL))
		return fail(ledger, call);
	sqlite3_exec(ledger->db, expire, NULL, NULL, NULL);
	return 0;
}

struct sets_ledger *sets_ledger_open(struct sets_call *call, const char *place, bool create)
{
	struct sets_ledger *ledger = calloc(1, sizeof(*ledger));

	if (!ledger) {
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	pthread_mutex_init(&ledger->lock, NULL);
	ledger->place = strdup(place);
	if (!locate(ledger, call, create) && !connect_to(ledger, call))
		return ledger;
	sets_ledger_close(ledger);
	return NULL;
}

void sets_ledger_close(struct sets_ledger *ledger)
{
	if (!ledger)
		return;
	for (size_t i = 0; i < QUERIES; i++)
		sqlite3_finalize(ledger->prepared[i]);
	sqlite3_close(ledger->db);
	free(ledger->place);
	free(ledger);
}

void sets_ledger_gather(struct sets_ledger *ledger, bool gathering)
{
	pthread_mutex_lock(&ledger->lock);
	if (gathering == (bool)sqlite3_get_autocommit(ledger->db) &&
	    sqlite3_exec(ledger->db, gathering ? "BEGIN IMMEDIATE" : "COMMIT", NULL, NULL, NULL))
		sqlite3_exec(ledger->db, "ROLLBACK", NULL, NULL, NULL);
	pthread_mutex_unlock(&ledger->lock);
}

/* Pins are few, and one that a power cut undid could let a revoked member back in. */
static int step_durably(struct sets_ledger *ledger, struct sets_call *call, sqlite3_stmt *statement)
{
	if (!sqlite3_get_autocommit(ledger->db))
		sqlite3_exec(ledger->db, "COMMIT", NULL, NULL, NULL);
	int status = sqlite3_step(statement);
	if (status == SQLITE_DONE)
		sqlite3_wal_checkpoint(ledger->db, NULL);
	return end(ledger, call, statement, status);
}

int sets_ledger_pin(struct sets_ledger *ledger, struct sets_call *call, const uint8_t id[SETS_ID])
{
	sqlite3_stmt *statement = begin(ledger, PIN, id, SETS_ID);

	sqlite3_bind_text(statement, 2, ledger->place, -1, SQLITE_STATIC);
	return step_durably(ledger, call, statement);
}

int sets_ledger_pinned(struct sets_ledger *ledger, struct sets_call *call, uint8_t id[SETS_ID],
		       uint64_t *replica, struct sets_buf *versions)
{
	sqlite3_stmt *statement = begin(ledger, PINNED, NULL, 0);
	int status = sqlite3_step(statement);

	if (status == SQLITE_ROW) {
		struct sets_parser blob = column(statement, 0);

		sets_take_into(&blob, id, SETS_ID);
		*replica = (uint64_t)sqlite3_column_int64(statement, 1);
	}
	if (end(ledger, call, statement, status))
		return -1;
	if (status != SQLITE_ROW)
		return sets_fail_errno(call, ENOENT);
	return collect_ids(ledger, call, begin(ledger, VERSIONS, NULL, 0), versions);
}

int sets_ledger_pin_version(struct sets_ledger *ledger, struct sets_call *call,
			    const uint8_t id[SETS_ID], bool pinned)
{
	return step_durably(ledger, call,
			    begin(ledger, pinned ? PIN_VERSION : UNPIN_VERSION, id, SETS_ID));
}

int sets_ledger_get(struct sets_ledger *ledger, struct sets_call *call,
		    const struct sets_slot *slot, struct sets_seen *seen)
{
	sqlite3_stmt *statement = begin(ledger, GET, slot, sizeof(*slot));
	int status = sqlite3_step(statement);

	memset(seen, 0, offsetof(struct sets_seen, head));
	if (status == SQLITE_ROW) {
		struct sets_parser ceiling = column(statement, 2), head = column(statement, 6);

		seen->serial = sqlite3_column_int64(statement, 0);
		seen->standing = (enum sets_standing)(sqlite3_column_int(statement, 1) & 3);
		sets_vector_take(&ceiling, &seen->ceiling);
		seen->born = sqlite3_column_int64(statement, 3);
		seen->stored_size = sqlite3_column_int64(statement, 4);
		seen->since = sqlite3_column_int64(statement, 5);
		seen->length = head.left <= SETS_HEAD_MAX ? head.left : 0;
		sets_take_into(&head, seen->head, seen->length);
	}
	return end(ledger, call, statement, status);
}

void sets_ledger_put(struct sets_ledger *ledger, const struct sets_slot *slot,
		     const struct sets_seen *seen, bool racing)
{
	struct sets_buf ceiling = {0};

	sets_vector_put(&ceiling, &seen->ceiling);
	sqlite3_stmt *statement = begin(ledger, PUT, slot, sizeof(*slot));
	sqlite3_bind_int64(statement, 2, racing ? seen->serial : -1);
	sqlite3_bind_int(statement, 3, (int)seen->standing);
	sqlite3_bind_blob(statement, 4, ceiling.data, (int)ceiling.length, SQLITE_STATIC);
	sqlite3_bind_int64(statement, 5, seen->born);
	sqlite3_bind_int64(statement, 6, seen->stored_size);
	sqlite3_bind_int64(statement, 7, seen->since);
	sqlite3_bind_blob(statement, 8, seen->head, (int)seen->length, SQLITE_STATIC);
	end(ledger, NULL, statement, ceiling.failed ? SQLITE_NOMEM : sqlite3_step(statement));
	sets_buf_free(&ceiling);
}

int sets_ledger_tags(struct sets_ledger *ledger, struct sets_call *call,
		     const uint8_t folder[SETS_ID], struct sets_buf *tags)
{
	sqlite3_stmt *statement = begin(ledger, TAGS, folder, SETS_ID);
	struct sets_slot last;

	memcpy(last.folder, folder, SETS_ID);
	memset(last.tag, 0xff, SETS_ID);
	sqlite3_bind_blob(statement, 2, &last, sizeof(last), SQLITE_TRANSIENT);
	return collect_ids(ledger, call, statement, tags);
}
