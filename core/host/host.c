/* The host's life from start to stop, and the parts of it that plug-ins may see. */
#include "base/text.h"
#include "host/internal.h"
#include "net/kube/kube.h"

/* ---- Starting ---- */

static bool needs_kube(const struct config *config)
{
    for (size_t i = 0; i < config->allocator_count; i++)
        if (config->allocators[i].type->needs_kube)
            return true;
    return config->store->needs_kube || config_value(config, "kubernetes", NULL);
}

static bool open_store(struct host *host, struct error *error)
{
    const struct config *config = host->setup.config;
    if (needs_kube(config)) {
        host->kube = kube_create(host->loop, config_value(config, "kubernetes", NULL), error);
        if (!host->kube)
            return false;
    }
    host->store = config->store->open(host, error);
    if (!host->store)
        return false;
    host->store->type = config->store;
    return true;
}

static bool open_sources(struct host *host, struct error *error)
{
    for (const struct source_type *const *type = host->options.plugins->sources; *type; type++) {
        struct source *source = (*type)->open(host, error);
        if (!source)
            return false;
        source->type = *type;
        list_append(&host->sources, &source->link);
    }
    return true;
}

static bool open_all(struct host *host, struct error *error)
{
    if (!setup_load(&host->setup, &host->options, &host->reload.watched, error))
        return false;
    const struct config *config = host->setup.config;
    log_configure(config->log_level, config->log_format);
    if (!state_dir_open(&host->state_dir, config->state_dir, error) ||
        !keyring_load(&host->keyring, config, error))
        return false;

    /* Observers hear of a pass in this order, and the sources need its events published. */
    host->quota = host->options.plugins->quota->open(host);
    if (!open_store(host, error))
        return false;
    journal_start(&host->journal, host);
    history_start(&host->history, &host->journal);
    log_info("the config is %s", config->file ? config->file : "the default one");
    return open_sources(host, error);
}

struct host *host_start(const struct host_options *options)
{
    struct host *host = g_new0(struct host, 1);
    host->options = *options;
    host->loop = options->loop;
    host->stats.started_ms = host->stats.last_reload_ms = host->stats.loaded_ms = host_now_ms();
    cycle_start(host);
    reload_start(host);
    struct error error;
    if (!open_all(host, &error))
        host_stop(host, &error);
    return host;
}

/* ---- Stopping ---- */

void host_stop(struct host *host, const struct error *failure)
{
    if (host->stopping)
        return;
    host->stopping = true;
    if (failure)
        host->failure = *failure;
    list_each (source, &host->sources, struct source, link)
        source->type->stop(source);
    if (host->store && host->store->type->interrupt)
        host->store->type->interrupt(host->store);
    cycle_wake(host);
}

void source_stopped(struct host *host, struct source *source)
{
    source->has_stopped = true;
    cycle_wake(host);
}

bool host_close_if_stopped(struct host *host)
{
    if (!host->stopping)
        return false;
    list_each (source, &host->sources, struct source, link)
        if (!source->has_stopped)
            return false;

    cycle_close(host);
    leftovers_close(&host->leftovers);
    reload_close(host);
    list_each (source, &host->sources, struct source, link)
        source->type->close(source);
    hosting_close(&host->hosting);
    if (host->quota)
        host->options.plugins->quota->close(host->quota);
    if (host->store)
        host->store->type->close(host->store);
    kube_close(host->kube);
    return true;
}

bool host_destroy(struct host *host, struct error *error)
{
    *error = host->failure;
    history_clear(&host->history);
    journal_clear(&host->journal);
    reload_clear(&host->reload);
    keyring_clear(&host->keyring);
    setup_clear(&host->setup);
    state_dir_close(&host->state_dir);
    g_free(host);
    return error->kind == ERROR_NONE;
}

/* ---- What it lends ---- */

uv_loop_t *host_loop(const struct host *host)
{
    return host->loop;
}

const struct config *host_config(const struct host *host)
{
    return host->setup.config;
}

struct chain *host_policies(const struct host *host)
{
    return host->setup.chain;
}

const char *host_state_dir(const struct host *host)
{
    return host->state_dir.path;
}

const char *host_instance(const struct host *host)
{
    return host->store->instance;
}

struct kube *host_kube(const struct host *host)
{
    return host->kube;
}

struct http_tls *host_tls(const struct host *host)
{
    return host->keyring.tls;
}

int host_port(const struct host *host)
{
    return host->port;
}

void host_set_port(struct host *host, int port)
{
    host->port = port;
}

struct engine *host_engine(const struct host *host)
{
    return host->cycle.stage == STAGE_LOADING ? NULL : host->engine;
}

int64_t host_now_ms(void)
{
    return g_get_real_time() / 1000;
}

bool host_is_stopping(const struct host *host)
{
    return host->stopping;
}

struct host_stats host_stats(const struct host *host)
{
    struct host_stats stats = host->stats;
    stats.pending_jobs = host->cycle.reads.count + host->cycle.writes.count;
    stats.is_as_stored = host->cycle.stage == STAGE_IDLE;
    return stats;
}

struct journal *host_journal(struct host *host)
{
    return &host->journal;
}

const struct history *host_history(const struct host *host)
{
    return &host->history;
}

int64_t host_demand_interval_ms(const struct host *host)
{
    return host->store->demand_interval_ms;
}

bool host_is_standby(const struct host *host)
{
    return host->store->standby;
}

struct leader host_leader(struct host *host)
{
    struct store *store = host->store;
    return store->type->leader ? store->type->leader(store) : (struct leader){0};
}
