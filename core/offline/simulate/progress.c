/* Draws and erases the progress bar. */
#include "offline/simulate/progress.h"

#include <stdio.h>
#include <uv.h>

#include "base/os/terminal.h"

enum { BAR_WIDTH = 30, REDRAW_MS = 100 };

struct progress progress_create(void)
{
    return (struct progress){.on_terminal = terminal_is_capable(stderr)};
}

void progress_show(struct progress *progress, const char *activity, size_t done, size_t total)
{
    if (!progress->on_terminal || total == 0)
        return;
    int64_t now_ms = (int64_t)(uv_hrtime() / 1000000);
    if (now_ms < progress->next_draw_ms)
        return;
    progress->next_draw_ms = now_ms + REDRAW_MS;
    progress->drawn = true;
    char bar[BAR_WIDTH + 1] = {0};
    for (size_t i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < done * BAR_WIDTH / total ? '#' : '.';
    /* The cursor goes back to the start, so that a policy's log line covers the bar. */
    (void)fprintf(stderr, "%s [%s] %zu of %zu\033[K\r", activity, bar, done, total);
}

void progress_erase(struct progress *progress)
{
    if (progress->drawn)
        (void)fputs("\033[K", stderr);
    progress->drawn = false;
}
