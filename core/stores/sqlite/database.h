/* The SQLite file behind the default store. Every call blocks. A database may move between threads,
 * but serves one at a time. */
#pragma once

#include <sqlite3.h>

#include "host/store.h"

#define DATABASE_FILE "damper.db"

/* Format 2 is format 1 with a checksum in each row, a count of launches, the apps' history, and the
 * table app_log, which save.c describes. */
enum { DATABASE_FORMAT = 2 };

struct database {
    sqlite3 *handle;
    int format;             /* that it was opened in */
    bool has_served;        /* it was in WAL mode when it was opened */
    int64_t launches;       /* how many executors were ever launched, or more */
    int64_t noted_launches; /* the same by the file beside it; set it before a load */
    int64_t log_bytes;      /* of the rows in app_log; 0 only if it has none */
    GPtrArray *history;     /* as host_history_rows(); NULL to neither load nor save any */
    GHashTable *statements; /* those that are prepared, by the address of their SQL */
};

/* Refuses a file that is damaged, foreign or of a newer format, and leaves it as it is. Close the
 * database also after a failure. */
bool database_open(struct database *database, const char *path, struct error *error);
void database_close(struct database *database);

bool database_execute(struct database *database, const char *sql, struct error *error);

/* The prepared statement for a string literal, or NULL. Reset it after use. */
sqlite3_stmt *database_prepare(struct database *database, const char *sql, struct error *error);

/* Fails with SQLite's last error: ERROR_INVALID for damage, else ERROR_UNAVAILABLE. */
bool database_fail(const struct database *database, struct error *error);

/* Brings the format up to date, inside the caller's transaction. */
bool database_upgrade(struct database *database, struct error *error);

/* An older format is upgraded only if all of it loads. See restore.c for a restored one. */
bool database_load(struct database *database, struct engine *engine, char instance[INSTANCE_SIZE],
                   struct error *error);

/* All of the changes, or none. */
bool database_save(struct database *database, const struct changes *changes, struct error *error);

/* These two write inside the caller's transaction: an app's state with its executors, and
 * the database's `launches`. */
bool database_rewrite_app(struct database *database, const struct app *app, struct error *error);
bool database_save_launches(struct database *database, struct error *error);

/* Copies the store at `path`, which a server may be using, to a new file. */
bool database_back_up(const char *path, const char *copy_path, struct error *error);

/* Makes a new file. An `instance` of "" stands for a random one. */
bool database_write_empty(const char *path, const char *instance, struct error *error);

/* ---- checksum.c ---- */

/* The list ends with a NULL name. An error names a row by its first column. */
extern const struct database_table {
    const char *name, *columns; /* those under the checksum */
} database_tables[];

/* The SQL function checksum(COLUMN, ...). */
void database_checksum(sqlite3_context *context, int count, sqlite3_value **values);
bool database_add_checksums(struct database *database, struct error *error);
bool database_verify_checksums(struct database *database, struct error *error);

/* ---- restore.c ---- */

/* The count of launches that is kept beside the database; 0 if there is none. */
int64_t database_recall_launches(const char *state_dir);
void database_note_launches(const char *state_dir, int64_t count);

/* ---- folder.c ---- */

/* Whether state_dir has no database, or an empty file in its place. */
bool database_is_missing(const char *state_dir);

/* The name of a file which shows that there was a store before, or NULL. */
const char *database_find_sign(const char *state_dir);

/* The instance is also kept in a file beside the database, so that the executors of a lost store
 * can be found. Without that file, recalling leaves `instance` as it is. */
bool database_note_instance(const char *state_dir, const char *instance, struct error *error);
void database_recall_instance(const char *state_dir, char instance[INSTANCE_SIZE]);

/* For a state_dir whose database is missing. `instance` is as for database_write_empty(). */
bool database_create(const char *state_dir, const char *instance, struct error *error);
