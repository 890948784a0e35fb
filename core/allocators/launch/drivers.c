#include "allocators/launch/drivers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "allocators/launch/launch.h"
#include "base/os/file.h"
#include "base/text.h"
#include "base/units.h"
#include <jansson.h>

/* Each takes a descriptor. A driver beyond the first bound is watched once it has fallen silent. */
enum { WATCHES_MAX = 512, WATCHES_WITH_SILENT_MAX = 4096 };

/* Fields of /proc/PID/stat, counted from the one after the name, and a bit of the flags. */
enum { STAT_FLAGS = 6, STAT_START_TIME = 19, KERNEL_THREAD = 0x200000 };

struct watch {
    struct node by_app;
    struct drivers *drivers;
    uv_poll_t poll;
    int pidfd; /* stands for the process, whatever becomes of its number */
    bool proves_life;
    char app[64];
};

static int compare_app(const void *app, const struct node *node)
{
    return strcmp(app, container_of(node, struct watch, by_app)->app);
}

static void on_closed(uv_handle_t *handle)
{
    struct watch *watch = container_of(handle, struct watch, poll);
    close(watch->pidfd);
    g_free(watch);
}

static void watch_close(struct watch *watch)
{
    tree_remove(&watch->by_app);
    uv_close((uv_handle_t *)&watch->poll, on_closed);
}

static void report_death(struct allocator *allocator, const char *app)
{
    struct observation gone = {
        .kind = OBSERVED_DRIVER_GONE, .app = app, .message = "the driver's process has ended"};
    allocator_observe(allocator, &gone);
}

static void on_exit_of_driver(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct watch *watch = container_of(poll, struct watch, poll);
    if (status == 0)
        report_death(watch->drivers->allocator, watch->app);
    watch_close(watch);
}

/* The process under the driver's number may be another: the number can be given out again while the
 * server is away, or be one from a container that shares the host's name. Reading /proc does not
 * wait for a disk. Where it hides other users' processes, the number is believed. */
static bool may_be_driver(pid_t pid, int64_t app_age_ms)
{
    char path[64];
    struct buffer stat = {0};
    struct error ignored;
    int64_t fields[STAT_START_TIME + 1] = {0};
    OLD_file_read(text_format(path, sizeof path, "/proc/%d/stat", (int)pid), 4096, &stat, &ignored);
    const char *at = strrchr(text_or_empty(stat.data), ')');
    for (size_t i = 0; at && i < G_N_ELEMENTS(fields) && (at = strchr(at + 1, ' ')); i++)
        fields[i] = strtoll(at + 1, NULL, 10);
    buffer_clear(&stat);

    struct timespec uptime;
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    int64_t age_ms = (uptime.tv_sec - fields[STAT_START_TIME] / sysconf(_SC_CLK_TCK)) * SECOND_MS;
    bool is_old_enough = age_ms + 2 * SECOND_MS >= app_age_ms; /* both times were rounded down */
    return pid != 1 && !(fields[STAT_FLAGS] & KERNEL_THREAD) && is_old_enough;
}

/* Takes the descriptor. NULL if it cannot be watched. */
static struct watch *watch_open(struct drivers *drivers, const struct app *app, int pidfd)
{
    size_t most = app->lost_ms ? WATCHES_WITH_SILENT_MAX : WATCHES_MAX;
    struct watch *watch = drivers->watches.count < most ? calloc(1, sizeof *watch) : NULL;
    if (!watch || uv_poll_init(host_loop(drivers->allocator->host), &watch->poll, pidfd) != 0) {
        g_free(watch);
        close(pidfd);
        return NULL;
    }
    watch->drivers = drivers;
    watch->pidfd = pidfd;
    text_format(watch->app, sizeof watch->app, "%s", app->id);
    tree_insert(&drivers->watches, &watch->by_app, app->id, compare_app);
    uv_poll_start(&watch->poll, UV_READABLE, on_exit_of_driver);
    return watch;
}

/* 0 if the driver is not on this machine. */
static pid_t local_pid(const struct app *app)
{
    char here[256] = "";
    gethostname(here, sizeof here - 1);
    json_t *driver = json_loads(app->driver, 0, NULL);
    bool is_local = text_equal(option_text(driver, "host", NULL), here);
    pid_t pid = is_local ? (pid_t)option_integer(driver, "pid", 0) : 0;
    json_decref(driver);
    return pid;
}

static struct watch *watch_start(struct drivers *drivers, const struct app *app)
{
    struct allocator *allocator = drivers->allocator;
    const struct engine *engine = host_engine(allocator->host);
    pid_t pid = app->driver && engine ? local_pid(app) : 0;
    if (pid == 0)
        return NULL;
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (pidfd < 0) {
        /* A pid that was never seen may be one of a container that shares the host's name, so it
         * proves nothing until the driver has fallen silent too. */
        if (errno == ESRCH && app_state(app) == APP_LOST)
            report_death(allocator, app->id);
        return NULL;
    }
    struct watch *watch = watch_open(drivers, app, pidfd);
    if (watch)
        watch->proves_life = may_be_driver(pid, engine_now(engine) - app->created_ms);
    return watch;
}

void drivers_follow(struct drivers *drivers, const struct app *app)
{
    struct watch *watch =
        owner_of(tree_find(&drivers->watches, app->id, compare_app), struct watch, by_app);
    if (app_has_ended(app)) {
        if (watch)
            watch_close(watch);
        return;
    }
    if (!watch)
        watch = watch_start(drivers, app);
    if (watch && watch->proves_life && app->lost_ms)
        allocator_observe(drivers->allocator,
                          &(struct observation){.kind = OBSERVED_DRIVER_ALIVE, .app = app->id});
}

void drivers_close(struct drivers *drivers)
{
    tree_each (watch, &drivers->watches, struct watch, by_app)
        watch_close(watch);
}
