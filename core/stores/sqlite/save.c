/* Writes the changes of one pass to the database, in one transaction.
 *
 * Apps that change together lie on different pages of the table `apps`, and SQLite writes whole
 * pages. So a commit of many apps appends their states to the table `app_log` instead, where they
 * share a few pages. An app's last row there overrides its row in `apps`, unless the record is
 * NULL. When the log has grown large, it is merged into `apps` and emptied. The larger it
 * is by then, the more of its rows are outdated and need no writing. */
#include "base/text.h"
#include "codec/record.h"
#include "stores/sqlite/database.h"

enum { LOGGED_APPS_MIN = 8, LOG_BYTES_MAX = 8 << 20 };

struct database_saver {
    struct database *database;
    GString *record; /* for the next row; run() empties it */
    struct error *error;
};

/* A statement's parameter. A list of them ends with one that has no type. */
struct sql_value {
    int type;
    const char *text;
    int64_t integer;
    double real;
};

#define TEXT(value) ((struct sql_value){SQLITE_TEXT, .text = (value)})
#define INTEGER(value) ((struct sql_value){SQLITE_INTEGER, .integer = (value)})
#define REAL(value) ((struct sql_value){SQLITE_FLOAT, .real = (value)})
#define RUN(saver, sql, ...) run(saver, sql, (const struct sql_value[]){__VA_ARGS__, {0}})

static bool run(struct database_saver *saver, const char *sql, const struct sql_value *values)
{
    sqlite3_stmt *statement = database_prepare(saver->database, sql, saver->error);
    if (!statement)
        return false;
    for (int i = 0; values[i].type; i++) {
        if (values[i].type == SQLITE_TEXT)
            sqlite3_bind_text(statement, i + 1, values[i].text, -1, SQLITE_STATIC);
        else if (values[i].type == SQLITE_INTEGER)
            sqlite3_bind_int64(statement, i + 1, values[i].integer);
        else
            sqlite3_bind_double(statement, i + 1, values[i].real);
    }
    bool ok = sqlite3_step(statement) == SQLITE_DONE;
    if (!ok)
        database_fail(saver->database, saver->error);
    sqlite3_reset(statement);
    g_string_truncate(saver->record, 0);
    return ok;
}

/* `record` may be NULL. */
static bool append_to_log(struct database_saver *saver, const struct app *app, const char *record)
{
    saver->database->log_bytes += (int64_t)(strlen(app->id) + strlen(text_or_empty(record)));
    return RUN(saver, "INSERT INTO app_log VALUES (?1, ?2, checksum(?1, ?2))", TEXT(app->id),
               TEXT(record));
}

static bool cancel_logged(struct database_saver *saver, const struct app *app)
{
    return !saver->database->log_bytes || append_to_log(saver, app, NULL);
}

/* The checksums are copied, so that damage to the log is still found at the next load. States
 * hold no launch secrets, so the log's pages are freed without being overwritten. */
static bool merge_log_if_large(struct database *database, struct error *error)
{
    if (database->log_bytes < LOG_BYTES_MAX)
        return true;
    database->log_bytes = 0;
    return database_execute(
        database,
        "REPLACE INTO apps SELECT app, record, checksum FROM app_log WHERE record IS NOT NULL"
        " AND rowid IN (SELECT max(rowid) FROM app_log GROUP BY app) ORDER BY app;"
        "PRAGMA secure_delete = FAST; DELETE FROM app_log; PRAGMA secure_delete = ON",
        error);
}

static bool delete_app(struct database_saver *saver, const struct app *app)
{
    return cancel_logged(saver, app) &&
           RUN(saver, "DELETE FROM executors WHERE app = ?", TEXT(app->id)) &&
           RUN(saver, "DELETE FROM history WHERE app = ?", TEXT(app->id)) &&
           RUN(saver, "DELETE FROM apps WHERE app = ?", TEXT(app->id)) &&
           RUN(saver, "DELETE FROM registrations WHERE app = ?", TEXT(app->id));
}

static bool save_state(struct database_saver *saver, const struct app *app)
{
    record_put_state(saver->record, NULL, app);
    return RUN(saver, "REPLACE INTO apps VALUES (?1, ?2, checksum(?1, ?2))", TEXT(app->id),
               TEXT(saver->record->str)) &&
           cancel_logged(saver, app);
}

/* A new app never goes to the log, so that `apps` has a row for each. */
static bool save_app(struct database_saver *saver, const struct app *app, bool is_one_of_many)
{
    if (app_registration_changed(app)) {
        record_put_registration(saver->record, NULL, app, true);
        return RUN(saver, "REPLACE INTO registrations VALUES (?1, ?2, checksum(?1, ?2))",
                   TEXT(app->id), TEXT(saver->record->str)) &&
               save_state(saver, app);
    }
    if (!is_one_of_many && !saver->database->log_bytes)
        return save_state(saver, app);
    record_put_state(saver->record, NULL, app);
    return append_to_log(saver, app, saver->record->str);
}

static bool save_executor(struct database_saver *saver, const struct executor *executor)
{
    const char *app = executor->app->id, *id = executor->id;
    if (executor_is_forgotten(executor))
        return RUN(saver, "DELETE FROM executors WHERE app = ? AND id = ?", TEXT(app), TEXT(id));
    record_put_executor(saver->record, NULL, executor);
    return RUN(saver, "REPLACE INTO executors VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3))", TEXT(app),
               TEXT(id), TEXT(saver->record->str));
}

static bool save_fact(struct database_saver *saver, const struct fact *fact)
{
    if (!fact->value)
        return RUN(saver, "DELETE FROM facts WHERE name = ?", TEXT(fact->name));
    return RUN(saver, "REPLACE INTO facts VALUES (?1, ?2, ?3, ?4, checksum(?1, ?2, ?3, ?4))",
               TEXT(fact->name), TEXT(fact->value), INTEGER(fact->updated_ms),
               INTEGER(fact->expires_ms));
}

static bool delete_marks(struct database_saver *saver, const char *key, int64_t from_ms,
                         int64_t until_ms)
{
    return RUN(saver, "DELETE FROM marks WHERE key = ? AND at_ms >= ? AND at_ms < ?", TEXT(key),
               INTEGER(from_ms), INTEGER(until_ms));
}

static bool save_mark(struct database_saver *saver, const char *key, const struct mark *mark)
{
    const double *total = mark->total.of;
    return RUN(
        saver,
        "REPLACE INTO marks VALUES (?1, ?2, ?3, ?4, ?5, ?6, checksum(?1, ?2, ?3, ?4, ?5, ?6))",
        TEXT(key), INTEGER(mark->at_ms), REAL(total[RESOURCE_CPU]), REAL(total[RESOURCE_MEMORY]),
        REAL(total[RESOURCE_GPU]), REAL(total[MEASURE_COST]));
}

/* Replaces the span that was thinned, adds the new marks, and drops those before the first. */
static bool save_marks(struct database_saver *saver, const char *key, const struct series *series)
{
    int64_t from_ms = series->thinned.from_ms, until_ms = series->thinned.until_ms;
    if (until_ms && !delete_marks(saver, key, from_ms, until_ms))
        return false;
    for (size_t i = 0; i < series->mark_count && series->marks[i].at_ms < until_ms; i++)
        if (series->marks[i].at_ms >= from_ms && !save_mark(saver, key, &series->marks[i]))
            return false;
    for (size_t i = series->mark_count - series->new_marks; i < series->mark_count; i++)
        if (!save_mark(saver, key, &series->marks[i]))
            return false;
    return !series->new_marks || delete_marks(saver, key, 0, series->marks[0].at_ms);
}

static bool save_series(struct database_saver *saver, const struct series *series)
{
    char key[SERIES_KEY_SIZE];
    series_key(series, key);
    if (series->expired)
        return delete_marks(saver, key, 0, INT64_MAX) &&
               RUN(saver, "DELETE FROM series WHERE key = ?", TEXT(key));
    record_put_series(saver->record, NULL, series);
    return RUN(saver, "REPLACE INTO series VALUES (?1, ?2, checksum(?1, ?2))", TEXT(key),
               TEXT(saver->record->str)) &&
           save_marks(saver, key, series);
}

static bool save_history(struct database_saver *saver, const struct history_row *row)
{
    if (!*row->text)
        return RUN(saver, "DELETE FROM history WHERE app = ? AND part = ?", TEXT(row->app),
                   TEXT(row->part));
    return RUN(saver, "REPLACE INTO history VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3))",
               TEXT(row->app), TEXT(row->part), TEXT(row->text));
}

/* Forgotten apps go first, since a new app may have taken one's id in the same pass. */
static bool save_all(struct database_saver *saver, const struct changes *changes)
{
    list_each (app, &changes->apps, struct app, work.changed)
        if (app_is_forgotten(app) && !delete_app(saver, app))
            return false;
    list_each (app, &changes->apps, struct app, work.changed)
        if (!app_is_forgotten(app) && !save_app(saver, app, changes->apps.count >= LOGGED_APPS_MIN))
            return false;
    list_each (executor, &changes->executors, struct executor, work.changed)
        if (!app_is_forgotten(executor->app) && !save_executor(saver, executor))
            return false;
    list_each (fact, &changes->facts, struct fact, changed)
        if (!save_fact(saver, fact))
            return false;
    list_each (series, &changes->series, struct series, changed)
        if (!save_series(saver, series))
            return false;
    const GPtrArray *history = saver->database->history;
    for (guint i = 0; history && i < history->len; i++)
        if (!save_history(saver, history->pdata[i]))
            return false;
    return true;
}

bool database_rewrite_app(struct database *database, const struct app *app, struct error *error)
{
    g_autoptr(GString) record = g_string_new("");
    struct database_saver saver = {database, record, error};
    app_each_executor (executor, app)
        if (executor->state == EXECUTOR_DRAINING && !save_executor(&saver, executor))
            return false;
    return save_state(&saver, app);
}

bool database_save_launches(struct database *database, struct error *error)
{
    g_autoptr(GString) record = g_string_new("");
    struct database_saver saver = {database, record, error};
    return RUN(&saver, "UPDATE launches SET count = ?1, checksum = checksum(?1)",
               INTEGER(database->launches));
}

/* An executor is stored as launching before it is launched. */
static bool count_launches(struct database *database, const struct changes *changes,
                           struct error *error)
{
    int64_t before = database->launches;
    list_each (executor, &changes->executors, struct executor, work.changed)
        database->launches += executor->state == EXECUTOR_LAUNCHING;
    return database->launches == before || database_save_launches(database, error);
}

bool database_save(struct database *database, const struct changes *changes, struct error *error)
{
    g_autoptr(GString) record = g_string_new("");
    struct database_saver saver = {database, record, error};
    if (database_execute(database, "BEGIN IMMEDIATE", error) && save_all(&saver, changes) &&
        count_launches(database, changes, error) && merge_log_if_large(database, error) &&
        database_execute(database, "COMMIT", error))
        return true;
    sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    return false;
}
