/* What goes wrong around the engine, and the invariants Isolation and Truth, which must hold all
 * the same: things leave the config, apps cannot be reached, pods are larger than registered or
 * never go, the clock steps, and a tenant runs into its limits. */
#include <inttypes.h>
#include <math.h>

#include "base/units.h"
#include "fixture.h"
#include "recount.h"

/* ---- Making trouble ---- */

static void reach_again(struct world *world)
{
    const struct app *app = engine_app(world->engine, world->unreachable);
    *world->unreachable = '\0';
    if (!app || is_out_of_reach(world, app))
        return;
    trace(world, "%s can be reached again", app->id);
    cluster_list_app(world, app->id);
    engine_observe(world->engine, app->allocator,
                   &(struct observation){.kind = OBSERVED_REACHABLE, .app = app->id});
}

static void cut_off(struct world *world, const struct app *app)
{
    reach_again(world);
    if (!app || !can_kill(app) || is_out_of_reach(world, app))
        return;
    trace(world, "%s cannot be reached", app->id);
    text_copy(world->unreachable, ID_SIZE, app->id);
    engine_observe(world->engine, app->allocator,
                   &(struct observation){.kind = OBSERVED_UNREACHABLE, .app = app->id});
}

/* The sum of the ages and the times left, which a step of the clock must not change. */
static int64_t sum_intervals(const struct world *world)
{
    int64_t sum = 0, now_ms = engine_now(world->engine);
    each_app (app, world->engine) {
        sum += now_ms - app->created_ms + now_ms - app->work.contact_ms;
        app_each_profile (profile, app)
            sum += profile->retry_ms ? now_ms - profile->retry_ms : 0;
        app_each_executor (executor, app)
            sum += executor->details->deadline_ms ? now_ms - executor->details->deadline_ms : 0;
    }
    return sum;
}

static void step_clock(struct world *world)
{
    int64_t before = sum_intervals(world);
    int64_t by_ms = (chance(world, 50) ? 1 : -1) * (MINUTE_MS + roll(world, 2 * DAY_MS));
    trace(world, "the clock steps by %" PRId64 " ms", by_ms);
    world->now_ms += by_ms;
    world->clock_steps++;
    engine_set_clocks(world->engine, world->steady_ms, world->now_ms);
    MUST(engine_now(world->engine) == world->now_ms, "truth: the time is not the wall's");
    MUST(sum_intervals(world) == before, "truth: a step of the clock changes an interval");
}

void make_trouble(struct world *world)
{
    struct slot *slot = &world->slots[roll(world, SLOTS)];
    struct pod *pod = world->pod_count ? &world->pods[roll(world, (int)world->pod_count)] : NULL;
    int how = roll(world, 20);
    if (how < 3) {
        cut_off(world, engine_app(world->engine, slot->id));
    } else if (how < 5) {
        reach_again(world);
    } else if (how < 10) {
        slot->surcharge = roll(world, 3);
    } else if (how < 16 && pod) {
        cluster_jam_pod(world, pod);
    } else if (how < 18) {
        step_clock(world);
    } else if (how == 18) {
        world->gone = 1U << roll(world, world->has_pools ? 5 : 4);
        world->now_ms -= roll(world, 2) * HOUR_MS;
        world_restart(world);
    }
}

void end_troubles(struct world *world)
{
    reach_again(world);
    for (size_t i = 0; i < world->pod_count; i++)
        if (world->pods[i].stuck)
            cluster_end_pod(world, &world->pods[i--], OBSERVED_EXITED);
    if (!world->gone)
        return;
    world->gone = 0;
    world_restart(world);
}

/* ---- Isolation ---- */

bool is_out_of_reach(const struct world *world, const struct app *app)
{
    return text_equal(world->unreachable, app->id) ||
           (world->gone & GONE_DEPLOYMENT && text_equal(app->allocator, "deployment"));
}

static bool should_be_suspended(const struct world *world, const struct app *app)
{
    app_each_with_head (profile, app)
        if (world->gone & GONE_POOLS && profile->pool)
            return true;
    return is_out_of_reach(world, app) || (world->gone & GONE_TENANT && app->tenant) ||
           (world->gone & GONE_WEB && text_equal(app->queue, "web")) ||
           (world->gone & GONE_SERVING && text_equal(app->queue, "ml.serving"));
}

void check_isolated_decision(struct world *world, const struct decision *decision)
{
    const struct app *app = decision->app;
    if (!should_be_suspended(world, app))
        return;
    bool is_taken =
        strstr(decision->reason, "reclaimed for") || strstr(decision->reason, "over its");
    MUST(!is_taken || strstr(decision->reason, "without a grant"),
         "isolation: suspended %s has room taken away", app->id);
    MUST(decision->kind != DECISION_ADMITTED, "isolation: suspended %s is admitted", app->id);
    MUST(decision->kind != DECISION_KILL || !is_out_of_reach(world, app),
         "isolation: a deadline of %s runs out while nobody can act", app->id);
}

void check_isolation(struct world *world)
{
    int apps = 0, executors = 0, launches = 0;
    each_app (app, world->engine) {
        bool is_suspended = app_state(app) == APP_SUSPENDED;
        MUST(app_has_ended(app) || is_suspended == should_be_suspended(world, app),
             "isolation: %s is %s", app->id, app_state_names[app_state(app)]);
        const struct app *before = is_suspended ? stored_app(world, app->id) : NULL;
        app_each_profile (profile, app) {
            const struct profile *old = before ? app_profile(before, profile->id) : NULL;
            MUST(!old || profile->granted <= old->granted,
                 "isolation: suspended %s is granted more", app->id);
        }
        if (!app->tenant)
            continue;
        apps += !app_has_ended(app);
        app_each_profile (profile, app) /* it is news when the limit lets it grow again */
            world->is_still &= profile->work.retrial_ms <= world->now_ms;
        app_each_executor (executor, app) {
            if (profile_is_head(executor->profile))
                continue;
            executors += executor->state != EXECUTOR_GONE;
            launches += executor->state == EXECUTOR_LAUNCHING && can_kill(app) && !is_gated(app);
        }
    }
    MUST(apps <= LAB_APPS && executors <= LAB_EXECUTORS && launches <= LAB_LAUNCHES,
         "isolation: a tenant has %d apps, %d executors and %d launches", apps, executors,
         launches);
    world->times_at_limit += executors == LAB_EXECUTORS;
}

/* ---- Truth ---- */

void check_meter(struct world *world)
{
    double metered = engine_usage(world->engine, (struct usage_key){0}, 0).of[RESOURCE_CPU];
    MUST(fabs(metered - world->core_hours) < 1e-6, "truth: %g core-hours are metered, and %g used",
         metered, world->core_hours);
    world->millicores = 0;
    each_app (app, world->engine)
        app_each_executor (executor, app)
            if (executor->started_ms && executor->state != EXECUTOR_GONE &&
                !executor->details->stuck)
                world->millicores += executor_size_of(executor, RESOURCE_CPU);
}

void check_times(struct world *world)
{
    int64_t now_ms = world->now_ms, longest_ms = world->settings->timing.drain_timeout_ms;
    each_app (app, world->engine) {
        MUST(app->created_ms <= now_ms && app->lost_ms <= now_ms, "truth: %s is from the future",
             app->id);
        app_each_executor (executor, app)
            MUST(executor->started_ms <= now_ms &&
                     executor->details->deadline_ms <= now_ms + longest_ms,
                 "truth: a time of %s executor %s is too far off", app->id, executor->id);
    }
}

void check_real_sizes(struct world *world)
{
    for (const struct pod *pod = world->pods; pod < world->pods + world->pod_count; pod++) {
        const struct app *app = engine_app(world->engine, pod->app);
        const struct executor *executor = app_executor(app, pod->id);
        int64_t real = amounts_get(&executor->profile->resources, "cpu", 0) + CORES(pod->surcharge);
        MUST(is_out_of_reach(world, app) || executor_size(executor).of[RESOURCE_CPU] == real,
             "truth: %s executor %s is not charged its real size", pod->app, pod->id);
        world->odd_sizes += pod->surcharge != 0;
    }
}
