#include "host/snapshot.h"

#include <uv.h>

#include "base/json/fields.h"
#include "base/text.h"
#include "base/text_table.h"
#include "codec/record.h"
#include "engine/copy.h"

enum { EVERY_PART = PARTS_REGISTRATION | PART_SECRET | PART_STATE | PART_UNSTORED };

struct series_copy {
    GString *record;
    struct mark *marks;
    size_t mark_count;
};

struct snapshot {
    int64_t now_ms;
    GHashTable *offers; /* by app id, for those with pods at the gate: a count for each profile */
    GHashTable *apps;   /* by id: a detached struct app */
    GHashTable *series; /* by series_key(): struct series_copy */
    GHashTable *facts;  /* by name: struct fact */

    /* Where the next slice goes on. */
    enum { COPYING_APPS, COPYING_SERIES, COPYING_FACTS, COPIED } step;
    char *last_app, *last_executor; /* the second is NULL unless that app has more */
    const struct series *last_series;
    char *last_fact;
};

static void free_app(void *app)
{
    app_destroy(app);
}

static void free_series(void *item)
{
    struct series_copy *copy = item;
    g_string_free(copy->record, true);
    g_free(copy->marks);
    g_free(copy);
}

static void free_fact(void *item)
{
    struct fact *fact = item;
    g_free(fact->value);
    g_free(fact);
}

struct snapshot *snapshot_create(int64_t now_ms)
{
    struct snapshot *snapshot = g_new0(struct snapshot, 1);
    snapshot->now_ms = now_ms;
    snapshot->apps = text_table_create(g_free, free_app);
    snapshot->offers = text_table_create(g_free, g_free);
    snapshot->series = text_table_create(g_free, free_series);
    snapshot->facts = text_table_create(g_free, free_fact);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    g_hash_table_unref(snapshot->apps);
    g_hash_table_unref(snapshot->offers);
    g_hash_table_unref(snapshot->series);
    g_hash_table_unref(snapshot->facts);
    g_free(snapshot->last_app);
    g_free(snapshot->last_executor);
    g_free(snapshot->last_fact);
    g_free(snapshot);
}

int64_t snapshot_time(const struct snapshot *snapshot)
{
    return snapshot->now_ms;
}

/* ---- Copying one item ---- */

static struct app *put_app(struct snapshot *snapshot, const struct app *app)
{
    struct app *copy = g_hash_table_lookup(snapshot->apps, app->id);
    if (!copy) {
        copy = app_create(app->id);
        g_hash_table_insert(snapshot->apps, g_strdup(app->id), copy);
    }
    app_copy_fields(copy, app, EVERY_PART);
    if (app->work.suspension == SUSPENSION_UNREACHABLE) /* perhaps with its whole allocator */
        text_set(&copy->unreachable, app->suspension);
    return copy;
}

static void put_executor(struct app *copy, const struct executor *executor)
{
    if (executor->state == EXECUTOR_GONE)
        app_drop_executor(copy, executor->id);
    else
        app_copy_executor(copy, executor, EVERY_PART);
}

/* Most series are of apps that have ended, and no hook is asked about those. */
static void put_series(struct snapshot *snapshot, const struct engine *engine,
                       const struct series *series)
{
    const struct app *app = series->app ? engine_app(engine, series->app) : NULL;
    if (series->app && (!app || app_has_ended(app)))
        return;
    char key[SERIES_KEY_SIZE];
    struct series_copy *copy = g_new(struct series_copy, 1);
    copy->record = g_string_new("");
    record_put_series(copy->record, NULL, series);
    copy->marks = g_memdup2(series->marks, series->mark_count * sizeof *series->marks);
    copy->mark_count = series->mark_count;
    g_hash_table_insert(snapshot->series, g_strdup(series_key(series, key)), copy);
}

static void put_fact(struct snapshot *snapshot, const struct fact *fact)
{
    struct fact *copy = g_new(struct fact, 1);
    *copy = (struct fact){.value = g_strdup(fact->value),
                          .updated_ms = fact->updated_ms,
                          .expires_ms = fact->expires_ms};
    g_hash_table_insert(snapshot->facts, g_strdup(fact->name), copy);
}

/* ---- Slices. Each of these copies the next item, and is false if there was none. ---- */

static bool copy_next_executor(struct snapshot *snapshot, const struct engine *engine)
{
    const struct app *app = engine_app(engine, snapshot->last_app);
    const struct executor *executor = app ? app_executor_after(app, snapshot->last_executor) : NULL;
    text_set(&snapshot->last_executor, executor ? executor->id : NULL);
    if (executor)
        put_executor(g_hash_table_lookup(snapshot->apps, app->id), executor);
    return executor;
}

static bool copy_next_app(struct snapshot *snapshot, const struct engine *engine)
{
    if (snapshot->last_executor && copy_next_executor(snapshot, engine))
        return true;
    const struct app *app = engine_app_after(engine, snapshot->last_app);
    if (!app)
        return false;
    text_set(&snapshot->last_app, app->id);
    put_app(snapshot, app);
    if (app->work.live)
        copy_next_executor(snapshot, engine);
    return true;
}

static bool copy_next_series(struct snapshot *snapshot, const struct engine *engine)
{
    const struct series *last = snapshot->last_series;
    const struct node *next = last ? tree_next(&last->by_key) : tree_first(engine_series(engine));
    snapshot->last_series = owner_of(next, struct series, by_key);
    if (next)
        put_series(snapshot, engine, snapshot->last_series);
    return next;
}

static int compare_fact(const void *name, const struct node *node)
{
    return strcmp(name, container_of(node, struct fact, by_name)->name);
}

static bool copy_next_fact(struct snapshot *snapshot, const struct engine *engine)
{
    const struct fact *fact =
        owner_of(tree_after(engine_facts(engine), text_or_empty(snapshot->last_fact), compare_fact),
                 struct fact, by_name);
    if (!fact)
        return false;
    text_set(&snapshot->last_fact, fact->name);
    put_fact(snapshot, fact);
    return true;
}

/* Offers are not among a pass's changes, so they are all counted at the end. */
static void count_offers(struct snapshot *snapshot, const struct engine *engine)
{
    for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app)) {
        if (!app->work.offers.count)
            continue;
        size_t *counts = g_new0(size_t, PROFILES_MAX);
        for (size_t i = 0; i < app->profile_count; i++)
            counts[i] = app->profiles[i]->work.offers.count;
        g_hash_table_insert(snapshot->offers, g_strdup(app->id), counts);
    }
}

bool snapshot_take_slice(struct snapshot *snapshot, const struct engine *engine, uint64_t ns)
{
    static bool (*const copy_next[])(struct snapshot *, const struct engine *) = {
        [COPYING_APPS] = copy_next_app,
        [COPYING_SERIES] = copy_next_series,
        [COPYING_FACTS] = copy_next_fact,
    };
    snapshot->now_ms = engine_now(engine);
    uint64_t until_ns = uv_hrtime() + ns;
    while (snapshot->step != COPIED) {
        if (!copy_next[snapshot->step](snapshot, engine))
            snapshot->step++;
        else if (uv_hrtime() >= until_ns)
            break;
    }
    if (snapshot->step == COPIED)
        count_offers(snapshot, engine);
    return snapshot->step == COPIED;
}

/* ---- Following the passes ---- */

static void follow_app(struct snapshot *snapshot, const struct engine *engine,
                       const struct app *app)
{
    if (app != engine_app(engine, app->id)) { /* it is forgotten, and its id may be in use again */
        if (!engine_app(engine, app->id))
            g_hash_table_remove(snapshot->apps, app->id);
    } else if (app_registration_changed(app)) { /* it is new, or has other profiles */
        g_hash_table_remove(snapshot->apps, app->id);
        struct app *copy = put_app(snapshot, app);
        app_each_executor (executor, app)
            put_executor(copy, executor);
    } else if (g_hash_table_contains(snapshot->apps, app->id)) {
        put_app(snapshot, app);
    }
}

static void follow_series(struct snapshot *snapshot, const struct engine *engine,
                          const struct series *series)
{
    char key[SERIES_KEY_SIZE];
    if (!series->expired) {
        put_series(snapshot, engine, series);
        return;
    }
    g_hash_table_remove(snapshot->series, series_key(series, key));
    if (series == snapshot->last_series) /* it is about to be freed, so the slices start over */
        snapshot->last_series = NULL;
}

void snapshot_follow_changes(struct snapshot *snapshot, const struct engine *engine)
{
    const struct changes *changes = engine_changes(engine);
    list_each (app, &changes->apps, struct app, work.changed)
        follow_app(snapshot, engine, app);
    list_each (executor, &changes->executors, struct executor, work.changed) {
        struct app *copy = g_hash_table_lookup(snapshot->apps, executor->app->id);
        if (copy && executor_is_forgotten(executor))
            app_drop_executor(copy, executor->id);
        else if (copy)
            put_executor(copy, executor);
    }
    list_each (series, &changes->series, struct series, changed)
        follow_series(snapshot, engine, series);
    list_each (fact, &changes->facts, struct fact, changed) {
        if (fact->value)
            put_fact(snapshot, fact);
        else
            g_hash_table_remove(snapshot->facts, fact->name);
    }
}

/* ---- Restoring ---- */

static bool restore_series(struct series_copy *copy, struct engine *engine, struct error *error)
{
    json_auto_t *record = json_parse(copy->record->str, copy->record->len, error);
    struct series *series = record ? record_restore_series(engine, record, error) : NULL;
    for (size_t i = 0; series && i < copy->mark_count; i++)
        series_restore_mark(series, copy->marks[i]);
    return series;
}

bool snapshot_restore(struct snapshot *snapshot, struct engine *engine, struct error *error)
{
    GHashTableIter each;
    void *key, *value;
    g_hash_table_iter_init(&each, snapshot->apps);
    while (g_hash_table_iter_next(&each, &key, &value)) {
        g_hash_table_iter_steal(&each);
        g_free(key);
        if (!engine_restore(engine, value, error))
            return false;
    }
    g_hash_table_iter_init(&each, snapshot->series);
    while (g_hash_table_iter_next(&each, NULL, &value))
        if (!restore_series(value, engine, error))
            return false;
    g_hash_table_iter_init(&each, snapshot->facts);
    while (g_hash_table_iter_next(&each, &key, &value)) {
        const struct fact *fact = value;
        engine_restore_fact(engine, key, fact->value, fact->updated_ms, fact->expires_ms);
    }
    return true;
}

/* Each stands in for a pod, at the size of the one that is next in line. */
static void offer_stand_ins(struct engine *engine, struct profile *profile, size_t count)
{
    struct amounts resources = {0};
    amounts_copy(&resources, profile_real_resources(profile));
    for (size_t i = 0; i < count; i++) {
        g_autofree char *id = g_strdup_printf(".%s.%zu", profile->id, i);
        const struct worker worker = {id, .profile = profile->id, .resources = &resources,
                                      .departure = DEPARTURE_GRACEFUL};
        struct error over_limit;
        if (!engine_offer(engine, profile->app, &worker, &over_limit))
            break;
    }
    amounts_clear(&resources);
}

void snapshot_restore_offers(const struct snapshot *snapshot, struct engine *engine)
{
    for (struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app)) {
        const size_t *counts = g_hash_table_lookup(snapshot->offers, app->id);
        for (size_t i = 0; counts && i < app->profile_count; i++)
            offer_stand_ins(engine, app->profiles[i], counts[i]);
    }
}
