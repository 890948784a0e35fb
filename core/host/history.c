/* Keeps a timeline for each app, and the totals over all apps. When an app changes, its old share
 * is taken out of the totals and its new one is added. */
#include "host/internal.h"

enum { SAMPLE_GAP_MS = 250 }; /* changes closer than this make one sample */

/* What one app adds to the totals. */
struct app_share {
    enum app_state state;
    int executors[EXECUTOR_GONE];
    int requested, granted;
    bool starved;
};

struct timeline {
    struct history *history;
    struct app_share share;
    struct sample *samples;
    size_t count;
};

static struct app_share share_of(const struct app *app)
{
    struct app_share share = {.state = app_state(app)};
    app_each_profile (profile, app) {
        share.executors[EXECUTOR_LAUNCHING] += profile->launching;
        share.executors[EXECUTOR_RUNNING] += profile->running;
        share.executors[EXECUTOR_DRAINING] += profile->draining;
        share.requested += app_has_ended(app) ? 0 : profile_requested(profile);
        share.granted += profile->granted;
        share.starved |= profile->granted < profile->target;
    }
    return share;
}

/* `sign` is 1 to add the share, and -1 to take it out. */
static void totals_add(struct app_totals *totals, const struct app_share *share, int64_t sign)
{
    totals->apps[share->state] += sign;
    for (int state = 0; state < EXECUTOR_GONE; state++)
        totals->executors[state] += sign * share->executors[state];
    totals->requested += sign * share->requested;
    totals->granted += sign * share->granted;
    totals->starved_apps += sign * share->starved;
}

static void add_sample(struct timeline *timeline, struct sample sample)
{
    if (timeline->count) {
        struct sample *last = &timeline->samples[timeline->count - 1];
        bool is_same = last->requested == sample.requested && last->granted == sample.granted &&
                       last->running == sample.running;
        if (is_same || sample.at_ms - last->at_ms < SAMPLE_GAP_MS) {
            sample.at_ms = last->at_ms;
            *last = sample;
            return;
        }
    }
    /* When it is full, every second sample of the older half goes. The recent past stays exact. */
    if (timeline->count == SAMPLES_MAX) {
        timeline->count = 0;
        for (size_t i = 0; i < SAMPLES_MAX; i++)
            if (i % 2 == 0 || i >= SAMPLES_MAX / 2)
                timeline->samples[timeline->count++] = timeline->samples[i];
    }
    timeline->samples = g_renew(struct sample, timeline->samples, timeline->count + 1);
    timeline->samples[timeline->count++] = sample;
}

static void timeline_free(void *data)
{
    struct timeline *timeline = data;
    totals_add(&timeline->history->totals, &timeline->share, -1);
    g_free(timeline->samples);
    g_free(timeline);
}

static void on_app_stored(struct observer *observer, const struct app *app)
{
    struct host *host = container_of(observer, struct host, history.observer);
    struct history *history = &host->history;
    if (app_is_forgotten(app)) {
        g_hash_table_remove(history->timelines, app->id);
        return;
    }
    struct app_share share = share_of(app);
    int running = share.executors[EXECUTOR_RUNNING];
    struct timeline *timeline = g_hash_table_lookup(history->timelines, app->id);
    if (timeline) {
        int before = timeline->share.executors[EXECUTOR_RUNNING];
        if (before != running)
            event_log_running(&host->events, app, before, running);
        totals_add(&history->totals, &timeline->share, -1);
    } else {
        timeline = g_new0(struct timeline, 1);
        timeline->history = history;
        g_hash_table_insert(history->timelines, g_strdup(app->id), timeline);
    }
    timeline->share = share;
    totals_add(&history->totals, &share, 1);
    int64_t now_ms = engine_now(host->engine);
    add_sample(timeline, (struct sample){now_ms, share.requested, share.granted, running});
}

static gboolean is_unknown(void *app, G_GNUC_UNUSED void *timeline, void *engine)
{
    return !engine_app(engine, app);
}

/* Another server may have forgotten apps while this one stood by. */
static void on_state_loaded(struct observer *observer)
{
    struct host *host = container_of(observer, struct host, history.observer);
    g_hash_table_foreach_remove(host->history.timelines, is_unknown, host->engine);
}

void history_start(struct host *host)
{
    host->history = (struct history){
        .observer = {.state_loaded = on_state_loaded, .app_stored = on_app_stored},
        .timelines = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, timeline_free),
    };
    host_observe(host, &host->history.observer);
}

void history_clear(struct history *history)
{
    g_clear_pointer(&history->timelines, g_hash_table_destroy);
}

const struct app_totals *host_totals(const struct host *host)
{
    return &host->history.totals;
}

const struct sample *host_samples(const struct host *host, const char *app, size_t *count)
{
    const struct timeline *timeline = g_hash_table_lookup(host->history.timelines, app);
    *count = timeline ? timeline->count : 0;
    return timeline ? timeline->samples : NULL;
}
