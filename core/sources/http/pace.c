/* Paces inferred demand for a store whose writes are dear. An app's first estimate goes at once.
 * Those that follow within the store's interval wait for its end, and then share one commit. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "sources/http/call.h"

enum { PAUSES_MAX = 65536, KEY_SIZE = USER_SIZE + 80 };

struct pause {
    struct node by_key;
    struct link link;
    struct list calls; /* through job.waiting */
    int64_t until_ms;
    char key[]; /* the tenant too, so that none can slow another's app */
};

struct pacer {
    struct host *host;
    uv_timer_t timer;
    struct tree by_key;
    struct list pauses; /* the first to end first */
};

static int compare_key(const void *key, const struct node *node)
{
    return strcmp(key, container_of(node, struct pause, by_key)->key);
}

static void on_timer(uv_timer_t *timer);

static void pause_begin(struct pacer *pacer, struct pause *pause)
{
    int64_t interval_ms = host_demand_interval_ms(pacer->host);
    pause->until_ms = (int64_t)uv_now(pacer->timer.loop) + interval_ms;
    list_remove(&pause->link);
    list_append(&pacer->pauses, &pause->link);
    if (!uv_is_active((uv_handle_t *)&pacer->timer))
        uv_timer_start(&pacer->timer, on_timer, (uint64_t)interval_ms, 0);
}

static void pause_end(struct pacer *pacer, struct pause *pause)
{
    struct error error;
    bool goes_on = pause->calls.count && !host_is_stopping(pacer->host);
    for (struct link *link; (link = list_shift(&pause->calls));) {
        struct call *call = container_of(link, struct call, job.waiting);
        if (!host_submit(pacer->host, &call->job, &error))
            call_fail(call, &error);
    }
    if (goes_on) {
        pause_begin(pacer, pause);
        return;
    }
    tree_remove(&pause->by_key);
    list_remove(&pause->link);
    g_free(pause);
}

static void on_timer(uv_timer_t *timer)
{
    struct pacer *pacer = timer->data;
    list_each (pause, &pacer->pauses, struct pause, link) {
        int64_t wait_ms = pause->until_ms - (int64_t)uv_now(timer->loop);
        if (wait_ms > 0) {
            uv_timer_start(timer, on_timer, (uint64_t)wait_ms, 0);
            return;
        }
        pause_end(pacer, pause);
    }
}

bool start_demand(struct call *call, struct error *error)
{
    struct pacer *pacer = call->api->pacer;
    const char *source = json_string_value(json_object_get(call->body, "source"));
    if (!host_demand_interval_ms(call->host) || host_is_stopping(call->host) ||
        text_equal(source, "explicit"))
        return host_submit(call->host, &call->job, error);
    char key[KEY_SIZE];
    text_format(key, sizeof key, "%s/%s", call->caller.tenant, call->id);
    struct pause *pause =
        owner_of(tree_find(&pacer->by_key, key, compare_key), struct pause, by_key);
    if (pause) {
        list_append(&pause->calls, &call->job.waiting);
        return true;
    }
    if (pacer->pauses.count < PAUSES_MAX && (pause = calloc(1, sizeof *pause + strlen(key) + 1))) {
        memcpy(pause->key, key, strlen(key));
        tree_insert(&pacer->by_key, &pause->by_key, key, compare_key);
        pause_begin(pacer, pause);
    }
    return host_submit(call->host, &call->job, error);
}

struct pacer *pacer_create(struct host *host)
{
    struct pacer *pacer = calloc(1, sizeof *pacer);
    if (!pacer)
        return NULL;
    pacer->host = host;
    uv_timer_init(host_loop(host), &pacer->timer);
    pacer->timer.data = pacer;
    return pacer;
}

void pacer_close(struct pacer *pacer)
{
    if (!pacer)
        return;
    list_each (pause, &pacer->pauses, struct pause, link)
        pause_end(pacer, pause);
    uv_close((uv_handle_t *)&pacer->timer, free_handle_data);
}
