/* Hosts the engine for a test, and plays the drivers and the allocator. */
#include "offline/test/cluster.h"

#include <stdlib.h>

#include "base/text.h"

enum { PASSES_MAX = 1000 };

/* ---- Drivers and the allocator ---- */

static void observe(const struct cluster *cluster, const struct executor *executor,
                    enum observation_kind kind)
{
    engine_observe(cluster->engine, executor->app->allocator,
                   &(struct observation){.kind = kind,
                                         .app = executor->app->id,
                                         .executor = executor->id,
                                         .memory = executor->resize_to});
}

static bool start_executor(const struct cluster *cluster, const struct executor *executor,
                           struct error *error)
{
    observe(cluster, executor, OBSERVED_STARTED);
    struct report report = {.id = executor->id, .has_state = true, .state = EXECUTOR_RUNNING};
    return engine_report(cluster->engine, executor->app, &report, 1, false, error);
}

/* As Spark's idle timeout would. A driver does not know of caps: those drain, or only stop growth.
 */
static bool is_surplus(const struct executor *executor)
{
    const struct profile *profile = executor->profile;
    return executor->state == EXECUTOR_RUNNING && !executor->pinned &&
           profile->running > profile_requested(profile) &&
           profile->running > profile_floor(profile);
}

static bool play_app(const struct cluster *cluster, struct app *app, bool *moved,
                     struct error *error)
{
    bool is_busy = text_equal(pairs_get(&cluster->busy, app->id), "busy");
    app_each_executor (executor, app) {
        bool may_leave = executor->state == EXECUTOR_DRAINING || is_surplus(executor);
        if (executor->state == EXECUTOR_GONE)
            continue;
        if (executor->removing || (may_leave && !is_busy))
            observe(cluster, executor, OBSERVED_EXITED);
        else if (executor->resize_to)
            observe(cluster, executor, OBSERVED_RESIZED);
        else if (executor->state != EXECUTOR_LAUNCHING)
            continue;
        else if (!start_executor(cluster, executor, error))
            return false;
        *moved = true;
    }
    return true;
}

/* ---- Passes ---- */

static void note_fault(struct cluster *cluster)
{
    int64_t errors = 0;
    struct policy_stats latest = {0};
    for (size_t i = 0; i < chain_count(cluster->chain); i++) {
        struct policy_stats policy = chain_stats(cluster->chain, i);
        errors += policy.errors;
        if (policy.last_error_ms > latest.last_error_ms)
            latest = policy;
    }
    if (errors > cluster->errors_seen && !cluster->fault.kind)
        error_set(&cluster->fault, ERROR_INVALID, "%s", latest.last_error);
    cluster->errors_seen = errors;
}

/* True if anything changed. */
static bool run_pass(struct cluster *cluster)
{
    engine_decide(cluster->engine);
    bool changed = !changes_are_empty(engine_changes(cluster->engine));
    engine_committed(cluster->engine, NULL, NULL);
    note_fault(cluster);
    return changed;
}

bool cluster_settle(struct cluster *cluster, struct error *error)
{
    run_pass(cluster);
    for (int pass = 0; pass < PASSES_MAX; pass++) {
        bool moved = false;
        for (struct app *app = engine_app_after(cluster->engine, ""); app;
             app = engine_next_app(app))
            if (!play_app(cluster, app, &moved, error))
                return false;
        if (!moved && engine_next_due(cluster->engine) > engine_now(cluster->engine))
            return true;
        run_pass(cluster);
    }
    return fail(error, ERROR_CONFLICT,
                "the cluster does not settle: a policy's answer keeps undoing its own effect");
}

bool cluster_advance(struct cluster *cluster, int64_t ms, struct error *error)
{
    int64_t end_ms = engine_now(cluster->engine) + ms;
    while (engine_next_due(cluster->engine) < end_ms) {
        engine_set_time(cluster->engine, engine_next_due(cluster->engine));
        if (run_pass(cluster) && !cluster_settle(cluster, error))
            return false;
    }
    engine_set_time(cluster->engine, end_ms);
    return true;
}

/* ---- Starting, reloading and restarting ---- */

/* Every allocator launches here, since no driver is there to do it. Those that a config names keep
 * their other limits. */
static struct config *load_config(const struct config_source *source, struct error *error)
{
    struct config *config = config_load(source, error);
    bool are_named = !source->table || json_object_get(source->table, "allocators");
    for (size_t i = 0; config && i < config->settings.allocator_count; i++) {
        struct capabilities *can = &config->settings.allocators[i].can;
        can->launches = can->observes = true;
        can->resizes |= !are_named;
    }
    return config;
}

static struct chain *load_chain(const struct config *config, struct error *error)
{
    return config ? chain_load(config->policies, config->policy_count, NULL, error) : NULL;
}

/* Takes the chain. */
static void install_chain(struct cluster *cluster, struct chain *chain)
{
    struct advisor advisor = chain_bind(chain, cluster->engine);
    advisor.should_pause = NULL;
    chain_mute_errors(chain);
    engine_set_advisor(cluster->engine, &advisor);
    chain_destroy(cluster->chain);
    cluster->chain = chain;
    cluster->errors_seen = INT64_MAX; /* what the chain inherits is not new */
    note_fault(cluster);
}

static void start_engine(const struct cluster *cluster)
{
    engine_start(cluster->engine);
    for (struct app *app = engine_app_after(cluster->engine, ""); app; app = engine_next_app(app))
        app_each_executor (executor, app)
            if (executor->state != EXECUTOR_GONE)
                observe(cluster, executor, OBSERVED_STARTED);
    const struct settings *settings = &cluster->config->settings;
    for (size_t i = 0; i < settings->allocator_count; i++)
        engine_listed(cluster->engine, settings->allocators[i].name);
}

static bool start(struct cluster *cluster, int64_t now_ms, struct error *error)
{
    struct chain *chain = load_chain(cluster->config, error);
    struct engine *engine = engine_create(now_ms);
    if (!chain || !(engine || fail_memory(error)) ||
        !engine_configure(engine, &cluster->config->settings, error) ||
        (cluster->engine && !engine_copy_stored(cluster->engine, engine, error))) {
        engine_destroy(engine);
        chain_destroy(chain);
        return false;
    }
    engine_destroy(cluster->engine);
    cluster->engine = engine;
    install_chain(cluster, chain);
    start_engine(cluster);
    return true;
}

struct cluster *cluster_create(const struct config_source *source, int64_t now_ms,
                               struct error *error)
{
    struct cluster *cluster = calloc(1, sizeof *cluster);
    if ((cluster || fail_memory(error)) && (cluster->config = load_config(source, error)) &&
        start(cluster, now_ms, error))
        return cluster;
    cluster_destroy(cluster);
    return NULL;
}

bool cluster_restart(struct cluster *cluster, int64_t downtime_ms, struct error *error)
{
    return start(cluster, engine_now(cluster->engine) + downtime_ms, error);
}

bool cluster_reload(struct cluster *cluster, const struct config_source *source,
                    struct error *error)
{
    struct config *config = load_config(source, error);
    struct chain *chain = load_chain(config, error);
    if (!chain || !engine_configure(cluster->engine, &config->settings, error)) {
        chain_destroy(chain);
        config_free(config);
        return false;
    }
    chain_inherit(chain, cluster->chain);
    install_chain(cluster, chain);
    config_free(cluster->config);
    cluster->config = config;
    return true;
}

void cluster_destroy(struct cluster *cluster)
{
    if (!cluster)
        return;
    list_remove(&cluster->link);
    engine_destroy(cluster->engine);
    chain_destroy(cluster->chain);
    config_free(cluster->config);
    pairs_clear(&cluster->busy);
    g_free(cluster);
}
