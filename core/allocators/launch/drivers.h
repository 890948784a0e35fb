/* Notices when a driver on this machine dies, so that its app need not wait for lost_timeout. */
#pragma once

#include "allocators/allocator.h"

struct drivers {
    struct allocator *allocator;
    struct tree watches; /* by app */
};

/* For each change of an app: starts or ends the watch on its driver. */
void drivers_follow(struct drivers *drivers, const struct app *app);

/* The struct may be freed at once. */
void drivers_close(struct drivers *drivers);
