/* Observe mode: nothing is done to an observed app, and the meter has what would have been. */
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "rig.h"
#include "tap.h"

#define SEEN(id, pods, ...) watch(id, pods, (struct spec){.allocator = "gated", __VA_ARGS__})

static int cap, decisions[DECISION_KINDS];
static const char *held_app;

/* An app's id says what admission makes of it. */
static void advise_admit(G_GNUC_UNUSED void *context, const struct app *app,
                         struct admit_advice *advice)
{
    text_copy(advice->policy, sizeof advice->policy, "door");
    if (g_str_has_prefix(app->id, "no") || (advice->added && text_equal(advice->added->id, "no")))
        advice->verdict = ADMIT_REJECT;
    if (g_str_has_prefix(app->id, "later") && engine_now(engine) < START_MS + HOUR_MS)
        advice->verdict = ADMIT_WAIT;
}

static void advise_scale(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const struct profile *profile,
                         struct scale_advice *advice)
{
    *advice = (struct scale_advice){.cap = cap, .drain_cap = cap, .cap_policy = "cap"};
}

static void advise_hold(G_GNUC_UNUSED void *context, const struct app *app,
                        struct hold_advice *advice)
{
    *advice = (struct hold_advice){text_equal(app->id, held_app), true, .policy = "night"};
}

static void count_decision(G_GNUC_UNUSED void *context, const struct decision *decision)
{
    decisions[decision->kind] += decision->app->observed;
}

static void bind_policies(void)
{
    engine_set_recorder(engine, count_decision, NULL);
    engine_set_advisor(
        engine,
        &(struct advisor){.admit = advise_admit, .scale = advise_scale, .hold = advise_hold});
    settle();
}

static void set_mode(bool observes)
{
    for (size_t i = 0; i < settings->allocator_count; i++)
        settings->allocators[i].can.is_passive = observes && settings->allocators[i].can.gates;
}

static void begin(int cores)
{
    set_up(cores);
    set_mode(true);
    on_restart = bind_policies;
    cap = NO_COUNT;
    held_app = NULL;
    memset(decisions, 0, sizeof decisions);
}

static void start(void)
{
    add_tenant(settings, "team", "*");
    configure();
    bind_policies();
}

static struct app *watch(const char *id, int pods, struct spec spec)
{
    spec.tenant = spec.tenant ? spec.tenant : "team";
    struct app *app = engine_register(engine, describe(id, spec), &error);
    if (spec.head)
        engine_adopt(engine, app, &(struct worker){HEAD_ID, .has_started = true}, &error);
    pass_ungated(app, pods, DEPARTURE_GRACEFUL);
    return app;
}

static int64_t core_minutes(const char *app, enum finding_kind finding, const char *by)
{
    return core_minutes_of((struct usage_key){.app = app, .finding = finding, .by = by}, 0);
}

static void count_action(void *count, G_GNUC_UNUSED const struct action *action)
{
    ++*(int *)count;
}

static void what_the_policies_say_is_metered_and_not_done(void)
{
    begin(100);
    cap = 2;
    held_app = "held";
    start();
    struct app *apps[] = {SEEN("capped", 5, .head = 1), SEEN("held", 5, .head = 1),
                          SEEN("no", 5, .head = 1), SEEN("later", 5, .head = 1),
                          SEEN("lost", 5, .head = 1, .queue = "typo")};
    CHECK_TEXT(app_reason(apps[0]), "only observed; policy cap would cap it: at most 2");
    pass_time(HOUR_MS);
    pass_time(HOUR_MS);
    for (size_t i = 0; i < G_N_ELEMENTS(apps); i++) {
        CHECK(app_state(apps[i]) == APP_RUNNING);
        CHECK_TEXT(counts(apps[i]), "granted 5, running 5, draining 0");
        CHECK_INT(core_minutes(apps[i]->id, FINDING_NONE, NULL), 6 * 120);
    }
    CHECK_INT(core_minutes("capped", FINDING_CAPPED, "policy cap"), 3 * 120);
    CHECK_INT(core_minutes("held", FINDING_HELD, "policy night"), 5 * 120);
    CHECK_INT(core_minutes("no", FINDING_REFUSED, "policy door"), 6 * 120);
    CHECK_INT(core_minutes("lost", FINDING_REFUSED, "queues"), 6 * 120);
    CHECK_INT(core_minutes("later", FINDING_DELAYED, "policy door"), 6 * 60);
    CHECK_INT(core_minutes("later", FINDING_CAPPED, "policy cap"), 3 * 60);
    CHECK(decisions[DECISION_WOULD_CAP] == 2 && decisions[DECISION_WOULD_REFUSE] == 2 &&
          decisions[DECISION_WOULD_HOLD] == 1 && decisions[DECISION_WOULD_DELAY] == 1);

    CHECK(!hold(apps[0], true));
    CHECK_CONTAINS(error.message, "only observed, so a hold changes nothing");
    ask(apps[0], SOURCE_OVERRIDE, 1);
    CHECK_CONTAINS(error.message, "an override changes nothing");

    /* Its pods outlast its end, and one that has not started needs no launch. */
    int actions = 0;
    const struct worker pending = {"pending", NULL, "0", &apps[1]->profiles[0]->resources,
                                   .departure = DEPARTURE_FORCED};
    CHECK(engine_adopt(engine, apps[1], &pending, &error));
    engine_finish(engine, apps[0], OUTCOME_SUCCEEDED, "done", "ann");
    engine_decide(engine);
    engine_committed(engine, count_action, &actions);
    pass_time(HOUR_MS);
    CHECK_INT(actions, 0);
    CHECK_INT(core_minutes("capped", FINDING_NONE, NULL), 6 * 180);
    for (enum decision_kind kind = DECISION_WAITING; kind < DECISION_OBSERVED; kind++)
        CHECK(!decisions[kind] || kind == DECISION_DEMAND || kind == DECISION_FINISHED);
    tear_down();
}

static void a_profile_that_would_be_refused_counts_alone(void)
{
    begin(100);
    start();
    struct app *app = SEEN("a", 2, .cores = 1);
    const struct worker worker = {
        "x", NULL, "no", &app->profiles[0]->resources, DEPARTURE_FORCED, .has_started = true};
    CHECK(engine_adopt(engine, app, &worker, &error));
    settle();
    pass_time(HOUR_MS);
    CHECK(core_minutes("a", FINDING_REFUSED, "policy door") == 60 && !decisions[DECISION_PROFILE]);
    tear_down();
}

static void limits_fall_on_borrowers_and_then_on_the_newest(void)
{
    begin(10);
    guarantee("prod", 4);
    struct queue_settings *adhoc = add_queue(settings, "adhoc");
    amounts_set(&adhoc->user_max, "cpu", CORES(5));
    adhoc->user_apps = 2;
    start();
    SEEN("first", 3, .queue = "adhoc");
    SEEN("second", 3, .queue = "adhoc");
    SEEN("third", 1, .queue = "adhoc");
    SEEN("bob", 4, .queue = "adhoc", .user = "bob");
    SEEN("prod", 4, .queue = "prod");
    pass_time(HOUR_MS);
    CHECK_TEXT(app_reason(engine_app(engine, "first")), "only observed");
    CHECK_TEXT(app_reason(engine_app(engine, "prod")), "only observed");
    CHECK_INT(core_minutes("second", FINDING_LIMITED, "per_user of queue adhoc"), 60);
    CHECK_INT(core_minutes("third", FINDING_DELAYED, "per_user.apps of queue adhoc"), 60);
    CHECK_INT(core_minutes("bob", FINDING_LIMITED, "capacity"), 3 * 60);
    CHECK_INT(decisions[DECISION_WOULD_LIMIT], 2);
    CHECK_INT(decisions[DECISION_OBSERVED], 5);
    CHECK_INT(queue_used(engine_queue(engine, "")).of[RESOURCE_CPU], CORES(15));
    tear_down();
}

static void an_enforced_app_does_not_feel_the_observed_ones(void)
{
    begin(8);
    guarantee("prod", 8);
    add_queue(settings, "adhoc");
    start();
    struct app *enforced = SUBMIT("enforced", 4, .queue = "adhoc");
    struct app *seen = SEEN("seen", 20, .queue = "prod", .head = 1, .pod = "uid");
    ask(enforced, SOURCE_INFERRED, 6);
    pass_time(HOUR_MS);
    CHECK_TEXT(counts(enforced), "granted 6, running 6, draining 0");
    CHECK(engine_usage_for(engine, enforced, (struct usage_key){0}, 0).of[RESOURCE_CPU] == 6);
    CHECK(engine_usage_for(engine, seen, (struct usage_key){0}, 0).of[RESOURCE_CPU] == 27);

    struct app *connector =
        SUBMIT("connector", 2, .queue = "adhoc", .tenant = "team", .pod = "uid");
    CHECK(granted(connector) == 2 && !connector->head && app_state(seen) == APP_RUNNING);
    tear_down();
}

static void a_switch_of_the_mode_ends_nothing(void)
{
    begin(4);
    cap = 1;
    held_app = "held";
    start();
    const char *const ids[] = {"capped", "held", "no"};
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++)
        SEEN(ids[i], 3, .head = 1);
    pass_time(HOUR_MS);
    for (int observes = 0; observes < 2; observes++) {
        set_mode(observes);
        restart(engine_now(engine));
        pass_time(HOUR_MS);
        CHECK_INT(engine_queue(engine, "")->account.charged.of[RESOURCE_CPU],
                  observes ? 0 : CORES(12));
        for (size_t i = 0; i < G_N_ELEMENTS(ids); i++) {
            const struct app *app = engine_app(engine, ids[i]);
            CHECK(app->observed == observes && !app_has_ended(app) &&
                  app->profiles[0]->running == 3);
        }
    }
    CHECK_INT(core_minutes("capped", FINDING_NONE, NULL), 4 * 180);
    CHECK_INT(core_minutes("capped", FINDING_OBSERVED, NULL), 4 * 120);
    CHECK_INT(core_minutes("capped", FINDING_CAPPED, "policy cap"), 2 * 120);
    tear_down();
}

static void a_pod_that_ended_while_the_server_was_away_stops_counting_then(void)
{
    begin(100);
    cap = 2;
    start();
    SEEN("a", 4, .cores = 1);
    restart(START_MS + 3 * HOUR_MS);
    engine_observe(
        engine, "gated",
        &(struct observation){OBSERVED_EXITED, "a", "p1", .ended_ms = START_MS + HOUR_MS});
    settle();
    CHECK_INT(core_minutes("a", FINDING_OBSERVED, NULL), 60 + 3 * 180);
    CHECK_INT(core_minutes("a", FINDING_CAPPED, "policy cap"), 60 + 180);
    CHECK_INT(decisions[DECISION_WOULD_CAP], 1);
    tear_down();
}

static int64_t all_core_minutes(enum finding_kind finding)
{
    double hours = 0;
    tree_each (series, engine_series(engine), struct series, by_key)
        if (series->app && series->finding == finding)
            hours += series_between(series, 0, engine_now(engine)).of[RESOURCE_CPU];
    return llround(hours * 60);
}

static void end_pods(struct app *app, int count)
{
    app_each_executor (executor, app)
        if (executor->state != EXECUTOR_GONE && count-- > 0)
            engine_observe(
                engine, "gated",
                &(struct observation){OBSERVED_EXITED, app->id, .executor = executor->id});
    settle();
}

/* Pods, caps and restarts come at random, and ids are used again. The test keeps its own sums. */
static void a_random_week_adds_up(void)
{
    enum { CAPACITY = 12 };
    const char *const ids[] = {"a", "b", "c", "held", "no"};
    int pods[G_N_ELEMENTS(ids)] = {0};
    int64_t sums[FINDING_KINDS] = {0};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    begin(CAPACITY);
    settings->timing.ended_retention_ms = MINUTE_MS;
    held_app = "held";
    cap = 6;
    start();
    while (engine_now(engine) < START_MS + 7 * DAY_MS) {
        int i = g_rand_int_range(random, 0, G_N_ELEMENTS(ids)),
            next = g_rand_int_range(random, 0, 9);
        struct app *app = engine_app(engine, ids[i]);
        if (!app && next)
            watch(ids[i], next, (struct spec){.allocator = "gated"});
        else if (app && next > pods[i])
            pass_ungated(app, next - pods[i], DEPARTURE_FORCED);
        else if (app)
            end_pods(app, pods[i] - next);
        if (app && !next)
            finish(app);
        pods[i] = next;
        if (g_rand_int_range(random, 0, 10) == 0) {
            cap = g_rand_int_range(random, 2, 8);
            restart(engine_now(engine));
        }

        int64_t minutes = g_rand_int_range(random, 2, 60);
        int allowed = MIN(pods[0], cap) + MIN(pods[1], cap) + MIN(pods[2], cap);
        sums[FINDING_OBSERVED] += minutes * (pods[0] + pods[1] + pods[2] + pods[3] + pods[4]);
        sums[FINDING_CAPPED] += minutes * (pods[0] + pods[1] + pods[2] - allowed);
        sums[FINDING_LIMITED] += minutes * MAX(allowed - CAPACITY, 0);
        sums[FINDING_HELD] += minutes * pods[3];
        sums[FINDING_REFUSED] += minutes * pods[4];
        pass_time(minutes * MINUTE_MS);
    }
    for (enum finding_kind kind = FINDING_OBSERVED; kind < FINDING_KINDS; kind++) {
        CHECK(sums[kind] > 0 || kind == FINDING_DELAYED);
        CHECK_INT(all_core_minutes(kind), sums[kind]);
    }
    tear_down();
}

static void an_app_that_is_forgotten_in_the_pass_of_an_empty_report_leaves_no_timer(void)
{
    begin(4);
    start();
    struct app *app = SEEN("gone", 1, .cores = 1);
    observe(app, "p1", OBSERVED_EXITED, 0);
    finish(app);
    CHECK(engine_report(engine, app, NULL, 0, false, &error));
    CHECK(engine_forget(engine, app));
    engine_decide(engine);
    CHECK(!app->work.by_due.tree && !app->work.ended.tree);
    engine_committed(engine, NULL, NULL);
    tear_down();
}

int main(void)
{
    RUN(what_the_policies_say_is_metered_and_not_done);
    RUN(a_profile_that_would_be_refused_counts_alone);
    RUN(limits_fall_on_borrowers_and_then_on_the_newest);
    RUN(an_enforced_app_does_not_feel_the_observed_ones);
    RUN(a_switch_of_the_mode_ends_nothing);
    RUN(a_pod_that_ended_while_the_server_was_away_stops_counting_then);
    RUN(a_random_week_adds_up);
    RUN(an_app_that_is_forgotten_in_the_pass_of_an_empty_report_leaves_no_timer);
    return tap_done();
}
