/* Fits a job's registration to a config, which may lack the queue, tenant or allocator that the
 * trace names. */
#pragma once

#include "offline/simulate/workload.h"

/* The key of the entry in `queues` for apps whose own queue is missing or unknown. */
#define ANY_QUEUE "*"

/* `queues` maps the trace's queues to the config's. False for want of memory. */
bool arrival_adapt(struct app *app, const struct engine *engine, const struct pairs *queues,
                   struct notes *notes);
