/* The host's side of the allocators: it makes them, passes actions on to them, and keeps what they
 * observe for the next pass. */
#include "host/internal.h"

enum { OBSERVATIONS_MAX = 1 << 20 };

/* An observation that waits for a pass, and so owns its strings. */
struct queued_observation {
    struct observation seen;
    struct pairs addresses;
    struct allocator *allocator;
    struct link link;
    struct node by_subject;
};

static char *copy_text(const char *text)
{
    return text && *text ? g_strdup(text) : NULL;
}

static struct queued_observation *queued_new(struct allocator *allocator,
                                             const struct observation *seen)
{
    struct queued_observation *queued = g_new0(struct queued_observation, 1);
    char *message = copy_text(seen->message), *log = copy_text(seen->log);
    text_repair_utf8(message); /* these two quote other programs */
    text_repair_utf8(log);
    if (seen->addresses)
        pairs_copy(&queued->addresses, seen->addresses);
    queued->allocator = allocator;
    queued->seen = (struct observation){
        .kind = seen->kind,
        .app = copy_text(seen->app),
        .executor = g_strdup(text_or_empty(seen->executor)),
        .profile = copy_text(seen->profile),
        .message = message,
        .host = copy_text(seen->host),
        .log = log,
        .taken_by = copy_text(seen->taken_by),
        .addresses = queued->addresses.count ? &queued->addresses : NULL,
        .memory = seen->memory,
    };
    return queued;
}

static void queued_free(struct queued_observation *queued)
{
    const struct observation *seen = &queued->seen;
    const char *texts[] = {seen->app,  seen->executor, seen->profile, seen->message,
                           seen->host, seen->log,      seen->taken_by};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free((char *)texts[i]);
    pairs_clear(&queued->addresses);
    list_remove(&queued->link);
    tree_remove(&queued->by_subject);
    g_free(queued);
}

static int compare_subject(const void *key, const struct node *node)
{
    const struct queued_observation *a = key;
    const struct queued_observation *b = container_of(node, struct queued_observation, by_subject);
    int order = g_strcmp0(a->seen.app, b->seen.app);
    order = order ? order : g_strcmp0(a->seen.executor, b->seen.executor);
    order = order ? order : g_strcmp0(a->seen.profile, b->seen.profile);
    order = order ? order : strcmp(a->allocator->name, b->allocator->name);
    return order ? order : COMPARE(a->seen.kind, b->seen.kind);
}

/* ---- What the allocators call ---- */

/* An observation is dropped when there is no engine or no room. Either way the state is loaded
 * again, and the listing that follows makes up for it. */
void allocator_observe(struct allocator *allocator, const struct observation *observation)
{
    struct allocator_set *set = &allocator->host->allocators;
    if (!host_engine(allocator->host))
        return;
    if (set->observed.count >= OBSERVATIONS_MAX) {
        store_outdated(allocator->host, "there was no room for what an allocator observed");
        return;
    }
    struct queued_observation *queued = queued_new(allocator, observation);
    struct node *older = tree_find(&set->by_subject, queued, compare_subject);
    if (older)
        queued_free(container_of(older, struct queued_observation, by_subject));
    tree_insert(&set->by_subject, &queued->by_subject, queued, compare_subject);
    list_append(&set->observed, &queued->link);
    passes_wake(allocator->host);
}

void allocator_listed(struct allocator *allocator)
{
    allocator->has_listed = true;
    passes_wake(allocator->host);
}

bool allocator_complete_pod(struct allocator *allocator, const struct executor *executor,
                            json_t *pod)
{
    struct host *host = allocator->host;
    if (host->store->type->own_pod)
        host->store->type->own_pod(host->store, executor->app, pod);
    return host->options.plugins->quota->place_pod(host->quota, executor, pod);
}

bool executor_is_unwanted(const struct executor *executor)
{
    return !executor || executor->removing ||
           (executor->state >= EXECUTOR_DRAINING && !executor->started_ms);
}

/* ---- Making and changing them ---- */

bool allocators_start(struct host *host, struct error *error)
{
    const struct config *config = host->config;
    for (size_t i = 0; i < config->allocator_count; i++) {
        const struct allocator_config *wanted = &config->allocators[i];
        struct allocator *allocator =
            wanted->type->create(host, wanted->name, wanted->options, error);
        if (!allocator)
            return fail_within(error, "allocator %s", wanted->name);
        *allocator = (struct allocator){.type = wanted->type, .host = host};
        g_strlcpy(allocator->name, wanted->name, sizeof allocator->name);
        list_append(&host->allocators.all, &allocator->link);
    }
    return true;
}

void allocators_close(struct allocator_set *set)
{
    list_each (allocator, &set->all, struct allocator, link) {
        list_remove(&allocator->link);
        allocator->type->close(allocator);
    }
}

struct allocator *allocators_find(const struct allocator_set *set, const char *name)
{
    list_each (allocator, &set->all, struct allocator, link)
        if (text_equal(allocator->name, name))
            return allocator;
    return NULL;
}

bool allocators_check_reload(const struct config *from, const struct config *to,
                             struct error *error)
{
    for (size_t i = 0; i < from->allocator_count; i++)
        if (!config_allocator(to, from->allocators[i].name))
            return fail(error, ERROR_CONFLICT, "removing allocator %s needs a restart",
                        from->allocators[i].name);
    for (size_t i = 0; i < to->allocator_count; i++) {
        const struct allocator_config *after = &to->allocators[i];
        const struct allocator_config *before = config_allocator(from, after->name);
        if (!before)
            return fail(error, ERROR_CONFLICT, "adding allocator %s needs a restart", after->name);
        bool can_follow = after->type->configure || json_equal(before->options, after->options);
        if (before->type != after->type || !can_follow)
            return fail(error, ERROR_CONFLICT, "changing allocators.%s needs a restart",
                        after->name);
    }
    return true;
}

void allocators_reload(struct allocator_set *set, const struct config *from,
                       const struct config *to)
{
    list_each (allocator, &set->all, struct allocator, link) {
        json_t *options = config_allocator(to, allocator->name)->options;
        if (!json_equal(config_allocator(from, allocator->name)->options, options))
            allocator->type->configure(allocator, options);
    }
}

/* ---- From the allocators to the engine ---- */

void allocators_list(struct allocator_set *set)
{
    list_each (allocator, &set->all, struct allocator, link) {
        allocator->has_listed = !allocator->type->list;
        if (allocator->type->list)
            allocator->type->list(allocator);
    }
}

const char *allocators_unlisted(const struct allocator_set *set)
{
    list_each (allocator, &set->all, struct allocator, link)
        if (!allocator->has_listed)
            return allocator->name;
    return NULL;
}

void allocators_report(struct allocator_set *set, struct engine *engine, bool complete)
{
    list_each (queued, &set->observed, struct queued_observation, link) {
        tree_remove(&queued->by_subject);
        if (engine_observe(engine, queued->allocator->name, &queued->seen))
            queued_free(queued);
        else
            list_append(&set->strays, &queued->link);
    }
    if (complete)
        list_each (allocator, &set->all, struct allocator, link)
            engine_listed(engine, allocator->name);
}

void allocators_drop_observations(struct allocator_set *set)
{
    list_each (queued, &set->observed, struct queued_observation, link)
        queued_free(queued);
    list_each (stray, &set->strays, struct queued_observation, link)
        queued_free(stray);
}

/* ---- From the engine to the allocators ---- */

void allocators_act(void *set, const struct action *action)
{
    struct allocator *allocator = allocators_find(set, action->executor->app->allocator);
    if (allocator && allocator->type->act)
        allocator->type->act(allocator, action);
}

void allocators_app_changed(struct allocator_set *set, const struct app *app)
{
    struct allocator *allocator = allocators_find(set, app->allocator);
    if (allocator && allocator->type->app_changed)
        allocator->type->app_changed(allocator, app);
}

void allocators_remove_strays(struct allocator_set *set)
{
    list_each (stray, &set->strays, struct queued_observation, link) {
        struct allocator *allocator = stray->allocator;
        if (allocator->type->remove_stray)
            allocator->type->remove_stray(allocator, text_or_empty(stray->seen.app),
                                          stray->seen.executor);
        queued_free(stray);
    }
}
