/* A progress bar on standard error, drawn only on a terminal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct progress {
    bool on_terminal, drawn;
    int64_t next_draw_ms;
};

struct progress progress_create(void);

/* Cheap enough for every step: it draws ten times a second at most. */
void progress_show(struct progress *progress, const char *activity, size_t done, size_t total);

void progress_erase(struct progress *progress);
