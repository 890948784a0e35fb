/* One app's executors, as the simulated cluster runs them: they start after a launch, exit after a
 * drain, and are released by their driver once they have been idle and unwanted for a while. */
#pragma once

#include "offline/simulate/workload.h"

struct fleet {
    int64_t launch_ms, drain_ms, linger_ms;
    struct tree workers;
};

void fleet_clear(struct fleet *fleet);

/* Takes on the executor of an action. False for want of memory. */
bool fleet_adopt(struct fleet *fleet, const struct executor *executor);

/* Sends the engine the events that are due. `phase` is NULL while the app has none. */
void fleet_advance(struct fleet *fleet, struct engine *engine, struct app *app,
                   const struct phase *phase);

/* Looks at what the engine decided, and returns when fleet_advance() is next due, or NEVER. */
int64_t fleet_review(struct fleet *fleet, const struct app *app, const struct phase *phase,
                     int64_t now_ms);

/* Those of the profile that have started and are still there. Draining ones work on. */
int fleet_working(const struct profile *profile);
