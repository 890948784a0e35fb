/* The event log as a source sees it: what was decided, as lines of JSON.
 *
 * An event is written when its decision is made, and published once that decision is stored: to the
 * decision log's file, and to a ring of the latest events, which this header reads. */
#pragma once

#include "host/host.h"

struct event {
    const char *app;    /* "" if it concerns none */
    const char *tenant; /* NULL unless it concerns a tenant's app */
    const char *line;   /* with no newline */
};

/* The ring holds the ids from `first` up to, but not including, `next`. They start from the clock,
 * so they rise across restarts too. */
struct event_ids {
    int64_t first, next;
};

struct event_ids host_event_ids(const struct host *host);
const struct event *host_event(const struct host *host, int64_t id);

/* From a job's apply(): records that a fact was just written or deleted. */
void host_record_fact(struct host *host, const char *name, const char *by);
