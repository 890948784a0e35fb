/* Hot reload: on request and when a file changes, a new setup is loaded off the loop, and then
 * replaces the old one whole or not at all. The keyring is renewed even when that fails. */
#include "host/internal.h"

#include "base/text.h"

enum { LOOK_EVERY_MS = 400 };

static const char *fixed_key_changed(const struct config *from, const struct config *to)
{
    if (!text_equal(from->listen.host, to->listen.host) || from->listen.port != to->listen.port)
        return "listen";
    if (!text_equal(from->state_dir, to->state_dir))
        return "state_dir";
    if (!from->cert_file != !to->cert_file)
        return "whether there is tls";
    static const char *const keys[] = {"store", "kubernetes"};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        const json_t *before = config_value(from, keys[i], NULL);
        const json_t *after = config_value(to, keys[i], NULL);
        if ((before || after) && !json_equal(before, after))
            return keys[i];
    }
    return NULL;
}

/* The engine has the last word, since nothing can be taken back after it agrees. */
static bool accept_config(struct host *host, const struct config *next, struct error *error)
{
    return hosting_can_change(host->setup.config, next, error) &&
           (!host->engine || engine_configure(host->engine, &next->settings, error));
}

/* Takes over a keyring of the config in force. */
static void swap_keyring(struct host *host, struct keyring *next)
{
    keyring_clear(&host->keyring);
    host->keyring = *next;
    *next = (struct keyring){0};
    list_each (observer, &host->cycle.observers, struct observer, link)
        if (observer->keyring_changed)
            observer->keyring_changed(observer);
}

static void swap_setup(struct host *host, struct setup *next, struct keyring *keyring)
{
    struct setup old = host->setup;
    host->setup = *next;
    *next = (struct setup){0};
    const struct config *config = host->setup.config;
    chain_inherit(host->setup.chain, old.chain);
    if (host->cycle.stage == STAGE_IDLE) {
        struct advisor advisor = chain_bind(host->setup.chain, host->engine);
        engine_set_advisor(host->engine, &advisor);
    }
    hosting_change(&host->hosting, old.config, config);
    log_configure(config->log_level, config->log_format);
    swap_keyring(host, keyring);
    list_each (observer, &host->cycle.observers, struct observer, link)
        if (observer->reloaded)
            observer->reloaded(observer, old.config);
    setup_clear(&old);
}

static void answer_jobs(struct host *host, const struct error *failure)
{
    for (struct link *link; (link = list_shift(&host->reload.served));) {
        struct job *job = container_of(link, struct job, waiting);
        struct error error;
        if (failure)
            error_set(&error, ERROR_UNSUPPORTED, "%s", failure->message);
        if (failure || !host_submit(host, job, &error))
            job->finish(job, &error);
    }
}

static void clear_next(struct reload *reload)
{
    setup_clear(&reload->next);
    keyring_clear(&reload->next_keyring);
}

static bool load_next(struct host *host, struct error *error)
{
    struct reload *reload = &host->reload;
    if (!setup_load(&reload->next, &host->options, &reload->watched, error))
        return false;
    const char *key = fixed_key_changed(host->setup.config, reload->next.config);
    if (key)
        return fail(error, ERROR_CONFLICT, "changing %s needs a restart", key);
    return keyring_load(&reload->next_keyring, reload->next.config, error);
}

/* A changed file is read once it has stood still for one look, so that an editor can finish. */
static bool has_changed(const struct watched *watched, uint64_t *last_stamp)
{
    uint64_t stamp = files_stamp(&watched->files);
    bool stood_still = stamp == *last_stamp;
    *last_stamp = stamp;
    return stamp != watched->stamp && stood_still;
}

static void look_in_worker(uv_work_t *work)
{
    struct host *host = work->data;
    struct reload *reload = &host->reload;
    const struct watched *keyring_files = &host->keyring.watched;
    reload->loads |= has_changed(&reload->watched, &reload->last_stamp);
    reload->loads |= has_changed(keyring_files, &reload->last_keyring_stamp);
    reload->renews = reload->loads && reload->last_keyring_stamp != keyring_files->stamp &&
                     keyring_renew(&reload->renewed, host->setup.config, &host->keyring);
    if (!reload->loads)
        return;
    clear_next(reload);
    if (!load_next(host, &reload->next_error))
        clear_next(reload);
}

static void look(struct host *host);

static void looked(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct host *host = work->data;
    struct reload *reload = &host->reload;
    if (reload->step == RELOAD_CLOSED)
        return;
    reload->step = RELOAD_IDLE;
    if (reload->renews)
        swap_keyring(host, &reload->renewed);
    reload->loaded |= reload->loads;
    if (reload->loaded)
        cycle_wake(host);
    else if (reload->wanted)
        look(host);
}

static void look(struct host *host)
{
    struct reload *reload = &host->reload;
    if (reload->step != RELOAD_IDLE || !host->setup.config)
        return;
    while (reload->waiting.first)
        list_append(&reload->served, reload->waiting.first);
    reload->step = RELOAD_WORKING;
    reload->loads = reload->wanted;
    reload->wanted = false;
    uv_queue_work(host->loop, &reload->work, look_in_worker, looked);
}

void reload_install(struct host *host)
{
    struct reload *reload = &host->reload;
    if (!reload->loaded || reload->step != RELOAD_IDLE)
        return;
    bool ok = reload->next.config && accept_config(host, reload->next.config, &reload->next_error);
    host->stats.last_reload_ms = host_now_ms();
    if (ok) {
        swap_setup(host, &reload->next, &reload->next_keyring);
        host->stats.loaded_ms = host->stats.last_reload_ms;
        host->stats.reload_error = (struct error){0};
        host->stats.reloads++;
        log_info("reloaded the config and %zu policies", chain_count(host->setup.chain));
    } else {
        clear_next(reload);
        host->stats.reload_error = reload->next_error;
        host->stats.failed_reloads++;
        log_error("the reload failed, and the old config and policies stay: %s",
                  host->stats.reload_error.message);
    }
    answer_jobs(host, ok ? NULL : &host->stats.reload_error);
    reload->loaded = false;
    if (reload->wanted)
        look(host);
}

void host_reload(struct host *host, struct job *job)
{
    if (job)
        list_append(&host->reload.waiting, &job->waiting);
    host->reload.wanted = true;
    look(host);
}

static void on_timer(uv_timer_t *timer)
{
    look(timer->data);
}

void reload_start(struct host *host)
{
    struct reload *reload = &host->reload;
    reload->timer.data = reload->work.data = host;
    uv_timer_init(host->loop, &reload->timer);
    uv_timer_start(&reload->timer, on_timer, LOOK_EVERY_MS, LOOK_EVERY_MS);
}

void reload_close(struct host *host)
{
    host->reload.step = RELOAD_CLOSED;
    uv_close((uv_handle_t *)&host->reload.timer, NULL);
}

void reload_clear(struct reload *reload)
{
    clear_next(reload);
    keyring_clear(&reload->renewed);
    names_clear(&reload->watched.files);
}
