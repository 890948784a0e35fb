/* Follows each app's counts: over time for a chart, and added up for the metrics, so that neither
 * has to walk the apps. None of it is stored. */
#pragma once

#include "base/text.h"
#include "host/events.h"

enum { SAMPLES_MAX = 128 };

/* Summed over an app's profiles. It holds until the next. */
struct sample {
    int64_t at_ms;
    int requested, granted, running;
};

struct census {
    int64_t apps[APP_STATES];
    int64_t executors[EXECUTOR_GONE];
    int64_t requested, granted, starved_apps;
};

struct history {
    struct observer observer;
    struct journal *journal;
    struct list all;
    struct tree timelines[HASH_BUCKETS];
    struct census census;
};

/* On zeroed memory. */
void history_start(struct history *history, struct journal *journal);
void history_clear(struct history *history);

/* Oldest first. */
const struct sample *history_samples(const struct history *history, const char *app, size_t *count);
