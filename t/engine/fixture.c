#include "fixture.h"

#include "base/text.h"
#include "engine/copy.h"

static void add_allocator(struct settings *settings, const char *name, struct capabilities can)
{
    settings->allocators =
        g_renew(struct allocator_settings, settings->allocators, settings->allocator_count + 1);
    settings->allocators[settings->allocator_count++] =
        (struct allocator_settings){g_strdup(name), can};
}

struct settings *make_settings(int cores)
{
    struct settings *settings = g_new(struct settings, 1);
    *settings = settings_defaults();
    amounts_set(&settings->capacity, "cpu", CORES(cores));
    pairs_set(&settings->resource_aliases, "nvidia.com/gpu", "gpu");
    add_allocator(
        settings, "direct",
        (struct capabilities){.launches = true, .observes = true, .drains = true, .resizes = true});
    add_allocator(settings, "deployment",
                  (struct capabilities){.launches = true, .observes = true});
    add_allocator(settings, "external", (struct capabilities){.drains = true});
    add_allocator(
        settings, "gated",
        (struct capabilities){.launches = true, .observes = true, .drains = true, .gates = true});
    return settings;
}

void free_settings(struct settings *settings)
{
    settings_clear(settings);
    g_free(settings);
}

struct queue_settings *add_queue(struct settings *settings, const char *name)
{
    settings->queues = g_renew(struct queue_settings, settings->queues, settings->queue_count + 1);
    struct queue_settings *queue = &settings->queues[settings->queue_count++];
    *queue = (struct queue_settings){.name = g_strdup(name)};
    return queue;
}

struct pool_settings *add_pool(struct settings *settings, const char *name, int cores)
{
    settings->pools = g_renew(struct pool_settings, settings->pools, settings->pool_count + 1);
    struct pool_settings *pool = &settings->pools[settings->pool_count++];
    *pool = (struct pool_settings){.name = g_strdup(name)};
    amounts_set(&pool->capacity, "cpu", CORES(cores));
    pairs_set(&pool->nodes, "kind", name);
    return pool;
}

struct queue_pool_settings *add_queue_pool(struct queue_settings *queue, const char *pool)
{
    queue->pools = g_renew(struct queue_pool_settings, queue->pools, queue->pool_count + 1);
    queue->pools[queue->pool_count] = (struct queue_pool_settings){.pool = g_strdup(pool)};
    return &queue->pools[queue->pool_count++];
}

struct tenant_settings *add_tenant(struct settings *settings, const char *name, const char *queue)
{
    settings->tenants =
        g_renew(struct tenant_settings, settings->tenants, settings->tenant_count + 1);
    struct tenant_settings *tenant = &settings->tenants[settings->tenant_count++];
    *tenant = (struct tenant_settings){.name = g_strdup(name), .limits = settings->tenant_limits};
    names_add(&tenant->queues, queue);
    names_add(&tenant->allocators, "*");
    return tenant;
}

static bool same_stored(const struct schema_field *schema, const void *a, const void *b)
{
    return !schema_difference(schema, PARTS_STORED, a, b);
}

struct app *app_copy(const struct app *app)
{
    struct app *copy = app_create(app->id);
    app_copy_fields(copy, app, PARTS_STORED);
    app_each_executor (executor, app)
        app_copy_executor(copy, executor, PARTS_STORED);
    return copy;
}

bool apps_match(const struct app *a, const struct app *b)
{
    bool same = same_stored(app_schema, a, b) && a->profile_count == b->profile_count &&
                a->executors.count == b->executors.count;
    if (a->head || b->head)
        same = same && a->head && b->head && same_stored(profile_schema, a->head, b->head);
    for (int owner = 0; same && owner < HOLD_OWNERS; owner++)
        same = same_stored(hold_schema, &a->holds[owner], &b->holds[owner]);
    for (size_t i = 0; same && i < a->profile_count; i++)
        same = same_stored(profile_schema, a->profiles[i], b->profiles[i]);
    const struct node *x = tree_first(&a->executors), *y = tree_first(&b->executors);
    for (; same && x; x = tree_next(x), y = tree_next(y)) {
        const struct executor *ours = container_of(x, struct executor, work.by_id);
        const struct executor *theirs = container_of(y, struct executor, work.by_id);
        same = same_stored(executor_schema, ours, theirs) &&
               same_stored(executor_details_schema, ours->details, theirs->details);
    }
    return same;
}
