/* The decision log's file: appended to and rotated off the loop. A slow or full disk costs lines,
 * which are counted, and never holds up a decision. */
#pragma once

#include <limits.h>
#include <uv.h>

#include "base/buffer.h"

/* Zeroed, with `server` set, it is ready. It holds no memory once the loop has ended. */
struct decision_log {
    struct host *host;
    struct buffer waiting;
    uint64_t waiting_lines, lost;
    bool busy, failing;

    struct log_batch { /* the worker's, while it runs */
        uv_work_t work;
        struct buffer text;
        uint64_t lines;
        char path[PATH_MAX];
        int64_t max_bytes, keep;
        struct error error;
    } batch;
};

void decision_log_add(struct decision_log *log, const char *line);

/* Starts writing what was added. */
void decision_log_flush(struct decision_log *log);
