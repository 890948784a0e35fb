/* Watches the drivers on this machine. An app whose driver dies need not wait for lost_timeout, and
 * one whose driver lives is not ended by it. */
#pragma once

#include "host/allocator.h"

struct drivers {
    struct allocator *allocator;
    struct tree watches; /* by app */
};

/* For each change of an app: starts or ends the watch on its driver. */
void drivers_follow(struct drivers *drivers, const struct app *app);

/* The struct may be freed at once. */
void drivers_close(struct drivers *drivers);
