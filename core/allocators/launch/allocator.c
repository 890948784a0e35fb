/* These allocators list their executors from the folders, and so need no scheduler to start. A
 * listing is retried until every folder has been read, since a part would make the rest look gone.
 */
#include "allocators/launch/allocator.h"

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

#define SELF_OF(pointer, member) container_of(pointer, struct launch_allocator, member)

char *launch_allocator_suffix(const char *name, const char *type)
{
    return text_equal(name, type) ? g_strdup("") : g_strconcat(".", name, NULL);
}

static void read_folders(struct task *task)
{
    struct launch_allocator *self = SELF_OF(task, listing);
    self->listing_error = (struct error){0};
    g_autoptr(GArray) folders = folder_list(self->root, &self->listing_error);
    for (guint i = 0; folders && i < folders->len; i++) {
        const struct folder_entry *folder = &g_array_index(folders, struct folder_entry, i);
        if (!folder->ended_ns && !self->read_folder(self, &folder->name, &self->listing_error))
            return;
    }
}

static void on_retry(uv_timer_t *timer)
{
    struct launch_allocator *self = SELF_OF(timer, listing_retry);
    tasks_add_first(self->tasks, &self->listing);
}

static void on_folders_read(struct task *task)
{
    struct launch_allocator *self = SELF_OF(task, listing);
    bool is_complete = !self->tasks->stopping && self->listing_error.kind == ERROR_NONE;
    self->adopt(self, is_complete);
    if (is_complete) {
        self->is_listing = false;
        allocator_listed(&self->base);
    } else if (!self->tasks->stopping) {
        log_error("allocator %s cannot list the executors, and will try again: %s", self->base.name,
                  self->listing_error.message);
        uv_timer_start(&self->listing_retry, on_retry, SECOND_MS, 0);
    }
}

void launch_allocator_list(struct allocator *allocator)
{
    struct launch_allocator *self = SELF_OF(allocator, base);
    if (!self->is_listing)
        tasks_add_first(self->tasks, &self->listing);
    self->is_listing = true;
}

void launch_allocator_open(struct launch_allocator *self, struct host *host)
{
    self->listing = (struct task){.work = read_folders, .end = on_folders_read};
    uv_timer_init(host_loop(host), &self->listing_retry);
}

/* A task that is under way holds its own reference to the old options. */
void launch_allocator_configure(struct allocator *allocator, json_t *options)
{
    struct launch_allocator *self = SELF_OF(allocator, base);
    json_incref(options);
    json_decref(self->options);
    self->options = options;
}

static void on_closed(uv_handle_t *timer)
{
    struct launch_allocator *self = SELF_OF(timer, listing_retry);
    self->closed(self);
}

void launch_allocator_close(struct launch_allocator *self)
{
    drivers_close(self);
    tasks_stop(self->tasks);
    uv_close((uv_handle_t *)&self->listing_retry, on_closed);
}
