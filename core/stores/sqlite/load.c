/* Fills an engine from the database, in one transaction, so that it sees one commit's state. */
#include "base/json/fields.h"
#include "base/os/log.h"
#include "base/text.h"
#include "codec/record.h"
#include "engine/rewind.h"
#include "stores/sqlite/database.h"

struct database_loader {
    struct database *database;
    struct engine *engine;
    struct error *error;
    char instance[INSTANCE_SIZE];
    bool is_restored;
    int64_t missed_launches; /* since its backup, as far as is known */
    struct app *app;         /* whose executors are being read */
    struct series *series;   /* whose marks are being read */
};

/* `key` is the statement's parameter, if it has one. */
static bool each_row(struct database_loader *loader, const char *sql, const char *key,
                     bool (*read)(struct database_loader *loader, sqlite3_stmt *row))
{
    sqlite3_stmt *query = database_prepare(loader->database, sql, loader->error);
    if (!query)
        return false;
    if (key)
        sqlite3_bind_text(query, 1, key, -1, SQLITE_STATIC);
    int result = sqlite3_step(query);
    while (result == SQLITE_ROW && read(loader, query))
        result = sqlite3_step(query);
    if (result != SQLITE_ROW && result != SQLITE_DONE)
        database_fail(loader->database, loader->error);
    sqlite3_reset(query);
    return result == SQLITE_DONE;
}

static const char *text_at(sqlite3_stmt *row, int column)
{
    return text_or_empty((const char *)sqlite3_column_text(row, column));
}

/* The first column names the record. */
static json_t *record_at(struct database_loader *loader, sqlite3_stmt *row, int column)
{
    json_t *record = json_loads(text_at(row, column), JSON_DECODE_ANY, NULL);
    if (!record)
        error_set(loader->error, ERROR_INVALID, "the record of %s is not JSON", text_at(row, 0));
    return record;
}

static bool read_instance(struct database_loader *loader, sqlite3_stmt *row)
{
    g_strlcpy(loader->instance, text_at(row, 0), INSTANCE_SIZE);
    return true;
}

static bool read_launches(struct database_loader *loader, sqlite3_stmt *row)
{
    loader->database->launches = MIN(sqlite3_column_int64(row, 0), INT64_MAX / 4); /* it grows */
    return true;
}

static bool read_log_bytes(struct database_loader *loader, sqlite3_stmt *row)
{
    loader->database->log_bytes = sqlite3_column_int64(row, 0);
    return true;
}

static bool read_executor(struct database_loader *loader, sqlite3_stmt *row)
{
    json_auto_t *record = record_at(loader, row, 1);
    return record && record_read_executor(loader->app, text_at(row, 0), record, loader->error);
}

static bool read_app(struct database_loader *loader, sqlite3_stmt *row)
{
    json_auto_t *registration = record_at(loader, row, 1);
    json_auto_t *state = registration ? record_at(loader, row, 2) : NULL;
    if (!state)
        return false;
    struct app *app = loader->app =
        record_read_app(text_at(row, 0), registration, state, loader->error);
    const char *executors = "SELECT id, record FROM executors WHERE app = ?";
    if (!app || !each_row(loader, executors, app->id, read_executor)) {
        app_destroy(app);
        return false;
    }
    if (loader->is_restored)
        app_rewind(app, loader->missed_launches);
    return engine_restore(loader->engine, app, loader->error);
}

static bool read_fact(struct database_loader *loader, sqlite3_stmt *row)
{
    json_auto_t *value = record_at(loader, row, 1);
    if (!value)
        return false;
    if (!engine_restore_fact(loader->engine, text_at(row, 0), text_at(row, 1),
                             sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)))
        return fail(loader->error, ERROR_INVALID, "a fact has no name");
    return true;
}

static bool read_mark(struct database_loader *loader, sqlite3_stmt *row)
{
    struct mark mark = {.at_ms = sqlite3_column_int64(row, 0)};
    for (int m = 0; m < MEASURES; m++)
        mark.total.of[m] = sqlite3_column_double(row, 1 + m);
    series_restore_mark(loader->series, mark);
    return true;
}

static bool read_series(struct database_loader *loader, sqlite3_stmt *row)
{
    json_auto_t *record = record_at(loader, row, 1);
    loader->series = record ? record_restore_series(loader->engine, record, loader->error) : NULL;
    const char *marks =
        "SELECT at_ms, cpu, memory, gpu, cost FROM marks WHERE key = ? ORDER BY at_ms";
    return loader->series && each_row(loader, marks, text_at(row, 0), read_mark);
}

static bool read_history(struct database_loader *loader, sqlite3_stmt *row)
{
    if (loader->database->history)
        history_rows_load(loader->database->history, text_at(row, 0), text_at(row, 1));
    return true;
}

static bool read_all(struct database_loader *loader)
{
    /* SQLite takes the record from the row of max(). */
    const char *apps = "SELECT app, r.record, coalesce(l.record, a.record) FROM apps a"
                       " LEFT JOIN registrations r USING (app)"
                       " LEFT JOIN (SELECT app, record, max(rowid) FROM app_log GROUP BY app) l"
                       " USING (app)";
    const char *log =
        "SELECT total(length(CAST(app || coalesce(record, '') AS BLOB))) FROM app_log";
    const char *facts = "SELECT name, value, updated_ms, expires_ms FROM facts";
    if (!each_row(loader, "SELECT name FROM instance", NULL, read_instance))
        return false;
    if (!text_is_dns_label(loader->instance))
        return fail(loader->error, ERROR_INVALID, "its instance has no name");
    return each_row(loader, log, NULL, read_log_bytes) && each_row(loader, apps, NULL, read_app) &&
           each_row(loader, facts, NULL, read_fact) &&
           each_row(loader, "SELECT key, record FROM series", NULL, read_series) &&
           each_row(loader, "SELECT app, record FROM history", NULL, read_history);
}

/* A reader's error names the damaged field, so it is preferred to a checksum's. But damage can also
 * look like another fault, such as an app that is stored twice: then the checksum's is given. */
static bool read_and_verify(struct database_loader *loader)
{
    bool is_read = read_all(loader);
    if (!is_read && loader->error->kind == ERROR_INVALID)
        return false;
    return database_verify_checksums(loader->database, loader->error) && is_read;
}

/* The ids that a restore skips count as launches, so a second restore of that backup skips more. */
static bool read_and_rewind(struct database_loader *loader)
{
    struct database *database = loader->database;
    int64_t noted = database->noted_launches;
    if (!each_row(loader, "SELECT count FROM launches", NULL, read_launches))
        return false;
    loader->missed_launches = noted - CLAMP(database->launches, 0, noted);
    loader->is_restored = loader->missed_launches > 0 || !database->has_served;
    if (!read_and_verify(loader))
        return false;
    if (!loader->is_restored)
        return true;
    const struct app *first = engine_app_after(loader->engine, "");
    for (const struct app *app = first; app; app = engine_next_app(app))
        if (!database_rewrite_app(database, app, loader->error))
            return false;
    if (first)
        log_warn("the store is a restored copy, so its apps' executor ids jump ahead");
    database->launches += loader->missed_launches + (first ? REWIND_ID_GAP : 0);
    return database_save_launches(database, loader->error);
}

bool database_load(struct database *database, struct engine *engine, char instance[INSTANCE_SIZE],
                   struct error *error)
{
    struct database_loader loader = {.database = database, .engine = engine, .error = error};
    const char *begin = database->format == DATABASE_FORMAT ? "BEGIN" : "BEGIN IMMEDIATE";
    if (!database_execute(database, begin, error) || !database_upgrade(database, error) ||
        !read_and_rewind(&loader) || !database_execute(database, "COMMIT", error)) {
        sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
        return false;
    }
    g_strlcpy(instance, loader.instance, INSTANCE_SIZE);
    /* Only now, so that a start which is cut short leaves a backup still looking like one. */
    return database_execute(database, "PRAGMA journal_mode = WAL", error);
}
