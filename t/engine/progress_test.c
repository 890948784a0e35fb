/* Room is not wasted: on a claim that cannot use it, on apps that take turns at draining each
 * other, or on executors that start only to be drained. */
#include "base/text.h"
#include "base/units.h"
#include "rig.h"
#include "tap.h"

static int decisions[DECISION_KINDS];

static void count(void *context, const struct decision *decision)
{
    (void)context;
    if (decision->kind != DECISION_RECLAIM || decision->executor->started_ms)
        decisions[decision->kind]++;
}

static void set_up_counting(int cores)
{
    set_up(cores);
    configure();
    for (int kind = 0; kind < DECISION_KINDS; kind++)
        decisions[kind] = 0;
    engine_set_recorder(engine, count, NULL);
}

/* Only the healthy app's executors start. */
static void pass_minute(struct app *healthy)
{
    pass_time(MINUTE_MS);
    let_drain();
    app_each_executor (executor, healthy)
        if (executor->state == EXECUTOR_LAUNCHING)
            observe(healthy, executor->id, OBSERVED_STARTED, 0);
}

static void a_claim_that_does_not_use_its_room_waits_longer_and_then_takes_one_step(void)
{
    set_up_counting(4);
    struct app *healthy = SUBMIT("healthy", 4, .cores = 1);
    launches_hang = true;
    struct app *broken = SUBMIT("broken", 4, .priority = 1);
    int core_minutes = 0;
    for (int minute = 0; minute < 24 * 60; minute++) {
        pass_minute(healthy);
        core_minutes += healthy->profiles[0]->running;
        if (minute == 15)
            CHECK_CONTAINS(reason(broken), "it took room from others and did not use it");
        if (minute > 15)
            CHECK(healthy->profiles[0]->running >= 3);
    }
    CHECK(decisions[DECISION_RECLAIM] <= 4 + 8);
    CHECK(core_minutes > 24 * 60 * 4 * 97 / 100);

    launches_hang = false;
    for (int minute = 0; minute < 6 * 60 + 15; minute++)
        pass_minute(healthy);
    CHECK_TEXT(counts(broken), "granted 4, running 4, draining 0");
    tear_down();
}

static void a_driver_that_leaves_reclaimed_room_unused_gives_it_back(void)
{
    set_up_counting(4);
    struct app *healthy = SUBMIT("healthy", 4, .cores = 1);
    SUBMIT("idle", 4, .priority = 1, .allocator = "external");
    let_drain();
    CHECK_INT(granted(healthy), 0);
    pass_time(10 * MINUTE_MS);
    CHECK_INT(granted(healthy), 4);
    tear_down();
}

static void rank_by_usage(void *context, const struct app *app, struct rank_advice *advice)
{
    (void)context;
    double used = engine_usage(engine, (struct usage_key){.app = app->id}, 0).of[RESOURCE_CPU];
    advice->rank.priority = -(int)(used * 10);
}

static void apps_that_take_turns_at_draining_each_other_back_off(void)
{
    for (int apps = 2; apps <= 5; apps += 3) {
        char id[16];
        set_up_counting(8);
        engine_set_advisor(engine, &(struct advisor){.rank = rank_by_usage});
        for (int i = 0; i < apps; i++)
            SUBMIT(text_format(id, sizeof id, "app-%d", i), 8, .cores = 1);
        for (int minute = 0; minute < 20 * 60; minute++) {
            pass_time(MINUTE_MS);
            let_drain();
        }
        CHECK(decisions[DECISION_CHURN] > 0);
        CHECK(decisions[DECISION_RECLAIM] <= apps * 8 * 10); /* without a wait: 8 every minute */
        tear_down();
    }
}

static void newcomers_that_take_their_share_make_nobody_back_off(void)
{
    char id[16];
    set_up_counting(60);
    for (int i = 0; i < 6; i++) {
        SUBMIT(text_format(id, sizeof id, "app-%d", i), 60, .cores = 1);
        let_drain();
    }
    CHECK_INT(granted(engine_app(engine, "app-5")), 10);
    CHECK_INT(decisions[DECISION_CHURN], 0);
    tear_down();
}

static void apps_whose_own_demand_comes_and_goes_do_not_back_off(void)
{
    set_up_counting(20);
    struct app *apps[] = {SUBMIT("a", 20, .cores = 1), SUBMIT("b", 0, .cores = 1)};
    for (int turn = 1; turn <= 20; turn++) {
        ask(apps[turn % 2], SOURCE_INFERRED, 20);
        let_drain();
        CHECK_INT(granted(apps[turn % 2]), 10);
        ask(apps[1 - turn % 2], SOURCE_EXPLICIT, 0);
        let_drain();
        ask(apps[1 - turn % 2], SOURCE_INFERRED, 0);
        ask(apps[1 - turn % 2], SOURCE_EXPLICIT, NO_COUNT);
        pass_time(15 * MINUTE_MS);
    }
    CHECK_INT(decisions[DECISION_CHURN], 0);
    tear_down();
}

static void hold_for_an_hour(void *context, const struct app *app, struct hold_advice *advice)
{
    (void)context, (void)app;
    advice->hold = engine_now(engine) < START_MS + HOUR_MS;
}

static bool always(void *context)
{
    (void)context;
    return true;
}

static void holds_that_end_by_the_clock_share_the_room_from_the_start(void)
{
    char id[16];
    set_up_counting(400);
    engine_set_advisor(engine, &(struct advisor){.hold = hold_for_an_hour, .should_pause = always});
    for (int i = 0; i < 100; i++) {
        pass_time(47);
        SUBMIT(text_format(id, sizeof id, "app-%d", i), 200, .cores = 1);
    }
    pass_time(START_MS + HOUR_MS - MINUTE_MS - engine_now(engine));
    while (engine_now(engine) < START_MS + HOUR_MS + MINUTE_MS)
        pass_time(engine_next_due(engine) - engine_now(engine));
    each_app (app, engine)
        CHECK_INT(app->last_executor, 4);
    tear_down();
}

static void cap_at_two(void *context, const struct profile *profile, struct scale_advice *advice)
{
    (void)context;
    if (profile->work.can.gates)
        advice->cap = 2;
}

/* The app has two executors, and may have no more. They drain while the cluster grows to six. */
static void check_that_its_share_waits_for_its_drains(struct app *app, const char *why)
{
    CHECK(hold(app, false));
    resume(app);
    struct app *first = SUBMIT("first", 6, .queue = "a"),
               *second = SUBMIT("second", 6, .queue = "b");
    amounts_set(&settings->capacity, "cpu", CORES(6));
    configure();
    CHECK_TEXT(counts(app), "granted 0, running 0, draining 2");
    CHECK_TEXT(reason(app), why);
    let_drain();
    CHECK_TEXT(counts(app), "granted 2, running 2, draining 0");
    CHECK_INT(first->last_executor, 2);
    CHECK_INT(second->last_executor, 2);
    tear_down();
}

static void an_app_keeps_its_share_while_its_drains_count_against_its_quota(void)
{
    set_up(2);
    add_queue(settings, "a");
    add_queue(settings, "b");
    add_queue(settings, "kueue")->outside_quota = true;
    configure();
    struct app *app = SUBMIT("app", 2, .queue = "kueue");
    engine_set_quota(engine, app->profiles[0], 2, NULL);
    settle();
    check_that_its_share_waits_for_its_drains(app, "2 that still drain count against its quota");
}

static void a_gated_app_keeps_its_share_while_its_drains_count_against_its_cap(void)
{
    set_up(2);
    add_queue(settings, "a");
    add_queue(settings, "b");
    add_queue(settings, "gated");
    configure();
    engine_set_advisor(engine, &(struct advisor){.scale = cap_at_two});
    struct app *app = SUBMIT("app", 0, .queue = "gated", .allocator = "gated");
    make_pods(app, 4, DEPARTURE_GRACEFUL);
    check_that_its_share_waits_for_its_drains(app, "2 that still drain count against its cap");
}

static void a_cap_below_the_quota_is_named_as_what_the_drains_count_against(void)
{
    set_up(2);
    add_queue(settings, "a");
    add_queue(settings, "b");
    add_queue(settings, "kueue")->outside_quota = true;
    configure();
    engine_set_advisor(engine, &(struct advisor){.scale = cap_at_two});
    struct app *app = SUBMIT("app", 0, .queue = "kueue", .allocator = "gated");
    engine_set_quota(engine, app->profiles[0], 10, NULL);
    make_pods(app, 4, DEPARTURE_GRACEFUL);
    check_that_its_share_waits_for_its_drains(app, "2 that still drain count against its cap");
}

int main(void)
{
    RUN(a_claim_that_does_not_use_its_room_waits_longer_and_then_takes_one_step);
    RUN(a_driver_that_leaves_reclaimed_room_unused_gives_it_back);
    RUN(apps_that_take_turns_at_draining_each_other_back_off);
    RUN(newcomers_that_take_their_share_make_nobody_back_off);
    RUN(apps_whose_own_demand_comes_and_goes_do_not_back_off);
    RUN(holds_that_end_by_the_clock_share_the_room_from_the_start);
    RUN(an_app_keeps_its_share_while_its_drains_count_against_its_quota);
    RUN(a_gated_app_keeps_its_share_while_its_drains_count_against_its_cap);
    RUN(a_cap_below_the_quota_is_named_as_what_the_drains_count_against);
    return tap_done();
}
