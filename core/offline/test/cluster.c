/* Plays the drivers and the allocator. It needs no actions from the engine: the state of each
 * executor says what is to happen to it next. */
#include "offline/test/cluster.h"

#include "base/text_table.h"

/* A cluster that is still changing after this many passes at one moment never settles. */
enum { PASSES_MAX = 1000 };

/* ---- Drivers and the allocator ---- */

static void observe(struct engine *engine, const struct executor *executor,
                    enum observation_kind kind)
{
    engine_observe(engine, executor->app->allocator,
                   &(struct observation){.kind = kind,
                                         .app = executor->app->id,
                                         .executor = executor->id,
                                         .memory = executor->details->resize_to});
}

/* Whether Spark's idle timeout would release it. A driver does not know of caps, so it goes by its
 * own request. */
static bool is_surplus(const struct executor *executor)
{
    const struct profile *profile = executor->profile;
    return executor->state == EXECUTOR_RUNNING && !executor->pinned &&
           profile->running > profile_requested(profile) &&
           profile->running > profile_floor(profile);
}

/* Takes each of the app's executors one step further, and sets *moved if any had a step to take. */
static bool play_app(const struct test_cluster *cluster, struct app *app, bool *moved,
                     struct error *error)
{
    struct engine *engine = cluster->host->engine;
    bool is_busy = g_hash_table_contains(cluster->busy, app->id);
    app_each_executor (executor, app) {
        if (executor->state == EXECUTOR_GONE)
            continue;
        bool may_leave = executor->state == EXECUTOR_DRAINING || is_surplus(executor);
        if (executor->removing || (may_leave && !is_busy)) {
            observe(engine, executor, OBSERVED_EXITED);
        } else if (executor->details->resize_to) {
            observe(engine, executor, OBSERVED_RESIZED);
        } else if (executor->state == EXECUTOR_LAUNCHING) {
            observe(engine, executor, OBSERVED_STARTED);
            struct report up = {.id = executor->id, .has_state = true, .state = EXECUTOR_RUNNING};
            if (!engine_report(engine, app, &up, 1, false, error))
                return false;
        } else {
            continue;
        }
        *moved = true;
    }
    return true;
}

/* ---- Passes ---- */

/* The errors of all policies together. Unless `latest` is NULL, it gets the newest message. */
static int64_t count_policy_errors(const struct chain *chain, const char **latest)
{
    int64_t errors = 0, latest_ms = 0;
    for (size_t i = 0; i < chain_count(chain); i++) {
        struct policy_stats policy = chain_stats(chain, i);
        errors += policy.errors;
        if (latest && policy.last_error_ms > latest_ms) {
            *latest = policy.last_error;
            latest_ms = policy.last_error_ms;
        }
    }
    return errors;
}

/* True if anything changed. */
static bool run_pass(struct test_cluster *cluster)
{
    bool changed = offline_host_pass(cluster->host);
    const char *latest = "";
    int64_t errors = count_policy_errors(cluster->host->chain, &latest);
    if (errors > cluster->errors_seen && cluster->policy_error.kind == ERROR_NONE)
        error_set(&cluster->policy_error, ERROR_INVALID, "%s", latest);
    cluster->errors_seen = errors;
    return changed;
}

bool cluster_settle(struct test_cluster *cluster, struct error *error)
{
    struct engine *engine = cluster->host->engine;
    for (int pass = 0; pass < PASSES_MAX; pass++) {
        run_pass(cluster);
        bool moved = false;
        for (struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
            if (!play_app(cluster, app, &moved, error))
                return false;
        if (!moved && engine_next_due(engine) > engine_now(engine))
            return true;
    }
    return fail(error, ERROR_CONFLICT,
                "the cluster does not settle: a policy's answer keeps undoing its own effect");
}

bool cluster_advance(struct test_cluster *cluster, int64_t ms, struct error *error)
{
    struct engine *engine = cluster->host->engine;
    int64_t end_ms = engine_now(engine) + ms;
    while (engine_next_due(engine) < end_ms) {
        engine_set_time(engine, engine_next_due(engine));
        if (run_pass(cluster) && !cluster_settle(cluster, error))
            return false;
    }
    engine_set_time(engine, end_ms);
    return true;
}

/* ---- Starting, reloading and restarting ---- */

/* A config table that names no allocators gets ones that can resize, so that a test of a resize
 * hook needs no Kubernetes settings. */
static struct config *load_config(const struct config_source *source, struct error *error)
{
    struct config *config = config_load(source, error);
    if (config && source->table && !json_object_get(source->table, "allocators"))
        for (size_t i = 0; i < config->settings.allocator_count; i++)
            config->settings.allocators[i].can.resizes = true;
    return config;
}

struct test_cluster *cluster_create(const struct config_source *source, int64_t now_ms,
                                    struct error *error)
{
    static const struct offline_options options = {.mute_policy_errors = true};
    struct config *config = load_config(source, error);
    struct offline_host *host =
        config ? offline_host_create(config, &options, now_ms, error) : NULL;
    if (!host) {
        config_free(config);
        return NULL;
    }
    struct test_cluster *cluster = g_new0(struct test_cluster, 1);
    cluster->config = config;
    cluster->host = host;
    cluster->busy = text_table_create(g_free, NULL);
    return cluster;
}

bool cluster_restart(struct test_cluster *cluster, int64_t downtime_ms, struct error *error)
{
    if (!offline_host_start(cluster->host, engine_now(cluster->host->engine) + downtime_ms, error))
        return false;
    cluster->errors_seen = 0;
    return true;
}

bool cluster_reload(struct test_cluster *cluster, const struct config_source *source,
                    struct error *error)
{
    struct config *config = load_config(source, error);
    if (!config || !offline_host_reload(cluster->host, config, error)) {
        config_free(config);
        return false;
    }
    config_free(cluster->config);
    cluster->config = config;
    /* The new policies inherit the old ones' counts, and those errors are not new. */
    cluster->errors_seen = count_policy_errors(cluster->host->chain, NULL);
    return true;
}

void cluster_destroy(struct test_cluster *cluster)
{
    offline_host_destroy(cluster->host);
    config_free(cluster->config);
    g_hash_table_unref(cluster->busy);
    g_free(cluster);
}
