/* Keeps a timeline for each app, with its samples and its recent events, and the totals over all
 * apps. Timelines come and go with the engine, and history_rows.c has them stored.
 *
 * An event is added as it is decided. Nobody sees it before it is stored, because reads wait for
 * the commit, and a commit that fails drops the engine. */
#include "base/text_table.h"
#include "codec/answer.h"
#include "host/internal.h"

/* Of one app. Each topic has its own bound, so a flood of one pushes out nothing of another. */
static const unsigned char events_max[TOPICS] = {
    [TOPIC_ACTS] = 32,      [TOPIC_OWN_HOLDS] = 16, [TOPIC_TROUBLE] = 16,
    [TOPIC_EXECUTORS] = 16, [TOPIC_COUNTS] = 24,
};

enum { TENANT_DURABLE_BYTES = 8 << 20, TENANT_LAZY_BYTES = 4 << 20 };

/* ---- Timelines ---- */

static struct tenant_history *tenant_history_of(struct history *history, const char *name)
{
    struct tenant_history *tenant = g_hash_table_lookup(history->tenants, name);
    if (!tenant) {
        tenant = g_new0(struct tenant_history, 1);
        g_hash_table_insert(history->tenants, g_strdup(name), tenant);
    }
    return tenant;
}

struct timeline *timeline_of(struct history *history, const struct app *app)
{
    struct timeline *timeline = g_hash_table_lookup(history->timelines, app);
    if (!timeline) {
        timeline = g_new0(struct timeline, 1);
        timeline->app = app;
        timeline->tenant = tenant_history_of(history, text_or_empty(app->tenant));
        g_hash_table_insert(history->timelines, (void *)app, timeline);
    }
    return timeline;
}

static struct event_pool *pool_of(const struct timeline *timeline, enum topic topic)
{
    return topic_is_durable(topic) ? &timeline->tenant->durable : &timeline->tenant->lazy;
}

static void free_event(struct past_event *event)
{
    pool_of(event->timeline, event->topic)->bytes -= sizeof *event + event->length;
    event->timeline->counts[event->topic]--;
    list_remove(&event->in_app);
    list_remove(&event->in_tenant);
    g_free(event);
}

static void timeline_free(void *data)
{
    struct timeline *timeline = data;
    list_each (event, &timeline->events, struct past_event, in_app)
        free_event(event);
    list_remove(&timeline->unsaved);
    g_free(timeline->samples.items);
    g_free(timeline);
}

/* ---- Events ---- */

struct past_event *past_event_create(struct timeline *timeline, enum topic topic, int64_t id,
                                     const char *line, size_t length)
{
    struct past_event *event = g_malloc(sizeof *event + length + 1);
    *event = (struct past_event){
        .id = id, .timeline = timeline, .topic = topic, .length = (unsigned)length};
    *(char *)mempcpy(event->line, line, length) = '\0';
    return event;
}

static void drop_event(struct history *history, struct past_event *event)
{
    history_note_event(history, event, false);
    free_event(event);
}

void history_keep(struct history *history, struct past_event *event)
{
    struct timeline *timeline = event->timeline;
    if (timeline->counts[event->topic] == events_max[event->topic]) {
        struct link *oldest = timeline->events.first;
        while (container_of(oldest, struct past_event, in_app)->topic != event->topic)
            oldest = oldest->next;
        drop_event(history, container_of(oldest, struct past_event, in_app));
    }
    struct event_pool *pool = pool_of(timeline, event->topic);
    size_t bytes_max = topic_is_durable(event->topic) ? TENANT_DURABLE_BYTES : TENANT_LAZY_BYTES;
    pool->bytes += sizeof *event + event->length;
    while (pool->bytes > bytes_max && pool->events.first)
        drop_event(history, container_of(list_shift(&pool->events), struct past_event, in_tenant));
    timeline->counts[event->topic]++;
    list_append(&timeline->events, &event->in_app);
    list_append(&pool->events, &event->in_tenant);
}

void history_add(struct history *history, const struct app *app, enum topic topic, int64_t id,
                 const char *line, size_t length)
{
    struct past_event *event =
        past_event_create(timeline_of(history, app), topic, id, line, length);
    history_keep(history, event);
    history_note_event(history, event, true);
}

/* ---- Counts. When an app changes, its old share of the totals makes way for its new one. ---- */

static struct app_share share_of(const struct app *app)
{
    struct app_share share = {
        .is_counted = true, .state = app_state(app), .starved = starved_profile(app) != NULL};
    app_each_profile (profile, app) {
        share.executors[EXECUTOR_LAUNCHING] += profile->launching;
        share.executors[EXECUTOR_RUNNING] += profile->running;
        share.executors[EXECUTOR_DRAINING] += profile->draining;
        share.requested += app_has_ended(app) ? 0 : profile_requested(profile);
        share.granted += profile->granted;
    }
    return share;
}

/* `sign` is 1 to add the share, and -1 to take it out. */
static void totals_add(struct app_totals *totals, const struct app_share *share, int64_t sign)
{
    if (!share->is_counted)
        return;
    totals->apps[share->state] += sign;
    for (int state = 0; state < EXECUTOR_GONE; state++)
        totals->executors[state] += sign * share->executors[state];
    totals->requested += sign * share->requested;
    totals->granted += sign * share->granted;
    totals->starved_apps += sign * share->starved;
}

static void set_share(struct history *history, struct timeline *timeline, struct app_share share)
{
    totals_add(&history->totals, &timeline->share, -1);
    totals_add(&history->totals, &share, 1);
    timeline->share = share;
}

static void add_sample(struct host *host, struct timeline *timeline, const struct app_share *share)
{
    const struct sample sample = {engine_now(host->engine), share->requested, share->granted,
                                  share->executors[EXECUTOR_RUNNING],
                                  share->executors[EXECUTOR_DRAINING]};
    if (samples_add(&timeline->samples, sample))
        history_note_unsaved(&host->history, timeline);
}

void history_sample(struct host *host, struct timeline *timeline)
{
    const struct app_share share = share_of(timeline->app);
    add_sample(host, timeline, &share);
}

/* ---- Following the host ---- */

static void on_app_stored(struct observer *observer, const struct app *app)
{
    struct host *host = container_of(observer, struct host, history.observer);
    struct history *history = &host->history;
    struct timeline *timeline = timeline_of(history, app);
    if (app_is_forgotten(app)) {
        set_share(history, timeline, (struct app_share){0});
        g_hash_table_remove(history->timelines, app);
        return;
    }
    struct app_share share = share_of(app);
    const int *before = timeline->share.executors, *now = share.executors;
    if (timeline->share.is_counted && (before[EXECUTOR_RUNNING] != now[EXECUTOR_RUNNING] ||
                                       before[EXECUTOR_DRAINING] != now[EXECUTOR_DRAINING]))
        event_log_running(&host->events, app, before[EXECUTOR_RUNNING], now[EXECUTOR_RUNNING],
                          now[EXECUTOR_DRAINING]);
    set_share(history, timeline, share);
    add_sample(host, timeline, &share);
}

static void on_state_loaded(struct observer *observer)
{
    struct host *host = container_of(observer, struct host, history.observer);
    struct history *history = &host->history;
    history->totals = (struct app_totals){0};
    for (struct app *app = engine_app_after(host->engine, ""); app; app = engine_next_app(app))
        set_share(history, timeline_of(history, app), share_of(app));
    history_restore(host);
}

/* The totals stay until the next load, so that the metrics do not dip while the store fails. */
static void on_state_dropped(struct observer *observer)
{
    struct history *history = container_of(observer, struct history, observer);
    g_hash_table_remove_all(history->timelines);
    g_ptr_array_set_size(history->rows, 0);
}

void history_start(struct host *host)
{
    host->history = (struct history){
        .observer = {.state_loaded = on_state_loaded,
                     .app_stored = on_app_stored,
                     .state_dropped = on_state_dropped},
        .timelines = g_hash_table_new_full(NULL, NULL, NULL, timeline_free),
        .tenants = text_table_create(g_free, g_free),
        .rows = g_ptr_array_new_with_free_func(g_free),
        .store_rows = g_ptr_array_new_with_free_func(g_free),
    };
    host_observe(host, &host->history.observer);
}

void history_clear(struct history *history)
{
    g_clear_pointer(&history->timelines, g_hash_table_destroy);
    g_clear_pointer(&history->tenants, g_hash_table_destroy);
    g_clear_pointer(&history->rows, g_ptr_array_unref);
    g_clear_pointer(&history->store_rows, g_ptr_array_unref);
}

/* ---- Reading ---- */

const struct app_totals *host_totals(const struct host *host)
{
    return &host->history.totals;
}

static const struct timeline *find_timeline(const struct host *host, const char *id)
{
    const struct engine *engine = host_engine(host);
    return engine ? g_hash_table_lookup(host->history.timelines, engine_app(engine, id)) : NULL;
}

const struct sample *host_samples(const struct host *host, const char *app, size_t *count)
{
    const struct timeline *timeline = find_timeline(host, app);
    *count = timeline ? timeline->samples.count : 0;
    return timeline ? timeline->samples.items : NULL;
}

const struct list *host_past_events(const struct host *host, const char *app)
{
    static const struct list none;
    const struct timeline *timeline = find_timeline(host, app);
    return timeline ? &timeline->events : &none;
}
