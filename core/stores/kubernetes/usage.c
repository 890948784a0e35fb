/* Metered usage.
 *
 * A series with its history is large, and every executor that comes or goes changes several. So the
 * history is written behind, to a fixed number of ConfigMaps, and a commit writes only one small
 * one: the latest state of the series that those do not have yet. */
#include "base/json/writer.h"
#include "base/os/log.h"
#include "codec/record.h"
#include "stores/kubernetes/internal.h"

#define USAGE_PACE_MS (10 * SECOND_MS)

#define RECENT_NAME "damper-usage-recent"

enum { RECENT_MARKS = 4 }; /* more than a series gains before its history is written */

/* FNV-1a. It is part of the format: a series must stay in its ConfigMap. */
static size_t shard_of(const struct series *series)
{
    const char *parts[] = {series->app, series->queue, series->user};
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < (series->app ? 1 : G_N_ELEMENTS(parts)); i++)
        for (const char *at = text_or_empty(parts[i]); *at; at++)
            hash = (hash ^ (unsigned char)*at) * 16777619U;
    return hash % USAGE_SHARDS;
}

static void mark_changed(struct shard *shard)
{
    struct kube_store *store = shard->store;
    shard->changed = true;
    workqueue_add_after(&store->history, MAX(store->next_usage_ms - store_now_ms(store), 0));
}

static struct digest key_of(const struct series *series)
{
    char key[2048];
    return digest_of(series->app
                         ? series->app
                         : text_format(key, sizeof key, "%s/%s", text_or_empty(series->queue),
                                       text_or_empty(series->user)));
}

static void put_series(GString *out, const struct series *series, size_t most_marks)
{
    put_object(out, NULL);
    put_text(out, "key", key_of(series).text);
    put_integer(out, "at_ms", series->last.at_ms);
    if (series->expired) /* the history of that shard may still have it */
        put_integer(out, "expired_in", (int64_t)shard_of(series));
    record_put_series(out, "head", series);
    put_array(out, "marks");
    size_t count = series->mark_count;
    for (size_t i = count > most_marks ? count - most_marks : 0; i < count; i++) {
        put_array(out, NULL);
        put_integer(out, NULL, series->marks[i].at_ms);
        for (int r = 0; r < METERED; r++)
            put_number(out, NULL, series->marks[i].total.of[r]);
        end_array(out);
    }
    end_array(out);
    end_object(out);
}

/* ---- What is recent ---- */

static void keep_recent(struct shard *shard, const char *key, const char *text)
{
    mark_changed(shard);
    json_object_set_new(shard->recent, key, json_string(text));
}

void shards_note(struct kube_store *store, const struct series *series)
{
    g_autoptr(GString) text = g_string_new("");
    put_series(text, series, series->expired ? 0 : RECENT_MARKS);
    keep_recent(&store->shards[shard_of(series)], key_of(series).text, text->str);
}

static json_t *render_recent(const struct kube_store *store)
{
    const char *key;
    json_t *text;
    GString *record = map_begin();
    put_boolean(record, "recent", true);
    put_array(record, "series");
    for (size_t i = 0; i < USAGE_SHARDS; i++)
        json_object_foreach (store->shards[i].recent, key, text)
            put_json(record, NULL, json_string_value(text));
    end_array(record);
    return map_end(record, RECENT_NAME, "usage", NULL);
}

/* The history follows anyway, so usage alone fails no commit. */
static void on_recent_written(struct store_step *step, const struct kube_reply *reply)
{
    if (!reply->ok)
        log_warn("cannot write recent usage: %s", reply->message);
    step_done(step);
}

static void on_recent_replaced(struct store_step *step, const struct kube_reply *reply)
{
    if (reply->status == 404)
        step_send(step, KUBE_CREATE, own_path(step->store, "configmaps", NULL),
                  render_recent(step->store), on_recent_written);
    else
        on_recent_written(step, reply);
}

void shards_write_recent(struct store_step *step)
{
    step_send(step, KUBE_REPLACE, own_path(step->store, "configmaps", RECENT_NAME),
              render_recent(step->store), on_recent_replaced);
}

/* ---- The history ---- */

static void on_written(void *context, const struct kube_reply *reply);

static void send_shard(struct shard *shard, enum kube_verb verb)
{
    const char *name = verb == KUBE_CREATE ? NULL : kube_text(shard->body, "metadata.name");
    struct kube_path path = own_path(shard->store, "configmaps", name);
    struct kube_request request = {.verb = verb,
                                   .path = path.text,
                                   .body = shard->body,
                                   .tries = 1,
                                   .done = on_written,
                                   .context = shard};
    shard->creating = verb == KUBE_CREATE;
    shard->call = kube_send(shard->store->kube, &request);
    if (!shard->call)
        mark_changed(shard);
}

static void on_written(void *context, const struct kube_reply *reply)
{
    struct shard *shard = context;
    shard->call = NULL;
    if (reply->status == 404 && !shard->creating) {
        send_shard(shard, KUBE_CREATE);
    } else if (!reply->ok) {
        log_warn("cannot write usage, and will try again: %s", reply->message);
        mark_changed(shard);
    } else if (!shard->changed) {
        json_object_clear(shard->recent);
    }
    if (!shard->call)
        g_clear_pointer(&shard->body, json_decref);
}

static void write_shard(struct shard *shard, GString *record)
{
    char name[32];
    text_format(name, sizeof name, "damper-usage-%d", (int)(shard - shard->store->shards));
    end_array(record);
    kube_cancel(shard->call);
    json_decref(shard->body);
    shard->body = map_end(record, name, "usage", NULL);
    shard->changed = false;
    send_shard(shard, KUBE_REPLACE);
}

static void write_history(struct work_item *work)
{
    struct kube_store *store = container_of(work, struct kube_store, history);
    GString *records[USAGE_SHARDS] = {0};
    store->next_usage_ms = store_now_ms(store) + USAGE_PACE_MS;
    for (size_t i = 0; i < USAGE_SHARDS; i++)
        if (store->shards[i].changed) {
            records[i] = map_begin();
            put_array(records[i], "series");
        }
    tree_each (series, engine_series(host_engine(store->host)), struct series, by_key)
        if (store->shards[shard_of(series)].changed)
            put_series(records[shard_of(series)], series, SIZE_MAX);
    for (size_t i = 0; i < USAGE_SHARDS; i++)
        if (store->shards[i].changed)
            write_shard(&store->shards[i], records[i]);
}

void shards_start(struct kube_store *store)
{
    store->history = (struct work_item){.queue = &store->queue, .reconcile = write_history};
    for (size_t i = 0; i < USAGE_SHARDS; i++)
        store->shards[i] = (struct shard){.store = store, .recent = json_object()};
}

void shards_stop(struct kube_store *store)
{
    workqueue_remove(&store->history);
    for (size_t i = 0; i < USAGE_SHARDS; i++) {
        kube_cancel(store->shards[i].call);
        json_decref(store->shards[i].body);
        json_decref(store->shards[i].recent);
        store->shards[i] = (struct shard){0};
    }
}

/* ---- Loading ---- */

void shards_gather(struct kube_store *store, const json_t *record)
{
    bool recent = json_is_true(json_object_get(record, "recent"));
    size_t index;
    json_t *series;
    json_array_foreach (json_object_get(record, "series"), index, series)
        json_object_set(recent ? store->recent_usage : store->usage,
                        text_or_empty(kube_text(series, "key")), series);
}

/* Adds those that are later than the ones that it has. */
static void restore_marks(struct series *series, const json_t *record)
{
    size_t index;
    json_t *numbers;
    json_array_foreach (json_object_get(record, "marks"), index, numbers) {
        struct mark mark = {.at_ms = json_integer_value(json_array_get(numbers, 0))};
        for (size_t r = 0; r < METERED; r++)
            mark.total.of[r] = json_number_value(json_array_get(numbers, r + 1));
        bool is_later =
            !series->mark_count || mark.at_ms > series->marks[series->mark_count - 1].at_ms;
        if (is_later)
            series_restore_mark(series, mark);
    }
}

/* Either record may be NULL. */
static bool restore_series(struct kube_store *store, const json_t *history, const json_t *recent,
                           struct error *error)
{
    if (kube_integer(recent, "at_ms") < kube_integer(history, "at_ms"))
        recent = NULL;
    /* An expired series stays among the recent ones until its shard is written without it. */
    if (json_object_get(recent, "expired_in")) {
        size_t index = (size_t)kube_integer(recent, "expired_in") % USAGE_SHARDS;
        g_autofree char *text = json_dumps(recent, JSON_COMPACT);
        keep_recent(&store->shards[index], kube_text(recent, "key"), text);
        return true;
    }
    /* The recent one is whole, and the history may be of an earlier app with its id. */
    if (recent && json_array_size(json_object_get(recent, "marks")) < RECENT_MARKS)
        history = NULL;
    struct series *series = record_restore_series(
        store->loading, json_object_get(recent ? recent : history, "head"), error);
    if (!series)
        return false;
    restore_marks(series, history);
    restore_marks(series, recent);
    if (recent)
        shards_note(store, series);
    return true;
}

bool shards_restore(struct kube_store *store, struct error *error)
{
    const char *key;
    json_t *record;
    json_object_foreach (store->usage, key, record)
        if (!restore_series(store, record, json_object_get(store->recent_usage, key), error))
            return false;
    json_object_foreach (store->recent_usage, key, record)
        if (!json_object_get(store->usage, key) && !restore_series(store, NULL, record, error))
            return false;
    json_object_clear(store->usage);
    json_object_clear(store->recent_usage);
    return true;
}
