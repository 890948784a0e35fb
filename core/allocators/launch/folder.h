/* An executor's folder, ROOT/APP.ID. It is made before the executor starts, which is what keeps one
 * from being launched twice, and it stays a while afterwards for its log. It belongs to Damper's
 * user, so the executor cannot swap a file in it. These calls block.
 *
 *     record.json  which launch this is, and what the allocator must remember about it
 *     log          the executor's output
 *     exit         its exit status, once it has one
 *     ended        there once Damper has seen the end */
#pragma once

#include <limits.h>

#include "allocators/launch/launch.h"

struct path {
    char text[PATH_MAX];
};

/* Of a file in the folder, or with "" of the folder. */
struct path folder_path(const char *root, const struct executor_name *name, const char *file);

/* Whether this launch has made its folder already, and not an earlier app of the same id. */
bool folder_is_claimed(const char *root, const struct launch *launch);

/* Makes the folder anew. It takes `record`: an object, or NULL for want of memory. */
bool folder_claim(const char *root, const struct launch *launch, json_t *record, mode_t mode,
                  struct error *error);

/* Gives NULL for a folder whose making was cut short. */
bool folder_record(const char *root, const struct executor_name *name, json_t **record,
                   struct error *error);

/* With the files in it. */
void folder_remove(const char *root, const struct executor_name *name);
void folder_remove_at(const char *path);

/* The executors whose end was not seen yet. */
bool folder_list_open(const char *root, struct names *names, struct error *error);

enum { STATUS_UNKNOWN = -1 };

/* From the file `exit` at this path. */
int folder_read_status(const char *path);

struct outcome {
    int status;
    struct buffer log_end;
};

/* Reads how the executor ended, into a zeroed outcome. The caller clears `log_end`. */
void folder_read_outcome(const char *root, const struct executor_name *name,
                         struct outcome *outcome);

/* Marks the end as seen. */
void folder_close(const char *root, const struct executor_name *name);

/* Removes the oldest closed folders, leaving as many as the option `kept_logs` says. */
void folder_prune(const char *root, const json_t *options);
