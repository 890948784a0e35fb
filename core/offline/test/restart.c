/* Passes an engine's state through the records that a store keeps, so that a test's restart loses
 * what a real one does. */
#include "base/json/fields.h"
#include "base/json/writer.h"
#include "codec/record.h"
#include "offline/test/cluster.h"

/* Empties the buffer. */
static json_t *read_back(struct buffer *record, struct error *error)
{
    json_t *value = NULL;
    if (!record->failed || fail_memory(error))
        value = json_parse(record->data, record->size, error);
    buffer_clear(record);
    return value;
}

static json_t *store_app(const struct app *app, struct error *error)
{
    struct buffer out = {0};
    put_object(&out, NULL);
    record_put_registration(&out, "registration", app, true);
    record_put_state(&out, "state", app);
    put_object(&out, "executors");
    app_each_executor (executor, app)
        record_put_executor(&out, executor->id, executor);
    end_object(&out);
    end_object(&out);
    return read_back(&out, error);
}

static bool restore_app(struct engine *engine, const char *id, json_t *stored, struct error *error)
{
    struct app *app = record_read_app(id, json_object_get(stored, "registration"),
                                      json_object_get(stored, "state"), error);
    if (!app)
        return false;
    const char *executor;
    json_t *record;
    json_object_foreach (json_object_get(stored, "executors"), executor, record) {
        if (!record_read_executor(app, executor, record, error)) {
            app_destroy(app);
            return false;
        }
    }
    return engine_restore(engine, app, error);
}

static bool copy_series(const struct series *series, struct engine *to, struct error *error)
{
    struct buffer out = {0};
    record_put_series(&out, NULL, series);
    json_t *stored = read_back(&out, error);
    struct series *copy = stored ? record_restore_series(to, stored, error) : NULL;
    json_decref(stored);
    for (size_t i = 0; copy && i < series->mark_count; i++)
        if (!series_restore_mark(copy, series->marks[i]))
            return fail_memory(error);
    return copy;
}

bool engine_copy_stored(const struct engine *from, struct engine *to, struct error *error)
{
    for (const struct app *app = engine_app_after(from, ""); app; app = engine_next_app(app)) {
        json_t *stored = store_app(app, error);
        bool ok = stored && restore_app(to, app->id, stored, error);
        json_decref(stored);
        if (!ok)
            return false;
    }
    tree_each (series, engine_series(from), struct series, by_key)
        if (!copy_series(series, to, error))
            return false;
    tree_each (fact, engine_facts(from), struct fact, by_name)
        if (!engine_restore_fact(to, fact->name, fact->value, fact->updated_ms, fact->expires_ms))
            return fail_memory(error);
    return true;
}
