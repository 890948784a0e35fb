#include "rig.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "engine/explain.h"

struct engine *engine;
struct settings *settings;
struct error error;
bool launches_hang;
void (*on_restart)(void);
static int pods_made;

void set_up(int cores)
{
    launches_hang = false;
    pods_made = 0;
    settings = make_settings(cores);
    engine = engine_create(START_MS);
    engine_start(engine);
}

void configure(void)
{
    if (!engine_configure(engine, settings, &error))
        g_error("%s", error.message);
    settle();
}

void guarantee(const char *queue, int cores)
{
    amounts_set(&add_queue(settings, queue)->guaranteed, "cpu", CORES(cores));
}

void tear_down(void)
{
    engine_destroy(engine);
    free_settings(settings);
}

/* Tells the engine what became of each executor in the state. Says whether there was one. */
static bool move_on(enum executor_state state, enum observation_kind outcome)
{
    bool any = false;
    each_app (app, engine) {
        app_each_executor (executor, app) {
            if (executor->state != state || !executor->profile->work.can.observes)
                continue;
            any = true;
            engine_observe(
                engine, profile_allocator(executor->profile),
                &(struct observation){outcome, app->id, executor->id, .message = "done"});
        }
    }
    return any;
}

void restart(int64_t now_ms)
{
    struct engine *old = engine;
    engine = engine_create(now_ms);
    if (!engine_configure(engine, settings, &error))
        g_error("%s", error.message);
    each_app (app, old)
        engine_restore(engine, app_copy(app), &error);
    tree_each (series, engine_series(old), struct series, by_key)
        engine_copy_series(engine, series);
    engine_destroy(old);
    engine_start(engine);
    if (on_restart)
        on_restart();
    settle();
}

int64_t core_minutes_of(struct usage_key key, int64_t since_ms)
{
    return llround(engine_usage(engine, key, since_ms).of[RESOURCE_CPU] * 60);
}

int settle(void)
{
    int writes = 0;
    do {
        engine_decide(engine);
        writes += !changes_are_empty(engine_changes(engine));
        engine_committed(engine, NULL, NULL);
    } while ((!launches_hang && move_on(EXECUTOR_LAUNCHING, OBSERVED_STARTED)) ||
             engine_next_due(engine) <= engine_now(engine));
    return writes;
}

void pass_time(int64_t ms)
{
    engine_set_time(engine, engine_now(engine) + ms);
    each_app (app, engine)
        engine_contact(engine, app);
    settle();
}

void let_drain(void)
{
    while (move_on(EXECUTOR_DRAINING, OBSERVED_EXITED))
        settle();
}

struct app *describe(const char *id, struct spec spec)
{
    struct app *app = app_create(id);
    text_set(&app->allocator, spec.allocator ? spec.allocator : "direct");
    text_set(&app->user, spec.user ? spec.user : "ann");
    text_set(&app->asked_queue, spec.queue);
    text_set(&app->tenant, spec.tenant);
    text_set(&app->asked_pool, spec.pool);
    app->priority = spec.priority;
    app->decommission = !spec.cannot_drain;
    app->shuffle = SHUFFLE_SERVICE;
    struct profile *profile = app_add_profile(app, "0");
    amounts_set(&profile->resources, "cpu", CORES(spec.cores ? spec.cores : 1));
    amounts_set(&profile->resources, "memory", GIB(spec.gib));
    amounts_set(&profile->resources, "nvidia.com/gpu", spec.gpus);
    profile->min = spec.min;
    if (spec.head)
        amounts_set(&app_add_head(app)->resources, "cpu", CORES(spec.head));
    text_set(&app->driver_uid, spec.pod);
    app->preexisting = spec.preexisting;
    return app;
}

struct app *submit(const char *id, int executors, struct spec spec)
{
    struct app *app = engine_register(engine, describe(id, spec), &error);
    if (app)
        ask(app, SOURCE_INFERRED, executors);
    return app;
}

void ask(struct app *app, enum demand_source source, int executors)
{
    const struct demand demand = {
        source, {{"0", executors}}, 1, .active_jobs = NO_COUNT, .seq = -1};
    engine_demand(engine, app, &demand, &error);
    settle();
}

static void add_pods(struct app *app, int count, enum departure departure, bool ungated)
{
    struct profile *profile = app->profiles[0];
    for (int i = 0; i < count; i++) {
        char id[16];
        text_format(id, sizeof id, "p%d", ++pods_made);
        const struct worker worker = {
            id, id, "0", &profile->resources, departure, .has_started = true};
        if (!(ungated ? engine_adopt : engine_offer)(engine, app, &worker, &error))
            g_error("%s", error.message);
    }
    ask(app, SOURCE_INFERRED, profile_live(profile) + (int)profile->work.offers.count);
}

void make_pods(struct app *app, int count, enum departure departure)
{
    add_pods(app, count, departure, false);
}

void pass_ungated(struct app *app, int count, enum departure departure)
{
    add_pods(app, count, departure, true);
}

void finish(struct app *app)
{
    engine_finish(engine, app, OUTCOME_SUCCEEDED, "done", "ann");
    settle();
    let_drain();
}

bool report(struct app *app, const char *executor, enum executor_state state, bool idle)
{
    const struct report said = {
        .id = executor, .has_state = true, .state = state, .has_idle = true, .idle = idle};
    bool taken = engine_report(engine, app, &said, 1, false, &error);
    settle();
    return taken;
}

void report_use(struct app *app, const char *executor, bool pinned, int cached_gib)
{
    const struct report said = {.id = executor,
                                .has_pinned = true,
                                .pinned = pinned,
                                .has_cached = true,
                                .cached = GIB(cached_gib)};
    engine_report(engine, app, &said, 1, false, &error);
    settle();
}

bool hold(struct app *app, bool force)
{
    bool taken =
        engine_hold(engine, app, &(struct hold_request){.force = force, .generation = -1}, &error);
    settle();
    return taken;
}

void resume(struct app *app)
{
    engine_resume(engine, app, &(struct hold_request){.generation = -1}, &error);
    settle();
}

void observe(struct app *app, const char *executor, enum observation_kind kind, int64_t memory)
{
    engine_observe(
        engine, app->allocator,
        &(struct observation){kind, app->id, executor, .message = "it broke", .memory = memory});
    settle();
}

void let_die(void)
{
    each_app (app, engine)
        app_each_executor (executor, app)
            if (executor->removing)
                observe(app, executor->id, OBSERVED_EXITED, 0);
}

int with_deadline(const struct app *app)
{
    int count = 0;
    app_each_executor (executor, app)
        count += executor->state == EXECUTOR_DRAINING && executor->details->deadline_ms;
    return count;
}

int killed(const struct app *app)
{
    int count = 0;
    app_each_executor (executor, app)
        count += executor->state == EXECUTOR_DRAINING && executor->removing;
    return count;
}

int64_t cores_in(const char *queue)
{
    return engine_queue(engine, queue)->account.charged.of[RESOURCE_CPU] / 1000;
}

int granted(const struct app *app)
{
    return app->profiles[0]->granted;
}

const char *counts(const struct app *app)
{
    static char text[80];
    const struct profile *profile = app->profiles[0];
    return text_format(text, sizeof text, "granted %d, running %d, draining %d", profile->granted,
                       profile->running, profile->draining);
}

const char *executors_in(const struct app *app, enum executor_state state)
{
    static char text[200];
    text[0] = '\0';
    app_each_executor (executor, app) {
        size_t length = strlen(text);
        if (executor->state == state && !profile_is_head(executor->profile))
            text_format(text + length, sizeof text - length, "%s%s", length ? " " : "",
                        executor->id);
    }
    return text;
}

const char *reason(const struct app *app)
{
    static char text[EXPLAIN_TEXT_SIZE];
    return engine_profile_reason(engine, app->profiles[0], text);
}

const char *head_reason(const struct app *app)
{
    static char text[EXPLAIN_TEXT_SIZE];
    return engine_profile_reason(engine, app->head, text);
}
