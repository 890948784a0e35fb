/* The pass: loading the state, the inbox of jobs, deciding, committing, and what follows. */
#include "host/internal.h"

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"

enum {
    PENDING_DEFAULT = 32768,
    PATIENCE_MS = 10000, /* of a job, while the state is not loaded */
    GATHER_TURNS = 16,
    RETRY_FIRST_MS = 50,
    RETRY_MAX_MS = 5000,
    SLEEP_MIN_MS = 10,   /* so that the ticks of many apps share a pass */
    SLEEP_MAX_MS = 1000, /* so that a jump of the wall clock is noticed */
};

#define each_observer(item, host, hook)                                                            \
    list_each (item, &(host)->cycle.observers, struct observer, link)                              \
        if ((item)->hook)

/* ---- The inbox ---- */

static size_t pending_max(const struct host *host)
{
    const json_t *most = config_value(host->setup.config, "max_pending_requests", NULL);
    return most ? (size_t)json_integer_value(most) : PENDING_DEFAULT;
}

bool host_submit(struct host *host, struct job *job, struct error *error)
{
    struct cycle *cycle = &host->cycle;
    if (cycle->stage == STAGE_CLOSED)
        return fail(error, ERROR_UNAVAILABLE, "the server is stopping");
    if (cycle->reads.count + cycle->writes.count >= pending_max(host)) {
        host->stats.refused_jobs++;
        return fail(error, ERROR_BUSY, "%zu requests are waiting already: try again shortly",
                    pending_max(host));
    }
    job->error.kind = ERROR_NONE;
    job->submitted_ms = (int64_t)uv_now(host->loop);
    list_append(job->apply ? &cycle->writes : &cycle->reads, &job->waiting);
    cycle_wake(host);
    return true;
}

bool host_read_now(struct host *host)
{
    const struct cycle *cycle = &host->cycle;
    if (cycle->stage != STAGE_IDLE || cycle->just_loaded || cycle->outdated || cycle->reads.count)
        return false;
    engine_set_time(host->engine, host_now_ms());
    return true;
}

void host_request_pass(struct host *host)
{
    host->cycle.requested = true;
    cycle_wake(host);
}

void host_observe(struct host *host, struct observer *observer)
{
    list_append(&host->cycle.observers, &observer->link);
}

bool host_is_ready(const struct host *host, struct error *error)
{
    const struct cycle *cycle = &host->cycle;
    if (cycle->stage == STAGE_IDLE || cycle->stage == STAGE_COMMITTING)
        return true;
    if (host->stopping)
        return fail(error, ERROR_UNAVAILABLE, "the server is stopping");
    if (cycle->stage == STAGE_LISTING)
        return fail(error, ERROR_UNAVAILABLE, "allocator %s has not listed its executors yet",
                    hosting_unlisted(&host->hosting));
    if (cycle->failures)
        return fail(error, ERROR_UNAVAILABLE, "the store is failing: %s", cycle->failure.message);
    if (host->leftovers.pods)
        return fail(error, ERROR_UNAVAILABLE, "the cluster has not listed its pods yet");
    return fail(error, ERROR_UNAVAILABLE, "the state is not loaded yet");
}

/* Those that a finish() submits stay for the next pass. */
static void finish_jobs(struct list *jobs, int64_t submitted_by_ms, const struct error *error)
{
    for (size_t left = jobs->count; left > 0 && jobs->first; left--) {
        struct job *job = container_of(jobs->first, struct job, waiting);
        if (job->submitted_ms > submitted_by_ms)
            return;
        list_remove(&job->waiting);
        job->finish(job, error || job->error.kind == ERROR_NONE ? error : &job->error);
    }
}

static void turn_away(struct host *host, int64_t submitted_by_ms)
{
    struct error why;
    if (host_is_ready(host, &why))
        return;
    finish_jobs(&host->cycle.reads, submitted_by_ms, &why);
    finish_jobs(&host->cycle.writes, submitted_by_ms, &why);
}

/* ---- Loading ---- */

static void drop_state(struct host *host)
{
    host->cycle.stage = STAGE_EMPTY;
    host->cycle.outdated = false;
    hosting_forget(&host->hosting);
    each_observer (observer, host, state_dropped)
        observer->state_dropped(observer);
    engine_destroy(host->engine);
    host->engine = NULL;
}

static void back_off(struct host *host, const struct error *error)
{
    struct cycle *cycle = &host->cycle;
    int64_t pause_ms = cycle->failures < 8 ? RETRY_FIRST_MS << cycle->failures : RETRY_MAX_MS;
    pause_ms = pause_ms < RETRY_MAX_MS ? pause_ms : RETRY_MAX_MS;
    cycle->failures++;
    host->stats.store_errors++;
    cycle->failure = *error;
    cycle->retry_ms = (int64_t)uv_now(host->loop) + pause_ms;
    if (!host->stopping)
        log_error("the store failed: %s; loading it again in %s", error->message,
                  duration_format(pause_ms).text);
    drop_state(host);
}

static void load_failed(struct host *host, const struct error *error)
{
    if (host->cycle.has_loaded || error->kind == ERROR_UNAVAILABLE) {
        back_off(host, error);
    } else {
        drop_state(host);
        host_stop(host, error);
    }
    turn_away(host, NEVER);
}

/* No load begins until the search has ended. */
static void check_missing_store(struct host *host)
{
    drop_state(host);
    host->cycle.retry_ms = NEVER;
    leftovers_search(host);
}

void cycle_store_checked(struct host *host, const struct error *error)
{
    host->cycle.retry_ms = 0;
    host->store->may_create = !error;
    if (error)
        load_failed(host, error);
    cycle_wake(host);
}

static void begin_load(struct host *host)
{
    struct error error;
    host->engine = engine_create(host_now_ms());
    if (host->engine ? engine_configure(host->engine, &host->setup.config->settings, &error)
                     : fail_memory(&error)) {
        host->cycle.stage = STAGE_LOADING;
        host->store->is_missing = false;
        *host->store->sign = '\0';
        host->store->type->load(host->store, host->engine);
    } else {
        load_failed(host, &error);
    }
}

static void begin_listing(struct host *host)
{
    struct error error;
    host->store->may_create = false;
    if (host->stopping) {
        drop_state(host);
    } else if (!host->cycle.has_loaded && !hosting_start(host, &error)) {
        drop_state(host);
        host_stop(host, &error);
    } else {
        host->cycle.has_loaded = true;
        host->cycle.stage = STAGE_LISTING;
        hosting_list(&host->hosting);
    }
}

/* Drivers count as heard from only now, since none could be served before. */
static void begin_serving(struct host *host)
{
    struct advisor advisor = chain_bind(host->setup.chain, host->engine);
    engine_set_time(host->engine, host_now_ms());
    engine_set_advisor(host->engine, &advisor);
    engine_start(host->engine);
    each_observer (observer, host, state_loaded)
        observer->state_loaded(observer);
    host->cycle.stage = STAGE_IDLE;
    host->cycle.just_loaded = true;
    log_info("ready");
}

/* ---- A pass ---- */

static void announce(struct host *host, const struct app *app)
{
    if (!app_is_forgotten(app))
        hosting_app_changed(&host->hosting, app);
    each_observer (observer, host, app_stored)
        observer->app_stored(observer, app);
}

static void end_pass(struct host *host)
{
    struct cycle *cycle = &host->cycle;
    struct engine *engine = host->engine;
    cycle->stage = STAGE_IDLE;
    list_each (app, &engine_changes(engine)->apps, struct app, work.changed)
        if (!cycle->just_loaded || app_is_forgotten(app))
            announce(host, app);
    if (cycle->just_loaded)
        for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
            announce(host, app);
    cycle->just_loaded = false;
    engine_committed(engine, hosting_act, &host->hosting);
    hosting_remove_strays(&host->hosting);
    each_observer (observer, host, pass_stored)
        observer->pass_stored(observer);
    finish_jobs(&cycle->applied, NEVER, NULL);
}

/* Even a refusal waits for the commit: it may rest on a write that is not stored yet. */
static void apply_writes(struct host *host)
{
    struct cycle *cycle = &host->cycle;
    while (cycle->writes.first) {
        struct job *job = container_of(cycle->writes.first, struct job, waiting);
        list_append(&cycle->applied, &job->waiting);
        if (job->apply(job, host->engine, &job->error))
            job->error.kind = ERROR_NONE;
    }
}

static void begin_pass(struct host *host)
{
    struct cycle *cycle = &host->cycle;
    uint64_t began_ns = uv_hrtime();
    hosting_report(&host->hosting, host->engine, cycle->just_loaded);
    apply_writes(host);
    host->options.plugins->quota->plan(host->quota, host->engine);
    cycle->requested = false;
    engine_decide(host->engine);
    host->stats.passes++;
    cycle->commit_began_ns = uv_hrtime();
    host->stats.pass_ns += cycle->commit_began_ns - began_ns;
    if (changes_are_empty(engine_changes(host->engine))) {
        end_pass(host);
        return;
    }
    cycle->stage = STAGE_COMMITTING;
    host->store->type->commit(host->store, host->engine);
}

static void end_commit(struct host *host, const struct error *error)
{
    struct cycle *cycle = &host->cycle;
    if (error) {
        struct error answer;
        error_set(&answer, ERROR_UNAVAILABLE, "not stored (%s): try again", error->message);
        back_off(host, error);
        finish_jobs(&cycle->applied, NEVER, &answer);
        return;
    }
    cycle->failures = 0;
    host->stats.commits++;
    host->stats.commit_ns += uv_hrtime() - cycle->commit_began_ns;
    end_pass(host);
}

void store_done(struct host *host, const struct error *error)
{
    if (host->cycle.stage == STAGE_COMMITTING)
        end_commit(host, error);
    else if (error && host->store->is_missing)
        check_missing_store(host);
    else if (error)
        load_failed(host, error);
    else
        begin_listing(host);
    cycle_wake(host);
}

void store_outdated(struct host *host, const char *reason)
{
    enum stage stage = host->cycle.stage;
    if (host->cycle.outdated || stage == STAGE_EMPTY || stage == STAGE_CLOSED)
        return;
    log_warn("loading the state again: %s", reason);
    host->cycle.outdated = true;
    cycle_wake(host);
}

/* ---- What to do next ---- */

static bool pass_is_due(const struct host *host)
{
    const struct cycle *cycle = &host->cycle;
    if (cycle->writes.count)
        return true;
    return !host->stopping &&
           (cycle->just_loaded || hosting_has_news(&host->hosting) || cycle->requested ||
            engine_next_due(host->engine) <= engine_now(host->engine));
}

/* While each turn of the loop brings more writes the pass waits, so that they share its planning
 * and its commit. A lone write waits for one turn, which does not sleep. */
static bool is_gathering(struct cycle *cycle)
{
    bool grows = cycle->writes.count > cycle->gathered && cycle->gathering < GATHER_TURNS;
    cycle->gathering = grows ? cycle->gathering + 1 : 0;
    cycle->gathered = grows ? cycle->writes.count : 0;
    return grows;
}

/* After a load, reads wait for the first pass, which takes in the listings. */
static void serve(struct host *host)
{
    engine_set_time(host->engine, host_now_ms());
    if (!host->cycle.just_loaded || host->stopping)
        finish_jobs(&host->cycle.reads, NEVER, NULL);
    if (!is_gathering(&host->cycle) && pass_is_due(host))
        begin_pass(host);
}

static bool store_is_busy(const struct cycle *cycle)
{
    return cycle->stage == STAGE_LOADING || cycle->stage == STAGE_COMMITTING;
}

static void advance(struct host *host)
{
    struct cycle *cycle = &host->cycle;
    int64_t loop_ms = (int64_t)uv_now(host->loop);
    if (cycle->outdated && !store_is_busy(cycle))
        drop_state(host);
    if (!store_is_busy(cycle) || (cycle->stage == STAGE_LOADING && host->store->standby))
        reload_install(host);
    if (cycle->stage == STAGE_EMPTY && loop_ms >= cycle->retry_ms && !host->stopping)
        begin_load(host);
    if (cycle->stage == STAGE_LISTING && !hosting_unlisted(&host->hosting))
        begin_serving(host);
    if (cycle->stage == STAGE_IDLE)
        serve(host);
    turn_away(host, host->stopping ? NEVER : loop_ms - PATIENCE_MS);
}

static int64_t sleep_ms(const struct host *host)
{
    const struct cycle *cycle = &host->cycle;
    int64_t ms = SLEEP_MAX_MS;
    if (cycle->stage == STAGE_IDLE && (cycle->reads.count || pass_is_due(host)))
        return 0;
    if (host->stopping)
        return ms;
    if (cycle->stage == STAGE_IDLE)
        ms = engine_next_due(host->engine) - host_now_ms();
    else if (cycle->stage == STAGE_EMPTY)
        ms = cycle->retry_ms - (int64_t)uv_now(host->loop);
    return ms < SLEEP_MIN_MS ? SLEEP_MIN_MS : ms < SLEEP_MAX_MS ? ms : SLEEP_MAX_MS;
}

static void on_timer(uv_timer_t *timer)
{
    cycle_wake(timer->data);
}

static void on_soon(uv_idle_t *soon)
{
    struct host *host = soon->data;
    struct cycle *cycle = &host->cycle;
    uv_idle_stop(soon);
    advance(host);
    bool is_quiet = !store_is_busy(cycle) && !cycle->reads.count && !cycle->writes.count;
    if (is_quiet && host_close_if_stopped(host))
        return;
    int64_t ms = sleep_ms(host);
    if (ms == 0)
        cycle_wake(host);
    else
        uv_timer_start(&cycle->timer, on_timer, (uint64_t)ms, 0);
}

void cycle_wake(struct host *host)
{
    if (host->cycle.stage != STAGE_CLOSED)
        uv_idle_start(&host->cycle.soon, on_soon);
}

void cycle_start(struct host *host)
{
    uv_idle_init(host->loop, &host->cycle.soon);
    uv_timer_init(host->loop, &host->cycle.timer);
    host->cycle.soon.data = host->cycle.timer.data = host;
    cycle_wake(host);
}

void cycle_close(struct host *host)
{
    drop_state(host);
    host->cycle.stage = STAGE_CLOSED;
    uv_close((uv_handle_t *)&host->cycle.soon, NULL);
    uv_close((uv_handle_t *)&host->cycle.timer, NULL);
}
