/* The host's state machine: it loads the state, and then runs one pass after another.
 *
 *     EMPTY -> LOADING -> LISTING -> IDLE <-> COMMITTING
 *
 * A pass hands the engine the observations and the writes that have arrived, lets it decide, and
 * has the store commit the changes. Only then does it act and answer. When the store fails, the
 * engine may be ahead of it, so the engine is dropped and the host starts again from EMPTY. */
#include "base/units.h"
#include "host/internal.h"

enum {
    JOB_WAIT_MS = 10000, /* how long a job waits for the state to be loaded */
    BATCH_TURNS_MAX = 16,
    RETRY_FIRST_MS = 50,
    RETRY_MAX_MS = 5000,
    SLEEP_MIN_MS = 10,   /* so that the ticks of many apps share a pass */
    SLEEP_MAX_MS = 1000, /* so that a jump of the wall clock is noticed */
};

/* ---- The inbox ---- */

bool host_submit(struct host *host, struct job *job, struct error *error)
{
    struct passes *passes = &host->passes;
    if (passes->stage == STAGE_CLOSED)
        return fail(error, ERROR_UNAVAILABLE, "the server is stopping");
    if (passes->reads.count + passes->writes.count >= host->config->max_pending_jobs) {
        host->stats.refused_jobs++;
        return fail(error, ERROR_BUSY, "%zu requests are waiting already: try again shortly",
                    host->config->max_pending_jobs);
    }
    job->error.kind = ERROR_NONE;
    job->submitted_ms = (int64_t)uv_now(host->loop);
    list_append(job->apply ? &passes->writes : &passes->reads, &job->waiting);
    passes_wake(host);
    return true;
}

bool host_read_now(struct host *host)
{
    const struct passes *passes = &host->passes;
    if (passes->stage != STAGE_IDLE || passes->just_loaded || passes->outdated ||
        passes->reads.count)
        return false;
    engine_set_time(host->engine, host_now_ms());
    return true;
}

void host_request_pass(struct host *host)
{
    host->passes.requested = true;
    passes_wake(host);
}

void host_observe(struct host *host, struct observer *observer)
{
    list_append(&host->observers, &observer->link);
}

bool host_is_ready(const struct host *host, struct error *error)
{
    const struct passes *passes = &host->passes;
    if (passes->stage == STAGE_IDLE || passes->stage == STAGE_COMMITTING)
        return true;
    if (host->stopping)
        return fail(error, ERROR_UNAVAILABLE, "the server is stopping");
    const char *unlisted = allocators_unlisted(&host->allocators);
    if (passes->stage == STAGE_LISTING && unlisted)
        return fail(error, ERROR_UNAVAILABLE, "allocator %s has not listed its executors yet",
                    unlisted);
    if (passes->failures)
        return fail(error, ERROR_UNAVAILABLE, "the store is failing: %s", passes->failure.message);
    if (host->lost_store.pods)
        return fail(error, ERROR_UNAVAILABLE, "the cluster has not listed its pods yet");
    return fail(error, ERROR_UNAVAILABLE, "the state is not loaded yet");
}

/* Finishes the jobs that were submitted by that time, with `error` or else each with its own. Those
 * that a finish() submits stay for the next pass. */
static void finish_jobs(struct list *jobs, int64_t submitted_by_ms, const struct error *error)
{
    for (size_t left = jobs->count; left > 0 && jobs->first; left--) {
        struct job *job = container_of(jobs->first, struct job, waiting);
        if (job->submitted_ms > submitted_by_ms)
            return;
        list_remove(&job->waiting);
        const struct error *own = job->error.kind == ERROR_NONE ? NULL : &job->error;
        job->finish(job, error ? error : own);
    }
}

static void refuse_if_not_ready(struct host *host, int64_t submitted_by_ms)
{
    struct error why;
    if (host_is_ready(host, &why))
        return;
    finish_jobs(&host->passes.reads, submitted_by_ms, &why);
    finish_jobs(&host->passes.writes, submitted_by_ms, &why);
}

/* ---- Loading ---- */

static void drop_state(struct host *host)
{
    host->passes.stage = STAGE_EMPTY;
    host->passes.outdated = false;
    allocators_drop_observations(&host->allocators);
    each_observer (observer, host, state_dropped)
        observer->state_dropped(observer);
    engine_destroy(host->engine);
    host->engine = NULL;
}

static void back_off(struct host *host, const struct error *error)
{
    struct passes *passes = &host->passes;
    int64_t pause_ms = MIN(RETRY_FIRST_MS << MIN(passes->failures, 8), RETRY_MAX_MS);
    passes->failures++;
    host->stats.store_errors++;
    passes->failure = *error;
    passes->retry_ms = (int64_t)uv_now(host->loop) + pause_ms;
    if (!host->stopping)
        log_error("the store failed: %s; loading it again in %s", error->message,
                  duration_format(pause_ms).text);
    drop_state(host);
}

/* A first load that no retry can mend, as of a damaged store, stops the server. */
static void load_failed(struct host *host, const struct error *error)
{
    if (host->passes.has_loaded || error->kind == ERROR_UNAVAILABLE) {
        back_off(host, error);
    } else {
        drop_state(host);
        host_stop(host, error);
    }
    refuse_if_not_ready(host, NEVER);
}

void passes_store_checked(struct host *host, const struct error *error)
{
    host->passes.retry_ms = 0;
    host->store->may_create = !error;
    if (error)
        load_failed(host, error);
    passes_wake(host);
}

static void begin_load(struct host *host)
{
    struct error error;
    host->engine = engine_create(host_now_ms());
    if (!engine_configure(host->engine, &host->config->settings, &error)) {
        load_failed(host, &error);
        return;
    }
    host->passes.stage = STAGE_LOADING;
    host->store->is_missing = false;
    *host->store->sign = '\0';
    host->store->type->load(host->store, host->engine);
}

static void begin_listing(struct host *host)
{
    struct error error;
    host->store->may_create = false;
    if (host->stopping) {
        drop_state(host);
    } else if (!host->passes.has_loaded && !allocators_start(host, &error)) {
        drop_state(host);
        host_stop(host, &error);
    } else {
        host->passes.has_loaded = true;
        host->passes.stage = STAGE_LISTING;
        allocators_list(&host->allocators);
    }
}

/* The engine starts only now, so that no driver counts as silent while it could not be served. */
static void begin_serving(struct host *host)
{
    struct advisor advisor = chain_bind(host->policies, host->engine);
    engine_set_time(host->engine, host_now_ms());
    engine_set_advisor(host->engine, &advisor);
    engine_start(host->engine);
    each_observer (observer, host, state_loaded)
        observer->state_loaded(observer);
    host->passes.stage = STAGE_IDLE;
    host->passes.just_loaded = true;
    log_info("ready");
}

/* ---- A pass ---- */

static void notify_stored(struct host *host, const struct app *app)
{
    if (!app_is_forgotten(app))
        allocators_app_changed(&host->allocators, app);
    each_observer (observer, host, app_stored)
        observer->app_stored(observer, app);
}

/* The pass is stored, so it may be acted on and shown. After a load, all apps count as changed. */
static void end_pass(struct host *host)
{
    struct passes *passes = &host->passes;
    struct engine *engine = host->engine;
    passes->stage = STAGE_IDLE;
    list_each (app, &engine_changes(engine)->apps, struct app, work.changed)
        if (!passes->just_loaded || app_is_forgotten(app))
            notify_stored(host, app);
    if (passes->just_loaded)
        for (const struct app *app = engine_app_after(engine, ""); app; app = engine_next_app(app))
            notify_stored(host, app);
    passes->just_loaded = false;
    engine_committed(engine, allocators_act, &host->allocators);
    allocators_remove_strays(&host->allocators);
    each_observer (observer, host, pass_stored)
        observer->pass_stored(observer);
    finish_jobs(&passes->applied, NEVER, NULL);
}

static void begin_pass(struct host *host)
{
    struct passes *passes = &host->passes;
    uint64_t began_ns = uv_hrtime();
    allocators_report(&host->allocators, host->engine, passes->just_loaded);
    /* Even a refusal waits for the commit, because its reason may be a write that is not stored. */
    while (passes->writes.first) {
        struct job *job = container_of(passes->writes.first, struct job, waiting);
        list_append(&passes->applied, &job->waiting);
        if (job->apply(job, host->engine, &job->error))
            job->error.kind = ERROR_NONE;
    }
    host->options.plugins->quota->plan(host->quota, host->engine);
    passes->requested = false;
    engine_decide(host->engine);
    host->stats.passes++;
    passes->commit_began_ns = uv_hrtime();
    host->stats.pass_ns += passes->commit_began_ns - began_ns;
    if (changes_are_empty(engine_changes(host->engine))) {
        end_pass(host);
        return;
    }
    passes->stage = STAGE_COMMITTING;
    host->store->type->commit(host->store, host->engine);
}

static void end_commit(struct host *host, const struct error *error)
{
    struct passes *passes = &host->passes;
    if (error) {
        struct error answer;
        error_set(&answer, ERROR_UNAVAILABLE, "not stored (%s): try again", error->message);
        back_off(host, error);
        finish_jobs(&passes->applied, NEVER, &answer);
        return;
    }
    passes->failures = 0;
    host->stats.commits++;
    host->stats.commit_ns += uv_hrtime() - passes->commit_began_ns;
    end_pass(host);
}

void store_done(struct host *host, const struct error *error)
{
    if (host->passes.stage == STAGE_COMMITTING) {
        end_commit(host, error);
    } else if (error && host->store->is_missing) {
        drop_state(host);
        host->passes.retry_ms = NEVER; /* no load begins until the check has ended */
        lost_store_check(host);
    } else if (error) {
        load_failed(host, error);
    } else {
        begin_listing(host);
    }
    passes_wake(host);
}

void store_outdated(struct host *host, const char *reason)
{
    enum stage stage = host->passes.stage;
    if (host->passes.outdated || stage == STAGE_EMPTY || stage == STAGE_CLOSED)
        return;
    log_warn("loading the state again: %s", reason);
    host->passes.outdated = true;
    passes_wake(host);
}

/* ---- What to do next ---- */

static bool pass_is_due(const struct host *host)
{
    const struct passes *passes = &host->passes;
    if (passes->writes.count)
        return true;
    return !host->stopping &&
           (passes->just_loaded || host->allocators.observed.count || passes->requested ||
            engine_next_due(host->engine) <= engine_now(host->engine));
}

/* While each turn of the loop brings more writes the pass waits, so that they share its planning
 * and its commit. A lone write waits for one turn, which does not sleep. */
static bool is_batching(struct passes *passes)
{
    bool grows = passes->writes.count > passes->batch_size && passes->batch_turns < BATCH_TURNS_MAX;
    passes->batch_turns = grows ? passes->batch_turns + 1 : 0;
    passes->batch_size = grows ? passes->writes.count : 0;
    return grows;
}

/* After a load, reads wait for the first pass, which takes in the listings. */
static void serve(struct host *host)
{
    engine_set_time(host->engine, host_now_ms());
    if (!host->passes.just_loaded || host->stopping)
        finish_jobs(&host->passes.reads, NEVER, NULL);
    if (!is_batching(&host->passes) && pass_is_due(host))
        begin_pass(host);
}

static bool store_is_busy(const struct passes *passes)
{
    return passes->stage == STAGE_LOADING || passes->stage == STAGE_COMMITTING;
}

/* Does all that is due. Each step may lead to the stage that the next one needs. */
static void advance(struct host *host)
{
    struct passes *passes = &host->passes;
    int64_t loop_ms = (int64_t)uv_now(host->loop);
    if (passes->outdated && !store_is_busy(passes))
        drop_state(host);
    if (!store_is_busy(passes) || (passes->stage == STAGE_LOADING && host->store->standby))
        reload_install(host);
    if (passes->stage == STAGE_EMPTY && loop_ms >= passes->retry_ms && !host->stopping)
        begin_load(host);
    if (passes->stage == STAGE_LISTING && !allocators_unlisted(&host->allocators))
        begin_serving(host);
    if (passes->stage == STAGE_IDLE)
        serve(host);
    refuse_if_not_ready(host, host->stopping ? NEVER : loop_ms - JOB_WAIT_MS);
}

/* How long to sleep until something is due; 0 if something is due now. */
static int64_t sleep_ms(const struct host *host)
{
    const struct passes *passes = &host->passes;
    int64_t ms = SLEEP_MAX_MS;
    if (passes->stage == STAGE_IDLE && (passes->reads.count || pass_is_due(host)))
        return 0;
    if (host->stopping)
        return ms;
    if (passes->stage == STAGE_IDLE)
        ms = engine_next_due(host->engine) - host_now_ms();
    else if (passes->stage == STAGE_EMPTY)
        ms = passes->retry_ms - (int64_t)uv_now(host->loop);
    return CLAMP(ms, SLEEP_MIN_MS, SLEEP_MAX_MS);
}

static void on_timer(uv_timer_t *timer)
{
    passes_wake(timer->data);
}

static void on_wake(uv_idle_t *wake)
{
    struct host *host = wake->data;
    struct passes *passes = &host->passes;
    uv_idle_stop(wake);
    advance(host);
    bool is_quiet = !store_is_busy(passes) && !passes->reads.count && !passes->writes.count;
    if (is_quiet && host_close_if_stopped(host))
        return;
    int64_t ms = sleep_ms(host);
    if (ms == 0)
        passes_wake(host);
    else
        uv_timer_start(&passes->timer, on_timer, (uint64_t)ms, 0);
}

void passes_wake(struct host *host)
{
    if (host->passes.stage != STAGE_CLOSED)
        uv_idle_start(&host->passes.wake, on_wake);
}

void passes_start(struct host *host)
{
    uv_idle_init(host->loop, &host->passes.wake);
    uv_timer_init(host->loop, &host->passes.timer);
    host->passes.wake.data = host->passes.timer.data = host;
    passes_wake(host);
}

void passes_close(struct host *host)
{
    drop_state(host);
    host->passes.stage = STAGE_CLOSED;
    uv_close((uv_handle_t *)&host->passes.wake, NULL);
    uv_close((uv_handle_t *)&host->passes.timer, NULL);
}
