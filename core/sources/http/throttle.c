/* Throttles inferred demand, for a store whose writes are expensive. An app's first estimate goes
 * at once. Later ones within the store's interval wait for its end, and then share one commit. */
#include "sources/http/internal.h"

enum { THROTTLES_MAX = 65536 }; /* beyond that, further apps go unthrottled */

struct throttle {
    struct link link;
    struct list calls; /* through job.waiting */
    int64_t until_ms;
    char *key; /* the tenant and the app, so that no tenant can slow another's app */
};

static void on_timer(uv_timer_t *timer);

static void begin_interval(struct api *api, struct throttle *throttle)
{
    int64_t interval_ms = host_demand_interval_ms(api->host);
    throttle->until_ms = (int64_t)uv_now(host_loop(api->host)) + interval_ms;
    list_append(&api->throttles, &throttle->link);
    if (!uv_is_active((uv_handle_t *)&api->throttle_timer))
        uv_timer_start(&api->throttle_timer, on_timer, (uint64_t)interval_ms, 0);
}

/* Submits the calls that have waited. If there were any, another interval begins. */
static void end_interval(struct api *api, struct throttle *throttle)
{
    struct error error;
    bool goes_on = throttle->calls.count && !host_is_stopping(api->host);
    for (struct link *link; (link = list_shift(&throttle->calls));) {
        struct api_call *call = container_of(link, struct api_call, job.waiting);
        if (!host_submit(api->host, &call->job, &error))
            call_fail(call, &error);
    }
    list_remove(&throttle->link);
    if (goes_on) {
        begin_interval(api, throttle);
        return;
    }
    g_hash_table_remove(api->throttles_by_key, throttle->key);
    g_free(throttle->key);
    g_free(throttle);
}

static void on_timer(uv_timer_t *timer)
{
    struct api *api = timer->data;
    list_each (throttle, &api->throttles, struct throttle, link) {
        int64_t wait_ms = throttle->until_ms - (int64_t)uv_now(timer->loop);
        if (wait_ms > 0) {
            uv_timer_start(timer, on_timer, (uint64_t)wait_ms, 0);
            return;
        }
        end_interval(api, throttle);
    }
}

bool start_demand(struct api_call *call, struct error *error)
{
    struct api *api = call->api;
    const char *source = json_string_value(json_object_get(call->body, "source"));
    if (!host_demand_interval_ms(call->host) || host_is_stopping(call->host) ||
        text_equal(source, "explicit"))
        return host_submit(call->host, &call->job, error);
    g_autofree char *key = g_strdup_printf("%s/%.80s", call->caller.tenant, call->id);
    struct throttle *throttle = g_hash_table_lookup(api->throttles_by_key, key);
    if (throttle) {
        list_append(&throttle->calls, &call->job.waiting);
        return true;
    }
    if (api->throttles.count < THROTTLES_MAX) {
        throttle = g_new0(struct throttle, 1);
        throttle->key = g_steal_pointer(&key);
        g_hash_table_insert(api->throttles_by_key, throttle->key, throttle);
        begin_interval(api, throttle);
    }
    return host_submit(call->host, &call->job, error);
}

void throttles_end(struct api *api)
{
    list_each (throttle, &api->throttles, struct throttle, link)
        end_interval(api, throttle);
}
