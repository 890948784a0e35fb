/* Each app's counts over time, for a chart, and their sums, for the metrics. The host updates both
 * after each pass, so that neither has to walk the apps. None of it is stored. */
#pragma once

#include "host/host.h"

enum { SAMPLES_MAX = 128 };

/* Summed over an app's profiles. It holds until the next sample. */
struct sample {
    int64_t at_ms;
    int requested, granted, running;
};

struct app_totals {
    int64_t apps[APP_STATES];
    int64_t executors[EXECUTOR_GONE];
    int64_t requested, granted, starved_apps;
};

const struct app_totals *host_totals(const struct host *host);

/* Oldest first. */
const struct sample *host_samples(const struct host *host, const char *app, size_t *count);
