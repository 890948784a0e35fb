/* Suspends the apps that one of these allocators cannot serve, and only those.
 *
 * An app is suspended while one of its executors' folders cannot be read, while its owner is not
 * fit to run executors, or while the allocator has trouble of its own with it. An owner is checked
 * when its first app is seen, at each reload, after a failure, and again and again while it is
 * unfit. The check looks up a user and runs a program, so it is a task. */
#include "allocators/launch/owner.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/text_table.h"
#include "base/units.h"
#include "host/keyring.h"

enum { RECHECK_MS = 2 * SECOND_MS };

struct owner_check {
    struct task task;
    struct launch_allocator *self;
    struct launch_owner *owner;
    char *run_as, *folder;
    struct names groups; /* the tenant's unix_groups */
    struct error fault;
};

/* ---- Telling the host ---- */

static const char *find_fault(struct launch_allocator *self, const struct app *app)
{
    const char *fault = g_hash_table_lookup(self->unreadable, app->id);
    if (fault || app_has_ended(app))
        return fault;
    const struct launch_owner *owner = launch_owner(self, app);
    if (owner && owner->fault)
        return owner->fault;
    return self->find_trouble ? self->find_trouble(self, app) : NULL;
}

void suspension_review(struct launch_allocator *self, const struct app *app)
{
    const char *fault = find_fault(self, app);
    if (text_equal(fault, g_hash_table_lookup(self->suspended, app->id)))
        return;
    struct observation seen = {.kind = OBSERVED_UNREACHABLE, .app = app->id, .message = fault};
    if (fault) {
        g_hash_table_insert(self->suspended, g_strdup(app->id), g_strdup(fault));
    } else {
        g_hash_table_remove(self->suspended, app->id);
        seen.kind = OBSERVED_REACHABLE;
        app_each_executor (executor, app) {
            struct executor_name name = executor_name(app->id, executor->id);
            if (!profile_is_head(executor->profile))
                self->report_again(self, &name);
        }
    }
    allocator_observe(&self->base, &seen);
}

void suspension_review_all(struct launch_allocator *self)
{
    const struct engine *engine = host_engine(self->base.host);
    if (!engine)
        return;
    for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
        if (text_equal(app->allocator, self->base.name))
            suspension_review(self, app);
}

/* ---- Checking an owner ---- */

static const char *run_as_of(const struct host *host, const struct launch_owner *owner)
{
    const struct tenant_settings *tenant =
        settings_tenant(&host_config(host)->settings, owner->tenant);
    return owner->user || !tenant ? owner->user : tenant->run_as;
}

/* Whether the check goes on to the user. */
static bool check_config(const struct host *host, struct owner_check *check)
{
    const struct launch_owner *owner = check->owner;
    const struct config *config = host_config(host);
    if (!settings_tenant(&config->settings, owner->tenant))
        return false; /* the engine itself suspends the apps of a tenant that has left */
    check->run_as = g_strdup(run_as_of(host, owner));
    if (!check->run_as)
        return fail(&check->fault, ERROR_FORBIDDEN, "it has no run_as: set that in the config");
    if (!owner->user && keyring_lacks_token(host, owner->tenant))
        return fail(&check->fault, ERROR_FORBIDDEN,
                    "its token_file has no token of its own: write one there");
    option_add_list(&check->groups,
                    config_value(config, "tenants", owner->tenant, "unix_groups", NULL));
    return true;
}

static bool begin_check(struct task *task)
{
    struct owner_check *check = container_of(task, struct owner_check, task);
    check->owner->needs_check = false;
    check->folder = check->self->users_folder(check->self);
    return check_config(check->self->base.host, check);
}

static void check_user(struct task *task)
{
    struct owner_check *check = container_of(task, struct owner_check, task);
    struct user user;
    if (!launch_find_user(check->run_as, true, &user, &check->fault) ||
        (check->owner->user && !user_check_groups(user.name, &check->groups, &check->fault)))
        return;
    if (!launch_user_may(&user, "-x", check->folder))
        error_set(&check->fault, ERROR_FORBIDDEN,
                  "%s cannot enter %s: make that folder, or let this user into it", user.name,
                  check->folder);
}

static void end_check(struct task *task)
{
    struct owner_check *check = container_of(task, struct owner_check, task);
    struct launch_owner *owner = check->owner;
    g_autofree char *fault =
        check->fault.kind ? g_strdup_printf("%s: %s", owner->name, check->fault.message) : NULL;
    owner->is_checking = false;
    if (!check->self->tasks->stopping && !text_equal(fault, owner->fault)) {
        if (fault)
            log_warn("allocator %s suspends the apps of %s", check->self->base.name, fault);
        else
            log_info("allocator %s serves %s again", check->self->base.name, owner->name);
        text_set(&owner->fault, fault);
        suspension_review_all(check->self);
    }
    names_clear(&check->groups);
    g_free(check->run_as);
    g_free(check->folder);
    g_free(check);
}

/* If one is under way, the timer starts the next. */
static void start_check(struct launch_allocator *self, struct launch_owner *owner)
{
    owner->needs_check = true;
    if (owner->is_checking || self->tasks->stopping)
        return;
    owner->is_checking = true;
    struct owner_check *check = g_new(struct owner_check, 1);
    *check =
        (struct owner_check){.task = {.begin = begin_check, .work = check_user, .end = end_check},
                             .self = self,
                             .owner = owner};
    tasks_add_first(self->tasks, run_as_of(self->base.host, owner), &check->task);
}

/* ---- The owners ---- */

struct launch_owner *launch_owner(struct launch_allocator *self, const struct app *app)
{
    if (!app->tenant)
        return NULL;
    g_autofree char *name = app->run_as
                                ? g_strdup_printf("%s of tenant %s", app->run_as, app->tenant)
                                : g_strconcat("tenant ", app->tenant, NULL);
    struct launch_owner *owner = g_hash_table_lookup(self->owners, name);
    if (!owner) {
        owner = g_new0(struct launch_owner, 1);
        owner->name = g_steal_pointer(&name);
        owner->tenant = g_strdup(app->tenant);
        owner->user = g_strdup(app->run_as);
        owner->apps = text_table_create(g_free, NULL);
        g_hash_table_insert(self->owners, owner->name, owner);
        start_check(self, owner);
    }
    if (owner->user && !g_hash_table_contains(owner->apps, app->id))
        g_hash_table_add(owner->apps, g_strdup(app->id));
    return owner;
}

void suspension_suspect(struct launch_allocator *self, const struct executor_name *name)
{
    const struct executor *executor = executor_find(self, name);
    struct launch_owner *owner = executor ? launch_owner(self, executor->app) : NULL;
    if (owner)
        owner->needs_check = true;
}

static gboolean has_ended(void *id, G_GNUC_UNUSED void *value, void *host)
{
    const struct app *app = engine_app(host_engine(host), id);
    return !app || app_has_ended(app);
}

static bool is_needless(struct host *host, struct launch_owner *owner)
{
    if (!owner->user || owner->is_checking || owner->driver_watches || !host_engine(host))
        return false;
    g_hash_table_foreach_remove(owner->apps, has_ended, host);
    return g_hash_table_size(owner->apps) == 0;
}

static void check_owners(struct launch_allocator *self, bool all)
{
    GHashTableIter each;
    g_hash_table_iter_init(&each, self->owners);
    for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
        struct launch_owner *owner = value;
        if (is_needless(self->base.host, owner))
            g_hash_table_iter_remove(&each);
        else if (all || owner->fault || owner->needs_check)
            start_check(self, owner);
    }
}

static void on_timer(uv_timer_t *timer)
{
    check_owners(container_of(timer, struct launch_allocator, recheck), false);
}

/* The host tells of a new keyring at each reload too. */
static void on_keyring_changed(struct observer *observer)
{
    check_owners(container_of(observer, struct launch_allocator, observer), true);
}

/* ---- Opening and closing ---- */

static void owner_free(void *value)
{
    struct launch_owner *owner = value;
    g_free(owner->name);
    g_free(owner->tenant);
    g_free(owner->user);
    g_hash_table_unref(owner->apps);
    g_free(owner->fault);
    g_free(owner);
}

void suspension_open(struct launch_allocator *self, struct host *host)
{
    self->owners = text_table_create(NULL, owner_free);
    self->suspended = text_table_create(g_free, g_free);
    self->observer = (struct observer){.keyring_changed = on_keyring_changed};
    host_observe(host, &self->observer);
    uv_timer_init(host_loop(host), &self->recheck);
    uv_timer_start(&self->recheck, on_timer, RECHECK_MS, RECHECK_MS);
}

void suspension_close(struct launch_allocator *self)
{
    list_remove(&self->observer.link);
    uv_close((uv_handle_t *)&self->recheck, NULL); /* it has closed by the time that the tasks do */
}
