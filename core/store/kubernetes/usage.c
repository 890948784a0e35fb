/* Metered usage, spread over a fixed number of ConfigMaps.
 *
 * Every executor that comes or goes changes several series, so they are written behind the commits.
 * A crash loses the last changes of rate, and the engine counts the rates afresh when it starts. */
#include "os/log.h"
#include "store/kubernetes/internal.h"
#include "store/record.h"
#include "util/text.h"
#include "util/units.h"
#include "json/writer.h"

#define USAGE_PACE_MS (10 * SECOND_MS)

/* FNV-1a. It is part of the format: a series must stay in its ConfigMap. */
static size_t shard_of(const struct series *series)
{
    const char *parts[] = {series->app, series->queue, series->user};
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < (series->app ? 1 : COUNT_OF(parts)); i++)
        for (const char *at = text_or_empty(parts[i]); *at; at++)
            hash = (hash ^ (unsigned char)*at) * 16777619U;
    return hash % USAGE_SHARDS;
}

static void on_timer(uv_timer_t *timer)
{
    shards_flush(timer->data);
}

static void mark_changed(struct shard *shard)
{
    struct kube_store *store = shard->store;
    int64_t wait_ms = store->next_usage_ms - store_now_ms(store);
    shard->changed = true;
    if (!store->closing && !uv_is_active((uv_handle_t *)&store->usage_timer))
        uv_timer_start(&store->usage_timer, on_timer, wait_ms > 0 ? (uint64_t)wait_ms : 0, 0);
}

void shards_note(struct kube_store *store, const struct series *series)
{
    mark_changed(&store->shards[shard_of(series)]);
}

static void put_series(struct buffer *out, const struct series *series)
{
    put_object(out, NULL);
    record_put_series(out, "head", series);
    put_array(out, "marks");
    for (size_t i = 0; i < series->mark_count; i++) {
        put_array(out, NULL);
        put_integer(out, NULL, series->marks[i].at_ms);
        for (int r = 0; r < METERED; r++)
            put_number(out, NULL, series->marks[i].total.of[r]);
        end_array(out);
    }
    end_array(out);
    end_object(out);
}

static void on_written(void *context, const struct kube_reply *reply);

static void send_shard(struct shard *shard, enum kube_verb verb)
{
    const char *name = verb == KUBE_CREATE ? NULL : kube_text(shard->body, "metadata.name");
    struct path path = own_path(shard->store, "configmaps", name);
    struct kube_request request = {
        .verb = verb, .path = path.text, .tries = 1, .done = on_written, .context = shard};
    shard->creating = verb == KUBE_CREATE;
    if (!(shard->call = store_send(shard->store, request, json_incref(shard->body))))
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
    }
    if (!shard->call) {
        json_decref(shard->body);
        shard->body = NULL;
    }
    store_close_when_written(shard->store);
}

static void write_shard(struct shard *shard, struct buffer *record)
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

void shards_flush(struct kube_store *store)
{
    struct buffer records[USAGE_SHARDS] = {0};
    if (!store->loaded)
        return;
    store->next_usage_ms = store_now_ms(store) + USAGE_PACE_MS;
    for (size_t i = 0; i < USAGE_SHARDS; i++)
        if (store->shards[i].changed) {
            map_begin(&records[i]);
            put_array(&records[i], "series");
        }
    tree_each (series, engine_series(store->host->server->engine), struct series, by_key)
        if (store->shards[shard_of(series)].changed)
            put_series(&records[shard_of(series)], series);
    for (size_t i = 0; i < USAGE_SHARDS; i++)
        if (store->shards[i].changed)
            write_shard(&store->shards[i], &records[i]);
}

bool shards_are_writing(const struct kube_store *store)
{
    for (size_t i = 0; i < USAGE_SHARDS; i++)
        if (store->shards[i].call)
            return true;
    return false;
}

void shards_stop(struct kube_store *store)
{
    uv_timer_stop(&store->usage_timer);
    for (size_t i = 0; i < USAGE_SHARDS; i++) {
        kube_cancel(store->shards[i].call);
        json_decref(store->shards[i].body);
        store->shards[i] = (struct shard){.store = store};
    }
}

static bool restore_series(struct engine *engine, const json_t *record, struct error *error)
{
    struct series *series = record_restore_series(engine, json_object_get(record, "head"), error);
    if (!series)
        return false;
    size_t index;
    json_t *numbers;
    json_array_foreach (json_object_get(record, "marks"), index, numbers) {
        struct mark mark = {.at_ms = json_integer_value(json_array_get(numbers, 0))};
        for (size_t r = 0; r < METERED; r++)
            mark.total.of[r] = json_number_value(json_array_get(numbers, r + 1));
        if (!series_restore_mark(series, mark))
            return fail_memory(error);
    }
    return true;
}

bool shards_restore(struct kube_store *store, const json_t *record, struct error *error)
{
    size_t index;
    json_t *series;
    json_array_foreach (json_object_get(record, "series"), index, series)
        if (!restore_series(store->loading, series, error))
            return false;
    return true;
}
