#include "server/hosting.h"

#include <stdlib.h>
#include <string.h>

#include "server/server.h"
#include "util/text.h"

enum { NEWS_MAX = 1 << 20 };

struct hosted {
    struct allocator_host host;
    struct allocator *allocator;
    struct hosting *hosting;
    bool listed;
};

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
    free(news->app);
    free(news->executor);
    free(news->profile);
    free(news->message);
    free(news->host);
    free(news->log);
    free(news->taken_by);
    pairs_clear(&news->addresses);
    free(news);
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
    order = order ? order : strcmp(a->allocator->type->name, b->allocator->type->name);
    return order ? order : COMPARE(a->kind, b->kind);
}

/* ---- What the allocators call ---- */

static const struct engine *lend_engine(const struct allocator *allocator)
{
    const struct hosted *hosted = allocator->host->context;
    const struct server *server = hosted->hosting->server;
    return server->cycle.stage == STAGE_LOADING ? NULL : server->engine;
}

/* What comes while there is no engine, or cannot be kept, is made up for by the next listing. */
static void take_observation(struct allocator *allocator, const struct observation *observation)
{
    struct hosting *hosting = ((struct hosted *)allocator->host->context)->hosting;
    if (!lend_engine(allocator))
        return;
    struct news *news = hosting->news.count < NEWS_MAX ? news_create(allocator, observation) : NULL;
    if (!news) {
        cycle_outdated(hosting->server, "there was no room for what an allocator observed");
        return;
    }
    news_destroy(
        owner_of(tree_find(&hosting->latest, news, compare_subject), struct news, by_subject));
    tree_insert(&hosting->latest, &news->by_subject, news, compare_subject);
    list_append(&hosting->news, &news->link);
    cycle_wake(hosting->server);
}

static void take_listed(struct allocator *allocator)
{
    struct hosted *hosted = allocator->host->context;
    hosted->listed = true;
    cycle_wake(hosted->hosting->server);
}

static bool complete_pod(struct allocator *allocator, const struct executor *executor, json_t *pod)
{
    struct server *server = ((struct hosted *)allocator->host->context)->hosting->server;
    struct store *store = server->store;
    return (!store->type->own_pod || store->type->own_pod(store, executor->app, pod)) &&
           admitter_place_pod(&server->admitter, executor, pod);
}

/* ---- Making and changing them ---- */

static json_t *options_of(const struct config *config, const char *name)
{
    return config_value(config, "allocators", name, NULL);
}

static bool host_one(struct server *server, const struct allocator_type *type, struct error *error)
{
    struct hosted *hosted = &server->hosting.all[server->hosting.count];
    hosted->hosting = &server->hosting;
    hosted->host = (struct allocator_host){
        .loop = &server->loop,
        .state_dir = server->state_dir.path,
        .instance = server->store->instance,
        .kube = type->needs_kube ? server->kube : NULL,
        .context = hosted,
        .observe = take_observation,
        .listed = take_listed,
        .engine = lend_engine,
        .complete_pod = complete_pod,
    };
    hosted->allocator =
        type->create(&hosted->host, options_of(server->setup.config, type->name), error);
    if (!hosted->allocator)
        return fail_within(error, "allocator %s", type->name);
    *hosted->allocator = (struct allocator){.type = type, .host = &hosted->host};
    server->hosting.count++;
    return true;
}

bool hosting_start(struct server *server, struct error *error)
{
    const struct settings *settings = &server->setup.config->settings;
    server->hosting.server = server;
    server->hosting.all = calloc(settings->allocator_count, sizeof *server->hosting.all);
    if (!server->hosting.all)
        return fail_memory(error);
    for (size_t i = 0; i < settings->allocator_count; i++)
        if (!host_one(server, allocator_type_find(settings->allocators[i].name), error))
            return false;
    return true;
}

void hosting_close(struct hosting *hosting)
{
    while (hosting->count) {
        struct allocator *allocator = hosting->all[--hosting->count].allocator;
        allocator->type->close(allocator);
    }
}

void hosting_clear(struct hosting *hosting)
{
    free(hosting->all);
}

struct allocator *hosting_find(const struct hosting *hosting, const char *name)
{
    for (size_t i = 0; i < hosting->count; i++)
        if (text_equal(hosting->all[i].allocator->type->name, name))
            return hosting->all[i].allocator;
    return NULL;
}

bool hosting_can_change(const struct config *from, const struct config *to, struct error *error)
{
    for (const struct allocator_type *const *type = allocator_types; *type; type++) {
        json_t *before = options_of(from, (*type)->name), *after = options_of(to, (*type)->name);
        if (!before != !after)
            return fail(error, ERROR_CONFLICT, "%s allocator %s needs a restart",
                        after ? "adding" : "removing", (*type)->name);
        if (before && !(*type)->configure && !json_equal(before, after))
            return fail(error, ERROR_CONFLICT, "changing allocators.%s needs a restart",
                        (*type)->name);
    }
    return true;
}

void hosting_change(struct hosting *hosting, const struct config *from, const struct config *to)
{
    for (size_t i = 0; i < hosting->count; i++) {
        struct allocator *allocator = hosting->all[i].allocator;
        json_t *options = options_of(to, allocator->type->name);
        if (!json_equal(options_of(from, allocator->type->name), options))
            allocator->type->configure(allocator, options);
    }
}

/* ---- From the allocators to the engine ---- */

void hosting_list(struct hosting *hosting)
{
    for (size_t i = 0; i < hosting->count; i++) {
        struct allocator *allocator = hosting->all[i].allocator;
        hosting->all[i].listed = !allocator->type->list;
        if (allocator->type->list)
            allocator->type->list(allocator);
    }
}

const char *hosting_unlisted(const struct hosting *hosting)
{
    for (size_t i = 0; i < hosting->count; i++)
        if (!hosting->all[i].listed)
            return hosting->all[i].allocator->type->name;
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
        if (engine_observe(engine, news->allocator->type->name, &observation))
            news_destroy(news);
        else
            list_append(&hosting->strays, &news->link);
    }
    for (size_t i = 0; complete && i < hosting->count; i++)
        engine_listed(engine, hosting->all[i].allocator->type->name);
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
