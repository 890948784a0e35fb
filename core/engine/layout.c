/* Builds the queue trees from the settings, and gives each limited resource its slot in a room. A
 * reload builds a new layout beside the old one, so that settings which are refused change nothing.
 */
#include "base/text_table.h"
#include "engine/planner.h"

/* Its slot, or else the first free one, or else RESOURCES_MAX. */
static int slot_for(const struct layout *layout, const char *name)
{
    int slot = 0;
    name = settings_resource(layout->settings, name);
    while (slot < RESOURCES_MAX && layout->resources[slot] &&
           !text_equal(layout->resources[slot], name))
        slot++;
    return slot;
}

struct room layout_size(const struct layout *layout, const struct amounts *resources)
{
    struct room size = {0};
    for (size_t i = 0; i < resources->count; i++) {
        int slot = slot_for(layout, resources->items[i].name);
        if (slot < RESOURCES_MAX && layout->resources[slot])
            size.of[slot] += resources->items[i].value;
    }
    return size;
}

int64_t layout_amount(const struct layout *layout, const struct amounts *amounts,
                      const char *resource)
{
    int64_t total = -1;
    resource = settings_resource(layout->settings, resource);
    for (size_t i = 0; i < amounts->count; i++)
        if (text_equal(settings_resource(layout->settings, amounts->items[i].name), resource))
            total = MAX(total, 0) + amounts->items[i].value;
    return total;
}

int64_t engine_profile_amount(const struct engine *engine, const struct profile *profile,
                              const char *resource)
{
    int64_t amount = layout_amount(&engine->layout, &profile->resources, resource);
    return MAX(amount, 0);
}

static bool name_resources(struct layout *layout, const struct amounts *amounts,
                           struct error *error)
{
    for (size_t i = 0; i < amounts->count; i++) {
        const char *name = amounts->items[i].name;
        int slot = slot_for(layout, name);
        if (slot == RESOURCES_MAX)
            return fail(error, ERROR_INVALID,
                        "%s is one resource too many: limits may name cpu, memory, gpu and %d more",
                        name, RESOURCES_MAX - RESOURCE_GPU - 1);
        layout->resources[slot] = settings_resource(layout->settings, name);
    }
    return true;
}

struct room layout_limit(const struct layout *layout, const struct amounts *amounts)
{
    struct room limit = room_unlimited();
    for (size_t i = 0; i < amounts->count; i++)
        limit.of[slot_for(layout, amounts->items[i].name)] = amounts->items[i].value;
    return limit;
}

struct queue *layout_queue(const struct layout *layout, const char *name)
{
    return layout->by_name ? g_hash_table_lookup(layout->by_name, text_or_empty(name)) : NULL;
}

struct queue *layout_nearest_queue(const struct layout *layout, const char *name)
{
    char path[QUEUE_NAME_SIZE];
    text_copy(path, sizeof path, name);
    struct queue *queue;
    while (!(queue = layout_queue(layout, path))) {
        char *dot = strrchr(path, '.');
        *(dot ? dot : path) = '\0';
    }
    return queue;
}

static struct queue *find_parent(const struct layout *layout, const char *name, struct error *error)
{
    char parent_name[QUEUE_NAME_SIZE];
    const char *dot = strrchr(name, '.');
    text_format(parent_name, sizeof parent_name, "%.*s", dot ? (int)(dot - name) : 0, name);
    struct queue *parent = layout_queue(layout, parent_name);
    if (!parent || layout_queue(layout, name))
        error_set(error, ERROR_INVALID, "queue %s %s", name,
                  parent ? "is named twice" : "has no parent");
    else if (parent->depth == QUEUE_DEPTH_MAX || strlen(name) >= QUEUE_NAME_SIZE)
        error_set(error, ERROR_INVALID, "queue %s is too deep: at most %d levels and %d bytes",
                  name, QUEUE_DEPTH_MAX, QUEUE_NAME_SIZE - 1);
    else
        return parent;
    return NULL;
}

static void link_queue(struct queue *queue, struct queue *parent)
{
    if (parent->last_child)
        parent->last_child->next_sibling = queue;
    else
        parent->first_child = queue;
    parent->last_child = queue;
    queue->parent = parent;
    queue->depth = parent->depth + 1;
    queue->limits_users |= parent->limits_users;
    room_lower_to(&queue->capacity, &parent->capacity);
}

static struct reclaim_rules inherit(struct reclaim_rules rules, const struct reclaim_settings *own)
{
    if (own->has_reasons)
        rules.reasons = own->rules.reasons;
    if (own->has_force)
        rules.force = own->rules.force;
    if (own->has_min_runtime)
        rules.min_runtime_ms = own->rules.min_runtime_ms;
    return rules;
}

#define DEFAULT_HEAD_SHARE 0.5

static const struct reclaim_rules default_reclaim = {
    .reasons = RECLAIM_GUARANTEE | RECLAIM_PRIORITY | RECLAIM_SHARE,
    .force = RECLAIM_GUARANTEE,
};

/* Adds a queue to the end of the tree that is being built. `parent` is NULL for a root. */
static struct queue *add_queue(struct layout *layout, const struct queue_settings *settings,
                               const struct pool_settings *pool, struct queue *parent,
                               struct error *error)
{
    static const struct amounts none;
    struct queue *queue = &layout->queues[layout->total_count++];
    queue->name = settings->name;
    queue->settings = settings;
    queue->pool = pool;
    const struct amounts *capacity = pool ? &pool->capacity : &layout->settings->capacity;
    const struct amounts *max = parent ? queue_own_max(queue) : capacity;
    const struct amounts *user_max = pool ? &none : &settings->user_max;
    if (!name_resources(layout, max, error) ||
        !name_resources(layout, queue_own_guarantee(queue), error) ||
        !name_resources(layout, user_max, error))
        return NULL;
    queue->index = parent ? (int)(queue - queue_root(parent)) : 0;
    queue->weight = settings->weight > 0 ? settings->weight : 1;
    queue->guaranteed = layout_size(layout, queue_own_guarantee(queue));
    queue->capacity = queue->account.limit = layout_limit(layout, max);
    queue->account.queue = queue;
    queue->account.claims.summarize = claims_summarize;
    queue->holdings.summarize = holdings_summarize;
    queue->limits_users = user_max->count > 0;
    queue->user_limit = layout_limit(layout, user_max);
    if (parent) {
        link_queue(queue, parent);
        queue->reclaim = inherit(parent->reclaim, &settings->reclaim);
    } else {
        queue->reclaim = inherit(default_reclaim, &layout->settings->reclaim);
    }
    queue->head_share = parent ? settings->head_share : layout->settings->head_share;
    if (queue->head_share <= 0)
        queue->head_share = parent ? parent->head_share : DEFAULT_HEAD_SHARE;
    if (queue->reclaim.force & RECLAIM_SHARE)
        layout->forces_share = true;
    return queue;
}

static bool add_overall_tree(struct layout *layout, struct error *error)
{
    static const struct queue_settings root = {.name = ""}, only = {.name = "default"};
    const struct queue_settings *all =
        layout->settings->queue_count ? layout->settings->queues : &only;
    for (size_t i = 0; i < layout->queue_count; i++) {
        const struct queue_settings *settings = i ? &all[i - 1] : &root;
        struct queue *parent = i ? find_parent(layout, settings->name, error) : NULL;
        struct queue *queue =
            parent || !i ? add_queue(layout, settings, NULL, parent, error) : NULL;
        if (!queue)
            return false;
        g_hash_table_insert(layout->by_name, g_strdup(queue->name), queue);
    }
    return true;
}

static bool add_pool_tree(struct layout *layout, const struct pool_settings *pool,
                          struct error *error)
{
    struct queue *tree = &layout->queues[layout->total_count];
    struct queue *previous_tree = tree - layout->queue_count;
    for (size_t i = 0; i < layout->queue_count; i++) {
        struct queue *overall = &layout->queues[i];
        struct queue *parent = overall->parent ? &tree[overall->parent->index] : NULL;
        if (!add_queue(layout, overall->settings, pool, parent, error))
            return false;
        tree[i].overall = overall;
        previous_tree[i].next_pool = &tree[i];
    }
    return true;
}

bool layout_build(struct layout *layout, const struct settings *settings, struct error *error)
{
    *layout = (struct layout){.settings = settings,
                              .resources = {"cpu", "memory", "gpu"},
                              .queue_count = MAX(settings->queue_count, 1) + 1};
    layout->queues = g_new0(struct queue, layout->queue_count * (settings->pool_count + 1));
    layout->by_name = text_table_create(g_free, NULL);
    bool ok = add_overall_tree(layout, error);
    for (size_t i = 0; ok && i < settings->pool_count; i++)
        ok = add_pool_tree(layout, &settings->pools[i], error);
    for (size_t i = layout->total_count; ok && i-- > 0;) {
        ok = guarantee_work_out(layout, &layout->queues[i], error);
        heads_note_guarantee(&layout->queues[i]);
    }
    if (!ok)
        layout_clear(layout);
    return ok;
}

static bool queues_match(const struct queue *a, const struct queue *b)
{
    return text_equal(a->name, b->name) && !a->pool == !b->pool &&
           (!a->pool || text_equal(a->pool->name, b->pool->name)) && a->weight == b->weight &&
           a->head_share == b->head_share && room_equal(&a->guaranteed, &b->guaranteed) &&
           room_equal(&a->covered, &b->covered) && a->declares == b->declares &&
           a->reclaim.reasons == b->reclaim.reasons && a->reclaim.force == b->reclaim.force &&
           a->reclaim.min_runtime_ms == b->reclaim.min_runtime_ms &&
           room_equal(&a->account.limit, &b->account.limit) &&
           room_equal(&a->user_limit, &b->user_limit) &&
           a->settings->user_apps == b->settings->user_apps &&
           a->settings->outside_quota == b->settings->outside_quota;
}

static bool allocators_match(const struct settings *a, const struct settings *b)
{
    for (size_t i = 0; i < a->allocator_count; i++) {
        const struct allocator_settings *old = &a->allocators[i];
        const struct allocator_settings *new = settings_allocator(b, old->name);
        if (!new || memcmp(&old->can, &new->can, sizeof old->can) != 0)
            return false;
    }
    return a->allocator_count == b->allocator_count;
}

/* Settings that were changed in place leave nothing to compare with. */
static bool layouts_match(const struct layout *a, const struct layout *b)
{
    bool match = a->total_count == b->total_count && a->settings != b->settings &&
                 pairs_equal(&a->settings->resource_aliases, &b->settings->resource_aliases) &&
                 allocators_match(a->settings, b->settings);
    for (int r = 0; match && r < RESOURCES_MAX; r++)
        match = text_equal(a->resources[r], b->resources[r]);
    for (size_t i = 0; match && i < a->total_count; i++)
        match = queues_match(&a->queues[i], &b->queues[i]);
    return match;
}

bool layout_adopt(struct layout *layout, const struct layout *next)
{
    if (!layouts_match(layout, next))
        return false;
    layout->settings = next->settings;
    memcpy(layout->resources, next->resources, sizeof layout->resources);
    for (size_t i = 0; i < layout->total_count; i++) {
        layout->queues[i].pool = next->queues[i].pool;
        layout->queues[i].name = next->queues[i].name;
        layout->queues[i].settings = next->queues[i].settings;
    }
    return true;
}

void layout_clear(struct layout *layout)
{
    for (size_t i = 0; i < layout->total_count; i++)
        queue_clear(&layout->queues[i]);
    g_free(layout->queues);
    g_clear_pointer(&layout->by_name, g_hash_table_destroy);
    *layout = (struct layout){0};
}
