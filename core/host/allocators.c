/* The host's side of the allocators: it makes them, passes actions on to them, and keeps what they
 * observe for the next pass. */
#include "host/internal.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { NEWS_MAX = 1 << 20 };

/* An observation that owns its strings. */
struct news {
    struct allocator *allocator;
    enum observation_kind kind;
    char *app, *executor, *profile, *message, *host, *log, *taken_by;
    struct pairs addresses;
    int64_t memory;
    struct link link;
    struct node by_subject;
};

static void news_destroy(struct news *news)
{
    if (!news)
        return;
    list_remove(&news->link);
    tree_remove(&news->by_subject);
    g_free(news->app);
    g_free(news->executor);
    g_free(news->profile);
    g_free(news->message);
    g_free(news->host);
    g_free(news->log);
    g_free(news->taken_by);
    pairs_clear(&news->addresses);
    g_free(news);
}

static struct news *news_create(struct allocator *allocator, const struct observation *seen)
{
    struct news *news = calloc(1, sizeof *news);
    if (!news || !text_set(&news->app, seen->app) || !text_set(&news->executor, seen->executor) ||
        !text_set(&news->profile, seen->profile) || !text_set(&news->message, seen->message) ||
        !text_set(&news->host, seen->host) || !text_set(&news->log, seen->log) ||
        !text_set(&news->taken_by, seen->taken_by) ||
        (seen->addresses && !pairs_copy(&news->addresses, seen->addresses))) {
        news_destroy(news);
        return NULL;
    }
    text_repair_utf8(news->message);
    text_repair_utf8(news->log);
    news->allocator = allocator;
    news->kind = seen->kind;
    news->memory = seen->memory;
    return news;
}

static int compare_subject(const void *key, const struct node *node)
{
    const struct news *a = key, *b = container_of(node, struct news, by_subject);
    int order = strcmp(text_or_empty(a->app), text_or_empty(b->app));
    order = order ? order : strcmp(text_or_empty(a->executor), text_or_empty(b->executor));
    order = order ? order : strcmp(text_or_empty(a->profile), text_or_empty(b->profile));
    order = order ? order : strcmp(a->allocator->name, b->allocator->name);
    return order ? order : COMPARE(a->kind, b->kind);
}

/* ---- What the allocators call ---- */

/* What comes while there is no engine, or cannot be kept, is made up for by the next listing. */
void allocator_observe(struct allocator *allocator, const struct observation *observation)
{
    struct hosting *hosting = &allocator->host->hosting;
    if (!host_engine(allocator->host))
        return;
    struct news *news = hosting->news.count < NEWS_MAX ? news_create(allocator, observation) : NULL;
    if (!news) {
        store_outdated(allocator->host, "there was no room for what an allocator observed");
        return;
    }
    news_destroy(
        owner_of(tree_find(&hosting->latest, news, compare_subject), struct news, by_subject));
    tree_insert(&hosting->latest, &news->by_subject, news, compare_subject);
    list_append(&hosting->news, &news->link);
    cycle_wake(allocator->host);
}

void allocator_listed(struct allocator *allocator)
{
    allocator->has_listed = true;
    cycle_wake(allocator->host);
}

bool allocator_complete_pod(struct allocator *allocator, const struct executor *executor,
                            json_t *pod)
{
    struct host *host = allocator->host;
    if (host->store->type->own_pod && !host->store->type->own_pod(host->store, executor->app, pod))
        return false;
    return host->options.plugins->quota->place_pod(host->quota, executor, pod);
}

bool executor_is_unwanted(const struct executor *executor)
{
    return !executor || executor->removing ||
           (executor->state >= EXECUTOR_DRAINING && !executor->started_ms);
}

/* ---- Making and changing them ---- */

bool hosting_start(struct host *host, struct error *error)
{
    const struct config *config = host->setup.config;
    struct hosting *hosting = &host->hosting;
    hosting->all = g_new0(struct allocator *, config->allocator_count);
    for (size_t i = 0; i < config->allocator_count; i++) {
        const struct allocator_config *wanted = &config->allocators[i];
        struct allocator *allocator =
            wanted->type->create(host, wanted->name, wanted->options, error);
        if (!allocator)
            return fail_within(error, "allocator %s", wanted->name);
        *allocator = (struct allocator){.type = wanted->type, .host = host};
        g_strlcpy(allocator->name, wanted->name, sizeof allocator->name);
        hosting->all[hosting->count++] = allocator;
    }
    return true;
}

void hosting_close(struct hosting *hosting)
{
    while (hosting->count) {
        struct allocator *allocator = hosting->all[--hosting->count];
        allocator->type->close(allocator);
    }
    g_free(hosting->all);
}

struct allocator *hosting_find(const struct hosting *hosting, const char *name)
{
    for (size_t i = 0; i < hosting->count; i++)
        if (text_equal(hosting->all[i]->name, name))
            return hosting->all[i];
    return NULL;
}

bool hosting_can_change(const struct config *from, const struct config *to, struct error *error)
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

void hosting_change(struct hosting *hosting, const struct config *from, const struct config *to)
{
    for (size_t i = 0; i < hosting->count; i++) {
        struct allocator *allocator = hosting->all[i];
        json_t *options = config_allocator(to, allocator->name)->options;
        if (!json_equal(config_allocator(from, allocator->name)->options, options))
            allocator->type->configure(allocator, options);
    }
}

/* ---- From the allocators to the engine ---- */

void hosting_list(struct hosting *hosting)
{
    for (size_t i = 0; i < hosting->count; i++) {
        struct allocator *allocator = hosting->all[i];
        hosting->all[i]->has_listed = !allocator->type->list;
        if (allocator->type->list)
            allocator->type->list(allocator);
    }
}

const char *hosting_unlisted(const struct hosting *hosting)
{
    for (size_t i = 0; i < hosting->count; i++)
        if (!hosting->all[i]->has_listed)
            return hosting->all[i]->name;
    return NULL;
}

bool hosting_has_news(const struct hosting *hosting)
{
    return hosting->news.count > 0;
}

void hosting_report(struct hosting *hosting, struct engine *engine, bool complete)
{
    list_each (news, &hosting->news, struct news, link) {
        const struct observation observation = {
            .kind = news->kind,
            .app = news->app,
            .executor = text_or_empty(news->executor),
            .profile = news->profile,
            .message = news->message,
            .host = news->host,
            .log = news->log,
            .taken_by = news->taken_by,
            .addresses = news->addresses.count ? &news->addresses : NULL,
            .memory = news->memory,
        };
        tree_remove(&news->by_subject);
        if (engine_observe(engine, news->allocator->name, &observation))
            news_destroy(news);
        else
            list_append(&hosting->strays, &news->link);
    }
    for (size_t i = 0; complete && i < hosting->count; i++)
        engine_listed(engine, hosting->all[i]->name);
}

void hosting_forget(struct hosting *hosting)
{
    list_each (news, &hosting->news, struct news, link)
        news_destroy(news);
    list_each (news, &hosting->strays, struct news, link)
        news_destroy(news);
}

/* ---- From the engine to the allocators ---- */

void hosting_act(void *context, const struct action *action)
{
    struct allocator *allocator = hosting_find(context, action->executor->app->allocator);
    if (allocator && allocator->type->act)
        allocator->type->act(allocator, action);
}

void hosting_app_changed(struct hosting *hosting, const struct app *app)
{
    struct allocator *allocator = hosting_find(hosting, app->allocator);
    if (allocator && allocator->type->app_changed)
        allocator->type->app_changed(allocator, app);
}

void hosting_remove_strays(struct hosting *hosting)
{
    list_each (news, &hosting->strays, struct news, link) {
        if (news->allocator->type->remove_stray)
            news->allocator->type->remove_stray(news->allocator, text_or_empty(news->app),
                                                text_or_empty(news->executor));
        news_destroy(news);
    }
}
