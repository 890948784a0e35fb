#include "fixture.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* Makes room for one more item. */
static void *grow(void *items, size_t count, size_t size)
{
    void *grown = realloc(items, (count + 1) * size);
    if (!grown)
        abort();
    return grown;
}

static void add_allocator(struct settings *settings, const char *name, struct capabilities can)
{
    settings->allocators =
        grow(settings->allocators, settings->allocator_count, sizeof *settings->allocators);
    settings->allocators[settings->allocator_count++] =
        (struct allocator_settings){strdup(name), can};
}

struct settings *make_settings(int cores)
{
    struct settings *settings = grow(NULL, 0, sizeof *settings);
    *settings = settings_defaults();
    amounts_set(&settings->capacity, "cpu", CORES(cores));
    pairs_set(&settings->resource_aliases, "nvidia.com/gpu", "gpu");
    add_allocator(
        settings, "direct",
        (struct capabilities){.launches = true, .observes = true, .drains = true, .resizes = true});
    add_allocator(settings, "deployment",
                  (struct capabilities){.launches = true, .observes = true});
    add_allocator(settings, "external", (struct capabilities){.drains = true});
    return settings;
}

void free_settings(struct settings *settings)
{
    settings_clear(settings);
    free(settings);
}

struct queue_settings *add_queue(struct settings *settings, const char *name)
{
    settings->queues = grow(settings->queues, settings->queue_count, sizeof *settings->queues);
    struct queue_settings *queue = &settings->queues[settings->queue_count++];
    *queue = (struct queue_settings){.name = strdup(name)};
    return queue;
}

struct tenant_settings *add_tenant(struct settings *settings, const char *name, const char *queue)
{
    settings->tenants = grow(settings->tenants, settings->tenant_count, sizeof *settings->tenants);
    struct tenant_settings *tenant = &settings->tenants[settings->tenant_count++];
    *tenant = (struct tenant_settings){.name = strdup(name)};
    names_add(&tenant->queues, queue);
    names_add(&tenant->allocators, "*");
    return tenant;
}
