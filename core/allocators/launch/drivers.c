#include "allocators/launch/drivers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "allocators/launch/launch.h"
#include "util/text.h"
#include "json/codec.h"

/* Each takes a descriptor. Drivers beyond these are left to lost_timeout. */
enum { WATCHES_MAX = 512 };

struct watch {
    struct node by_app;
    struct drivers *drivers;
    uv_poll_t poll;
    int pidfd; /* stands for the process, whatever becomes of its number */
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
    free(watch);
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
    allocator->host->observe(allocator, &gone);
}

static void on_exit_of_driver(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct watch *watch = container_of(poll, struct watch, poll);
    if (status == 0)
        report_death(watch->drivers->allocator, watch->app);
    watch_close(watch);
}

static void watch_open(struct drivers *drivers, const char *app, int pidfd)
{
    struct watch *watch = drivers->watches.count < WATCHES_MAX ? calloc(1, sizeof *watch) : NULL;
    if (!watch || uv_poll_init(drivers->allocator->host->loop, &watch->poll, pidfd) != 0) {
        free(watch);
        close(pidfd);
        return;
    }
    watch->drivers = drivers;
    watch->pidfd = pidfd;
    text_format(watch->app, sizeof watch->app, "%s", app);
    tree_insert(&drivers->watches, &watch->by_app, app, compare_app);
    uv_poll_start(&watch->poll, UV_READABLE, on_exit_of_driver);
}

/* 0 if the driver is not on this machine. */
static pid_t local_pid(const struct app *app)
{
    char here[256] = "";
    gethostname(here, sizeof here - 1);
    json_t *driver = json_decode_text(app->driver, 0);
    bool is_local = text_equal(option_text(driver, "host", NULL), here);
    pid_t pid = is_local ? (pid_t)option_integer(driver, "pid", 0) : 0;
    json_decref(driver);
    return pid;
}

void drivers_follow(struct drivers *drivers, const struct app *app)
{
    struct node *node = tree_find(&drivers->watches, app->id, compare_app);
    if (node && app_has_ended(app))
        watch_close(container_of(node, struct watch, by_app));
    pid_t pid = node || app_has_ended(app) || !app->driver ? 0 : local_pid(app);
    if (pid == 0)
        return;
    /* A pid that was never seen may be one of a container that shares the host's name, so it proves
     * nothing until the driver has fallen silent too. */
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (pidfd >= 0)
        watch_open(drivers, app->id, pidfd);
    else if (errno == ESRCH && app_state(app) == APP_LOST)
        report_death(drivers->allocator, app->id);
}

void drivers_close(struct drivers *drivers)
{
    tree_each (watch, &drivers->watches, struct watch, by_app)
        watch_close(watch);
}
