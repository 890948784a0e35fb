/* Tells a first start from a store that was lost.
 *
 * With an empty store the server would forget holds, facts and usage, end the executors that it
 * finds, and charge nobody for those under the lost store's name. So when there is no store, it
 * looks for what an earlier one left: in the store's own place, in the allocators' folders, among
 * the batch jobs and among the pods. Only if it finds nothing may the store be made. */
#pragma once

#include <stdatomic.h>

#include "allocators/allocator.h"

struct server;

struct leftovers {
    struct kube_watches *pods;
    bool closed;

    /* The worker's, while it runs. A reload may replace the config meanwhile, so these are copies.
     */
    uv_work_t work;
    json_t *allocators;
    struct names users;
    atomic_bool stop;
    struct leftover found;
};

/* After a load that found no store. It ends in cycle_store_checked(). */
void leftovers_search(struct server *server);

/* No callback follows. */
void leftovers_close(struct leftovers *leftovers);
