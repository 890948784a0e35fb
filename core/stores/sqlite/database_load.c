/* Fills an engine from the database. */
#include <string.h>

#include "base/json/fields.h"
#include "base/text.h"
#include "codec/record.h"
#include "stores/sqlite/database.h"

struct loading {
    struct database *database;
    struct engine *engine;
    struct error *error;
};

typedef bool row_reader(const struct loading *loading, sqlite3_stmt *row, void *into);

/* `key` is the statement's parameter, if it has one. */
static bool each_row(const struct loading *loading, enum statement which, const char *key,
                     row_reader *read, void *into)
{
    sqlite3_stmt *query = loading->database->statements[which];
    if (key)
        sqlite3_bind_text(query, 1, key, -1, SQLITE_STATIC);
    int result;
    bool ok = true;
    while (ok && (result = sqlite3_step(query)) != SQLITE_DONE)
        ok = result == SQLITE_ROW ? read(loading, query, into)
                                  : database_fail(loading->database, loading->error);
    sqlite3_reset(query);
    return ok;
}

static const char *text_at(sqlite3_stmt *row, int column)
{
    return text_or_empty((const char *)sqlite3_column_text(row, column));
}

/* The first column names the record. */
static json_t *record_at(const struct loading *loading, sqlite3_stmt *row, int column)
{
    const char *text = text_at(row, column);
    json_t *record = json_parse(text, strlen(text), loading->error);
    if (!record && loading->error->kind == ERROR_INVALID)
        error_set(loading->error, ERROR_INVALID, "the record of %s is not JSON", text_at(row, 0));
    return record;
}

static bool read_instance(const struct loading *loading, sqlite3_stmt *row, void *instance)
{
    (void)loading;
    text_format(instance, INSTANCE_SIZE, "%s", text_at(row, 0));
    return true;
}

static bool read_executor(const struct loading *loading, sqlite3_stmt *row, void *app)
{
    json_t *record = record_at(loading, row, 1);
    bool ok = record && record_read_executor(app, text_at(row, 0), record, loading->error);
    json_decref(record);
    return ok;
}

static bool read_app(const struct loading *loading, sqlite3_stmt *row, void *unused)
{
    (void)unused;
    json_t *registration = record_at(loading, row, 1);
    json_t *state = registration ? record_at(loading, row, 2) : NULL;
    struct app *app =
        state ? record_read_app(text_at(row, 0), registration, state, loading->error) : NULL;
    json_decref(registration);
    json_decref(state);
    if (app && each_row(loading, GET_EXECUTORS, app->id, read_executor, app))
        return engine_restore(loading->engine, app, loading->error);
    app_destroy(app);
    return false;
}

static bool read_fact(const struct loading *loading, sqlite3_stmt *row, void *unused)
{
    (void)unused;
    json_t *value = record_at(loading, row, 1);
    if (!value)
        return false;
    json_decref(value);
    return engine_restore_fact(loading->engine, text_at(row, 0), text_at(row, 1),
                               sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)) ||
           fail_memory(loading->error);
}

static bool read_mark(const struct loading *loading, sqlite3_stmt *row, void *series)
{
    struct mark mark = {.at_ms = sqlite3_column_int64(row, 0)};
    for (int r = 0; r < METERED; r++)
        mark.total.of[r] = sqlite3_column_double(row, 1 + r);
    return series_restore_mark(series, mark) || fail_memory(loading->error);
}

static bool read_series(const struct loading *loading, sqlite3_stmt *row, void *unused)
{
    (void)unused;
    json_t *record = record_at(loading, row, 1);
    struct series *series =
        record ? record_restore_series(loading->engine, record, loading->error) : NULL;
    json_decref(record);
    return series && each_row(loading, GET_MARKS, text_at(row, 0), read_mark, series);
}

static bool read_all(const struct loading *loading, char instance[INSTANCE_SIZE])
{
    if (!each_row(loading, GET_INSTANCE, NULL, read_instance, instance))
        return false;
    if (!text_is_dns_label(instance))
        return fail(loading->error, ERROR_INVALID, "its instance has no name");
    return each_row(loading, GET_APPS, NULL, read_app, NULL) &&
           each_row(loading, GET_FACTS, NULL, read_fact, NULL) &&
           each_row(loading, GET_SERIES, NULL, read_series, NULL);
}

/* A reader names the field that is damaged, which says more than a checksum. But damage can also
 * look like another fault, such as a queue that the config lacks, and then the checksum knows
 * better. */
static bool read_and_verify(const struct loading *loading, char instance[INSTANCE_SIZE])
{
    bool is_read = read_all(loading, instance);
    if (!is_read && loading->error->kind == ERROR_INVALID)
        return false;
    return database_verify_checksums(loading->database, loading->error) && is_read;
}

bool database_load(struct database *database, struct engine *engine, char instance[INSTANCE_SIZE],
                   struct error *error)
{
    const struct loading loading = {database, engine, error};
    char found[INSTANCE_SIZE] = "";
    if (!database_begin_load(database, error) || !read_and_verify(&loading, found) ||
        !database_execute(database, "COMMIT", error)) {
        sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
        return false;
    }
    text_format(instance, INSTANCE_SIZE, "%s", found);
    return true;
}
