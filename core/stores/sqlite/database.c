/* Opening, checking and copying the database, and all of its SQL. */
#include "stores/sqlite/database.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

/* Format 2 is format 1 with a checksum in each row. */
enum { DATABASE_FORMAT = 2 };

enum { APPLICATION_ID = 0x446d7072, BUSY_TIMEOUT_MS = 5000 };

/* Of format 1. A new database is upgraded just as an old one. */
static const char schema[] =
    "CREATE TABLE instance (name TEXT NOT NULL);"
    "CREATE TABLE registrations (app TEXT PRIMARY KEY, record TEXT NOT NULL);"
    "CREATE TABLE apps (app TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE executors (app TEXT, id TEXT, record TEXT NOT NULL, PRIMARY KEY (app, id))"
    "  WITHOUT ROWID;"
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL, updated_ms INTEGER,"
    "  expires_ms INTEGER);"
    "CREATE TABLE series (key TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE marks (key TEXT, at_ms INTEGER, cpu REAL, memory REAL, gpu REAL,"
    "  PRIMARY KEY (key, at_ms)) WITHOUT ROWID;";

static const char pragmas[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";

static const char *const statements[STATEMENTS] = {
    [BEGIN] = "BEGIN IMMEDIATE",
    [COMMIT] = "COMMIT",
    [PUT_REGISTRATION] = "REPLACE INTO registrations VALUES (?1, ?2, checksum(?1, ?2))",
    [PUT_APP] = "REPLACE INTO apps VALUES (?1, ?2, checksum(?1, ?2))",
    [PUT_EXECUTOR] = "REPLACE INTO executors VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3))",
    [PUT_FACT] = "REPLACE INTO facts VALUES (?1, ?2, ?3, ?4, checksum(?1, ?2, ?3, ?4))",
    [PUT_SERIES] = "REPLACE INTO series VALUES (?1, ?2, checksum(?1, ?2))",
    [PUT_MARK] = "REPLACE INTO marks VALUES (?1, ?2, ?3, ?4, ?5, checksum(?1, ?2, ?3, ?4, ?5))",
    [DELETE_REGISTRATION] = "DELETE FROM registrations WHERE app = ?",
    [DELETE_APP] = "DELETE FROM apps WHERE app = ?",
    [DELETE_EXECUTORS] = "DELETE FROM executors WHERE app = ?",
    [DELETE_EXECUTOR] = "DELETE FROM executors WHERE app = ? AND id = ?",
    [DELETE_FACT] = "DELETE FROM facts WHERE name = ?",
    [DELETE_SERIES] = "DELETE FROM series WHERE key = ?",
    [DELETE_MARKS] = "DELETE FROM marks WHERE key = ? AND at_ms >= ? AND at_ms < ?",
    [GET_INSTANCE] = "SELECT name FROM instance",
    [GET_APPS] = "SELECT app, r.record, a.record FROM apps a LEFT JOIN registrations r USING (app)",
    [GET_EXECUTORS] = "SELECT id, record FROM executors WHERE app = ?",
    [GET_FACTS] = "SELECT name, value, updated_ms, expires_ms FROM facts",
    [GET_SERIES] = "SELECT key, record FROM series",
    [GET_MARKS] = "SELECT at_ms, cpu, memory, gpu FROM marks WHERE key = ? ORDER BY at_ms",
};

bool database_fail(const struct database *database, struct error *error)
{
    int code = sqlite3_errcode(database->handle);
    bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
    bool has_cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN;
    int cause = has_cause ? sqlite3_system_errno(database->handle) : 0;
    return fail(error, damaged ? ERROR_INVALID : ERROR_UNAVAILABLE, "%s%s%s",
                sqlite3_errmsg(database->handle), cause ? ": " : "", cause ? strerror(cause) : "");
}

bool database_execute(struct database *database, const char *sql, struct error *error)
{
    return sqlite3_exec(database->handle, sql, NULL, NULL, NULL) == SQLITE_OK ||
           database_fail(database, error);
}

static bool query_number(struct database *database, const char *sql, int *out, struct error *error)
{
    sqlite3_stmt *query = NULL;
    bool ok = (sqlite3_prepare_v2(database->handle, sql, -1, &query, NULL) == SQLITE_OK &&
               sqlite3_step(query) == SQLITE_ROW) ||
              database_fail(database, error);
    *out = ok ? sqlite3_column_int(query, 0) : 0;
    sqlite3_finalize(query);
    return ok;
}

static bool check_file(struct database *database, struct error *error)
{
    int tables, application, sound;
    if (!query_number(database, "SELECT count(*) FROM sqlite_schema", &tables, error) ||
        !query_number(database, "PRAGMA application_id", &application, error) ||
        !query_number(database, "PRAGMA user_version", &database->format, error))
        return false;
    if (tables == 0)
        return fail(error, ERROR_INVALID, "it was emptied");
    if (application != APPLICATION_ID)
        return fail(error, ERROR_UNSUPPORTED, "it is not Damper's: choose another state_dir");
    if (database->format > DATABASE_FORMAT)
        return fail(
            error, ERROR_UNSUPPORTED,
            "it has format %d, and this Damper reads up to %d: upgrade, or restore a backup",
            database->format, DATABASE_FORMAT);
    return query_number(database, "SELECT integrity_check = 'ok' FROM pragma_integrity_check(1)",
                        &sound, error) &&
           (sound || fail(error, ERROR_INVALID, "it fails SQLite's integrity check"));
}

/* Inside a transaction. */
static bool upgrade(struct database *database, struct error *error)
{
    char stamp[64];
    if (database->format == DATABASE_FORMAT)
        return true;
    text_format(stamp, sizeof stamp, "PRAGMA user_version = %d", DATABASE_FORMAT);
    return database_add_checksums(database, error) && database_execute(database, stamp, error);
}

static bool connect_to(struct database *database, const char *path, struct error *error)
{
    *database = (struct database){0};
    if (sqlite3_open_v2(path, &database->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK)
        return database_fail(database, error);
    sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
    return database_define_checksum(database, error);
}

/* The file holds launch secrets, and SQLite gives its side files the same mode. */
static bool create_private(const char *path, struct error *error)
{
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_EXCL, 0600);
    if (file < 0)
        return fail(error, ERROR_FORBIDDEN, "cannot write %s: %s", path, strerror(errno));
    close(file);
    return true;
}

bool database_write_empty(const char *path, const char *instance, struct error *error)
{
    struct database database = {0};
    char *fill =
        sqlite3_mprintf("INSERT INTO instance VALUES (coalesce(%Q, lower(hex(randomblob(6)))));"
                        "PRAGMA application_id = %d",
                        *instance ? instance : NULL, APPLICATION_ID);
    if (!fill)
        return fail_memory(error);
    /* A draft that is cut short is thrown away, so it needs no journal on disk. */
    bool ok = create_private(path, error) && connect_to(&database, path, error) &&
              database_execute(&database, "PRAGMA journal_mode = MEMORY; BEGIN", error) &&
              database_execute(&database, schema, error) &&
              database_execute(&database, fill, error) && upgrade(&database, error) &&
              database_execute(&database, "COMMIT", error);
    database_close(&database);
    sqlite3_free(fill);
    return ok;
}

bool database_open(struct database *database, const char *path, struct error *error)
{
    return connect_to(database, path, error) && check_file(database, error) &&
           database_execute(database, pragmas, error);
}

bool database_begin_load(struct database *database, struct error *error)
{
    bool is_current = database->format == DATABASE_FORMAT;
    if (!database_execute(database, is_current ? "BEGIN" : "BEGIN IMMEDIATE", error) ||
        !upgrade(database, error))
        return false;
    for (int i = 0; i < STATEMENTS; i++)
        if (sqlite3_prepare_v2(database->handle, statements[i], -1, &database->statements[i],
                               NULL) != SQLITE_OK)
            return database_fail(database, error);
    return true;
}

void database_close(struct database *database)
{
    for (int i = 0; i < STATEMENTS; i++)
        sqlite3_finalize(database->statements[i]);
    sqlite3_close(database->handle);
    *database = (struct database){0};
}

/* One step reads one snapshot, and in WAL mode that keeps no writer waiting. */
static bool copy_pages(struct database *from, const char *copy_path, struct error *error)
{
    struct database to;
    bool ok = connect_to(&to, copy_path, error);
    if (ok) {
        sqlite3_backup *backup = sqlite3_backup_init(to.handle, "main", from->handle, "main");
        int result = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(to.handle);
        sqlite3_backup_finish(backup);
        ok = result == SQLITE_DONE ? database_execute(&to, "PRAGMA journal_mode = DELETE", error)
                                   : fail(error, ERROR_UNAVAILABLE, "%s", sqlite3_errstr(result));
    }
    database_close(&to);
    return ok || fail_within(error, "cannot write %s", copy_path);
}

/* The copy gets its name only once it is whole. */
static bool write_copy(struct database *from, const char *copy_path, struct error *error)
{
    char partial[PATH_MAX];
    text_format(partial, sizeof partial, "%s.%d.partial", copy_path, (int)getpid());
    if (access(copy_path, F_OK) == 0)
        return fail(error, ERROR_CONFLICT, "%s exists already: name a new file", copy_path);
    if (!create_private(partial, error))
        return false;
    bool ok = copy_pages(from, partial, error) &&
              (rename(partial, copy_path) == 0 ||
               fail(error, ERROR_UNAVAILABLE, "cannot write %s: %s", copy_path, strerror(errno)));
    if (!ok)
        unlink(partial);
    return ok;
}

bool database_back_up(const char *path, const char *copy_path, struct error *error)
{
    struct stat file;
    if (stat(path, &file) == 0 && file.st_size == 0)
        return fail(error, ERROR_INVALID, "%s was emptied", path);
    if (access(path, R_OK) != 0)
        return fail(error, ERROR_NOT_FOUND,
                    "cannot read %s: %s; give the server's --config or --state-dir", path,
                    strerror(errno));
    struct database from;
    bool is_sound = connect_to(&from, path, error) && check_file(&from, error) &&
                    (from.format < DATABASE_FORMAT || database_verify_checksums(&from, error));
    bool ok = is_sound ? write_copy(&from, copy_path, error) : fail_within(error, "%s", path);
    database_close(&from);
    return ok;
}
