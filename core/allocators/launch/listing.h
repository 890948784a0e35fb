/* An allocator's list(), from the folders of the executors whose end was not seen yet. It tries
 * until it has read them all, for a part would make the rest look gone. */
#pragma once

#include "allocators/launch/folder.h"
#include "base/os/tasks.h"

struct listing {
    struct allocator *allocator;
    struct tasks *tasks;
    const char *root;

    /* On a thread, for each folder: adds to `found`. */
    bool (*read)(struct listing *listing, const struct executor_name *name, struct error *error);

    /* On the loop: empties `found`. If the reading was complete it observes every executor that the
     * allocator has, and returns whether it could. */
    bool (*adopt)(struct listing *listing, bool is_complete);

    struct list found;

    struct task task;
    uv_timer_t retry;
    bool is_under_way;
    struct error error;
    void (*closed)(struct listing *listing);
};

/* Once the first five members are set. */
void listing_open(struct listing *listing, uv_loop_t *loop);
void listing_start(struct listing *listing);

/* Between tasks_stop() and tasks_close(). */
void listing_close(struct listing *listing, void (*closed)(struct listing *listing));
