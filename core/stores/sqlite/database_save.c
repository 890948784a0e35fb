/* Writes the changes of one pass to the database, in one transaction. */
#include "base/json/fields.h"
#include "base/text.h"
#include "codec/record.h"
#include "stores/sqlite/database.h"

#define TEXTS(...) KEYS(__VA_ARGS__)

struct saving {
    struct database *database;
    struct buffer record; /* the one being written; empty between rows */
    struct error *error;
};

static sqlite3_stmt *statement(const struct saving *saving, enum statement which)
{
    return saving->database->statements[which];
}

/* Binds the texts, then the record if there is one, and runs the statement. Numbers come after
 * those, and are bound beforehand. */
static bool run(struct saving *saving, enum statement which, const char *const *texts)
{
    struct buffer *record = &saving->record;
    sqlite3_stmt *row = statement(saving, which);
    int at = 1;
    if (record->failed)
        return fail_memory(saving->error);
    for (; *texts; texts++)
        sqlite3_bind_text(row, at++, *texts, -1, SQLITE_STATIC);
    if (record->size)
        sqlite3_bind_text(row, at, record->data, (int)record->size, SQLITE_STATIC);
    bool ok = sqlite3_step(row) == SQLITE_DONE || database_fail(saving->database, saving->error);
    sqlite3_reset(row);
    buffer_consume(record, record->size);
    return ok;
}

static bool delete_app(struct saving *saving, const struct app *app)
{
    const char *const *key = TEXTS(app->id);
    return run(saving, DELETE_EXECUTORS, key) && run(saving, DELETE_APP, key) &&
           run(saving, DELETE_REGISTRATION, key);
}

static bool save_app(struct saving *saving, const struct app *app)
{
    const char *const *key = TEXTS(app->id);
    if (app_registration_changed(app)) {
        record_put_registration(&saving->record, NULL, app, true);
        if (!run(saving, PUT_REGISTRATION, key))
            return false;
    }
    record_put_state(&saving->record, NULL, app);
    return run(saving, PUT_APP, key);
}

static bool save_executor(struct saving *saving, const struct executor *executor)
{
    const char *const *key = TEXTS(executor->app->id, executor->id);
    if (executor_is_forgotten(executor))
        return run(saving, DELETE_EXECUTOR, key);
    record_put_executor(&saving->record, NULL, executor);
    return run(saving, PUT_EXECUTOR, key);
}

static bool save_fact(struct saving *saving, const struct fact *fact)
{
    if (!fact->value)
        return run(saving, DELETE_FACT, TEXTS(fact->name));
    sqlite3_bind_int64(statement(saving, PUT_FACT), 3, fact->updated_ms);
    sqlite3_bind_int64(statement(saving, PUT_FACT), 4, fact->expires_ms);
    return run(saving, PUT_FACT, TEXTS(fact->name, fact->value));
}

static bool delete_marks(struct saving *saving, const char *key, int64_t from_ms, int64_t until_ms)
{
    sqlite3_bind_int64(statement(saving, DELETE_MARKS), 2, from_ms);
    sqlite3_bind_int64(statement(saving, DELETE_MARKS), 3, until_ms);
    return run(saving, DELETE_MARKS, TEXTS(key));
}

static bool save_mark(struct saving *saving, const char *key, const struct mark *mark)
{
    sqlite3_bind_int64(statement(saving, PUT_MARK), 2, mark->at_ms);
    for (int r = 0; r < METERED; r++)
        sqlite3_bind_double(statement(saving, PUT_MARK), 3 + r, mark->total.of[r]);
    return run(saving, PUT_MARK, TEXTS(key));
}

static bool replace_thinned_marks(struct saving *saving, const char *key,
                                  const struct series *series)
{
    int64_t from_ms = series->thinned.from_ms, until_ms = series->thinned.until_ms;
    if (!delete_marks(saving, key, from_ms, until_ms))
        return false;
    for (size_t i = 0; i < series->mark_count && series->marks[i].at_ms < until_ms; i++)
        if (series->marks[i].at_ms >= from_ms && !save_mark(saving, key, &series->marks[i]))
            return false;
    return true;
}

static bool save_marks(struct saving *saving, const char *key, const struct series *series)
{
    if (series->thinned.until_ms && !replace_thinned_marks(saving, key, series))
        return false;
    for (size_t i = series->mark_count - series->new_marks; i < series->mark_count; i++)
        if (!save_mark(saving, key, &series->marks[i]))
            return false;
    return !series->new_marks || delete_marks(saving, key, 0, series->marks[0].at_ms);
}

static bool save_series(struct saving *saving, const struct series *series)
{
    char key[1024];
    if (series->app)
        text_format(key, sizeof key, "app %s", series->app);
    else
        text_format(key, sizeof key, "queue %s user %s", text_or_empty(series->queue),
                    text_or_empty(series->user));
    if (series->expired)
        return delete_marks(saving, key, 0, INT64_MAX) && run(saving, DELETE_SERIES, TEXTS(key));
    record_put_series(&saving->record, NULL, series);
    return run(saving, PUT_SERIES, TEXTS(key)) && save_marks(saving, key, series);
}

/* Forgotten apps go first, since a new app may have taken one's id in the same pass. */
static bool save_all(struct saving *saving, const struct changes *changes)
{
    list_each (app, &changes->apps, struct app, work.changed)
        if (app_is_forgotten(app) && !delete_app(saving, app))
            return false;
    list_each (app, &changes->apps, struct app, work.changed)
        if (!app_is_forgotten(app) && !save_app(saving, app))
            return false;
    list_each (executor, &changes->executors, struct executor, work.changed)
        if (!app_is_forgotten(executor->app) && !save_executor(saving, executor))
            return false;
    list_each (fact, &changes->facts, struct fact, changed)
        if (!save_fact(saving, fact))
            return false;
    list_each (series, &changes->series, struct series, changed)
        if (!save_series(saving, series))
            return false;
    return true;
}

bool database_save(struct database *database, const struct changes *changes, struct error *error)
{
    struct saving saving = {.database = database, .error = error};
    bool ok = run(&saving, BEGIN, TEXTS(NULL)) && save_all(&saving, changes) &&
              run(&saving, COMMIT, TEXTS(NULL));
    if (!ok)
        sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    buffer_clear(&saving.record);
    return ok;
}
