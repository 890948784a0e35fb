#include "allocators/launch/listing.h"

#include "base/os/log.h"
#include "base/units.h"

#define LISTING_OF(pointer, member) container_of(pointer, struct listing, member)

static void read_folders(struct task *task)
{
    struct listing *listing = LISTING_OF(task, task);
    struct names open = {0};
    listing->error = (struct error){0};
    bool ok = folder_list_open(listing->root, &open, &listing->error);
    for (size_t i = 0; ok && i < open.count; i++) {
        struct executor_name name;
        executor_name_parse(open.items[i], &name);
        ok = listing->read(listing, &name, &listing->error);
    }
    names_clear(&open);
}

static void on_retry(uv_timer_t *timer)
{
    struct listing *listing = LISTING_OF(timer, retry);
    tasks_add_first(listing->tasks, &listing->task);
}

static void on_read(struct task *task)
{
    struct listing *listing = LISTING_OF(task, task);
    bool stopping = listing->tasks->stopping;
    if (listing->adopt(listing, !stopping && listing->error.kind == ERROR_NONE)) {
        listing->is_under_way = false;
        allocator_listed(listing->allocator);
    } else if (!stopping) {
        log_error("cannot list the executors, and will try again: %s",
                  listing->error.kind ? listing->error.message : "out of memory");
        uv_timer_start(&listing->retry, on_retry, SECOND_MS, 0);
    }
}

void listing_open(struct listing *listing, uv_loop_t *loop)
{
    listing->task = (struct task){.work = read_folders, .end = on_read};
    uv_timer_init(loop, &listing->retry);
}

void listing_start(struct listing *listing)
{
    if (!listing->is_under_way)
        tasks_add_first(listing->tasks, &listing->task);
    listing->is_under_way = true;
}

static void on_closed(uv_handle_t *timer)
{
    struct listing *listing = LISTING_OF(timer, retry);
    listing->closed(listing);
}

void listing_close(struct listing *listing, void (*closed)(struct listing *listing))
{
    listing->closed = closed;
    uv_close((uv_handle_t *)&listing->retry, on_closed);
}
