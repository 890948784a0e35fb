/* A simulated driver: it works through a job's phases as fast as its executors allow. */
#pragma once

#include "offline/simulate/fleet.h"
#include "offline/simulate/outcome.h"

struct driver {
    struct engine *engine;
    struct outcome *outcome;
    struct result *result; /* which names its job */
    struct fleet fleet;

    const struct phase *phase; /* NULL after the last */
    const struct cue *cue;     /* the next, or NULL */
    double phase_left;         /* from 1 down to 0, as of counted_ms */
    double phase_ms;           /* what all of it takes at the present pace; INFINITY at a halt */
    int64_t counted_ms, phase_end_ms;
    bool had_executor;
    struct level level; /* what it adds to its row */

    /* For the replay. */
    int64_t due_ms;
    struct node by_id, by_due;
    struct link changed, moving;
};

/* For a job whose app has just been registered. NULL for want of memory. */
struct driver *driver_create(struct engine *engine, struct outcome *outcome, struct result *result,
                             struct fleet fleet);
void driver_destroy(struct driver *driver);

const char *driver_id(const struct driver *driver);

/* Sends the engine the events that are due. */
void driver_advance(struct driver *driver);

/* Looks at what the engine decided, and returns when driver_advance() is next due, or NEVER. */
int64_t driver_review(struct driver *driver);

/* Whether it gets nearer to its end as time passes. */
bool driver_is_moving(const struct driver *driver);

/* Its app has ended, and its executors are gone. */
bool driver_is_done(const struct driver *driver);

/* The replay is over, and it has not finished. */
void driver_give_up(struct driver *driver);
