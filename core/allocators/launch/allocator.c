/* These allocators list their executors from the folders, and so need no scheduler to start. An app
 * with a folder that cannot be read is suspended, since that executor would otherwise look gone.
 * Its folders are tried again each second. */
#include "allocators/launch/allocator.h"

#include "base/os/log.h"
#include "base/text.h"
#include "base/text_table.h"
#include "base/units.h"

#define SELF_OF(pointer, member) container_of(pointer, struct launch_allocator, member)

char *launch_allocator_suffix(const char *name, const char *type)
{
    return text_equal(name, type) ? g_strdup("") : g_strconcat(".", name, NULL);
}

static bool begin_reading(struct task *task)
{
    struct launch_allocator *self = SELF_OF(task, listing);
    self->reads_all = self->owes_listing;
    self->listing_error = (struct error){0};
    return true;
}

static void read_folders(struct task *task)
{
    struct launch_allocator *self = SELF_OF(task, listing);
    if (self->check_root && !self->check_root(self, &self->listing_error))
        return;
    g_autoptr(GArray) folders = folder_list(self->root, &self->listing_error);
    for (guint i = 0; folders && i < folders->len; i++) {
        const struct folder_entry *folder = &g_array_index(folders, struct folder_entry, i);
        const struct executor_name *name = &folder->name;
        struct error error;
        if (folder->ended_ns || !(self->reads_all || launch_allocator_is_unsure(self, name->app)) ||
            self->read_folder(self, name, &error))
            continue;
        if (!launch_allocator_is_unsure(self, name->app))
            log_warn("allocator %s suspends app %s: %s", self->base.name, name->app, error.message);
        g_hash_table_insert(
            self->failures, g_strdup(name->app),
            g_strdup_printf("%s; mend that, or delete the folder if executor %s has ended",
                            error.message, name->id));
    }
}

static void start_reading(struct launch_allocator *self)
{
    if (!self->is_reading)
        tasks_add_first(self->tasks, NULL, &self->listing);
    self->is_reading = true;
}

static void on_retry(uv_timer_t *timer)
{
    start_reading(SELF_OF(timer, listing_retry));
}

static void take_listing(struct launch_allocator *self)
{
    bool has_news =
        self->reads_all || g_hash_table_size(self->failures) != g_hash_table_size(self->unreadable);
    self->adopt(self, !has_news);
    g_hash_table_unref(self->unreadable);
    self->unreadable = g_steal_pointer(&self->failures);
    self->failures = text_table_create(g_free, g_free);
    self->has_warned = false;
    if (self->reads_all)
        g_hash_table_remove_all(self->suspended); /* a new engine has heard of none */
    if (has_news)
        suspension_review_all(self);
    if (self->reads_all) {
        self->owes_listing = false;
        allocator_listed(&self->base);
    }
}

static void on_folders_read(struct task *task)
{
    struct launch_allocator *self = SELF_OF(task, listing);
    self->is_reading = false;
    if (self->tasks->stopping) {
        self->adopt(self, true);
        return;
    }
    if (self->listing_error.kind == ERROR_NONE) {
        take_listing(self);
    } else if (!self->has_warned) {
        self->has_warned = true;
        log_error("allocator %s cannot list the executors, and will try again: %s", self->base.name,
                  self->listing_error.message);
    }
    if (self->owes_listing || g_hash_table_size(self->unreadable))
        uv_timer_start(&self->listing_retry, on_retry, SECOND_MS, 0);
}

void launch_allocator_list(struct allocator *allocator)
{
    struct launch_allocator *self = SELF_OF(allocator, base);
    self->owes_listing = true;
    start_reading(self);
}

bool launch_allocator_is_unsure(const struct launch_allocator *self, const char *app)
{
    return g_hash_table_contains(self->unreadable, app);
}

void launch_allocator_open(struct launch_allocator *self, struct host *host)
{
    self->listing =
        (struct task){.begin = begin_reading, .work = read_folders, .end = on_folders_read};
    self->failures = text_table_create(g_free, g_free);
    self->unreadable = text_table_create(g_free, g_free);
    uv_timer_init(host_loop(host), &self->listing_retry);
    suspension_open(self, host);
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
    suspension_close(self);
    tasks_stop(self->tasks);
    uv_close((uv_handle_t *)&self->listing_retry, on_closed);
}

void launch_allocator_clear(struct launch_allocator *self)
{
    g_hash_table_unref(self->failures);
    g_hash_table_unref(self->unreadable);
    g_hash_table_unref(self->owners);
    g_hash_table_unref(self->suspended);
    json_decref(self->options);
    g_free(self->root);
}
