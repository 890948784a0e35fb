#include "host/history.h"

#include <stdlib.h>
#include <string.h>

#include "host/internal.h"

enum { SAMPLE_GAP_MS = 250 }; /* changes closer than this make one sample */

/* What an app adds to the census. */
struct tally {
    enum app_state state;
    int executors[EXECUTOR_GONE];
    int requested, granted;
    bool starved;
};

struct timeline {
    struct node by_app;
    struct link link;
    struct tally tally;
    struct sample *samples;
    size_t count;
    char app[];
};

static int compare_app(const void *app, const struct node *node)
{
    return strcmp(app, container_of(node, struct timeline, by_app)->app);
}

static struct timeline *find_timeline(const struct history *history, const char *app)
{
    const struct tree *bucket = &history->timelines[text_bucket(app)];
    return owner_of(tree_find(bucket, app, compare_app), struct timeline, by_app);
}

static struct tally tally_of(const struct app *app)
{
    struct tally tally = {.state = app_state(app)};
    app_each_profile (profile, app) {
        tally.executors[EXECUTOR_LAUNCHING] += profile->launching;
        tally.executors[EXECUTOR_RUNNING] += profile->running;
        tally.executors[EXECUTOR_DRAINING] += profile->draining;
        tally.requested += app_has_ended(app) ? 0 : profile_requested(profile);
        tally.granted += profile->granted;
        tally.starved |= profile->granted < profile->target;
    }
    return tally;
}

static void census_add(struct census *census, const struct tally *tally, int64_t times)
{
    census->apps[tally->state] += times;
    for (int state = 0; state < EXECUTOR_GONE; state++)
        census->executors[state] += times * tally->executors[state];
    census->requested += times * tally->requested;
    census->granted += times * tally->granted;
    census->starved_apps += times * tally->starved;
}

/* Drops every second sample of the older half, so that the recent past stays exact. */
static void thin_out(struct timeline *timeline)
{
    size_t kept = 0;
    for (size_t i = 0; i < timeline->count; i++)
        if (i % 2 == 0 || i >= timeline->count / 2)
            timeline->samples[kept++] = timeline->samples[i];
    timeline->count = kept;
}

static bool same_counts(const struct sample *a, const struct sample *b)
{
    return a->requested == b->requested && a->granted == b->granted && a->running == b->running;
}

/* Without memory the chart misses a sample. */
static void add_sample(struct timeline *timeline, struct sample sample)
{
    if (timeline->samples) {
        struct sample *last = &timeline->samples[timeline->count - 1];
        if (same_counts(last, &sample) || sample.at_ms - last->at_ms < SAMPLE_GAP_MS) {
            sample.at_ms = last->at_ms;
            *last = sample;
            return;
        }
        if (timeline->count == SAMPLES_MAX)
            thin_out(timeline);
    }
    struct sample *samples = realloc(timeline->samples, (timeline->count + 1) * sizeof *samples);
    if (!samples)
        return;
    samples[timeline->count++] = sample;
    timeline->samples = samples;
}

static struct timeline *timeline_create(struct history *history, const char *app,
                                        const struct tally *tally)
{
    size_t size = strlen(app) + 1;
    struct timeline *timeline = calloc(1, sizeof *timeline + size);
    if (!timeline)
        return NULL;
    memcpy(timeline->app, app, size);
    timeline->tally = *tally;
    census_add(&history->census, tally, 1);
    tree_insert(&history->timelines[text_bucket(app)], &timeline->by_app, app, compare_app);
    list_append(&history->all, &timeline->link);
    return timeline;
}

static void timeline_destroy(struct history *history, struct timeline *timeline)
{
    if (!timeline)
        return;
    census_add(&history->census, &timeline->tally, -1);
    tree_remove(&timeline->by_app);
    list_remove(&timeline->link);
    g_free(timeline->samples);
    g_free(timeline);
}

static void on_app_stored(struct observer *observer, const struct app *app)
{
    struct history *history = container_of(observer, struct history, observer);
    struct timeline *timeline = find_timeline(history, app->id);
    if (app_is_forgotten(app)) {
        timeline_destroy(history, timeline);
        return;
    }
    struct tally tally = tally_of(app);
    if (!timeline && !(timeline = timeline_create(history, app->id, &tally)))
        return;
    int before = timeline->tally.executors[EXECUTOR_RUNNING];
    int running = tally.executors[EXECUTOR_RUNNING];
    if (before != running)
        journal_running(history->journal, app, before, running);
    census_add(&history->census, &timeline->tally, -1);
    census_add(&history->census, &tally, 1);
    timeline->tally = tally;
    add_sample(timeline, (struct sample){engine_now(history->journal->host->engine),
                                         tally.requested, tally.granted, running});
}

/* With no engine, drops all. */
static void drop_unknown(struct history *history, const struct engine *engine)
{
    list_each (timeline, &history->all, struct timeline, link)
        if (!engine || !engine_app(engine, timeline->app))
            timeline_destroy(history, timeline);
}

/* Another server may have forgotten apps while this one stood by. */
static void on_state_loaded(struct observer *observer)
{
    struct history *history = container_of(observer, struct history, observer);
    drop_unknown(history, history->journal->host->engine);
}

void history_start(struct history *history, struct journal *journal)
{
    history->journal = journal;
    history->observer =
        (struct observer){.state_loaded = on_state_loaded, .app_stored = on_app_stored};
    host_observe(journal->host, &history->observer);
}

void history_clear(struct history *history)
{
    drop_unknown(history, NULL);
}

const struct sample *history_samples(const struct history *history, const char *app, size_t *count)
{
    const struct timeline *timeline = find_timeline(history, app);
    *count = timeline ? timeline->count : 0;
    return timeline ? timeline->samples : NULL;
}
