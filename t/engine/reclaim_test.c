/* How executors are taken away: graceful and forced causes, deadlines, and who goes first. */
#include "base/text.h"
#include "base/units.h"
#include "engine/explain.h"
#include "rig.h"
#include "tap.h"

#define DRAIN_TIMEOUT_MS (10 * MINUTE_MS)

static void set_up_lender(int cores, int guaranteed)
{
    set_up(cores);
    add_queue(settings, "a");
    guarantee("b", guaranteed);
    configure();
}

static void set_capacity(int cores)
{
    amounts_set(&settings->capacity, "cpu", CORES(cores));
    configure();
}

static void protect_streams(void *context, const struct app *app, struct rank_advice *advice)
{
    (void)context;
    advice->rank.protect = g_str_has_prefix(app->id, "stream");
}

static void share_and_priority_never_kill(void)
{
    set_up(6);
    configure();
    struct app *slow = SUBMIT("slow", 6, .cores = 1);
    SUBMIT("equal", 2, .cores = 1);
    SUBMIT("urgent", 1, .priority = 1);
    pass_time(30 * DAY_MS);
    CHECK_TEXT(counts(slow), "granted 3, running 3, draining 3");
    CHECK_INT(with_deadline(slow) + killed(slow), 0);
    tear_down();
}

static void a_guarantee_kills_at_drain_timeout_and_its_share_beyond_does_not(void)
{
    set_up_lender(8, 2);
    struct app *borrower = SUBMIT("borrower", 8, .queue = "a");
    struct app *owner = SUBMIT("owner", 8, .queue = "b");
    CHECK_TEXT(counts(borrower), "granted 4, running 4, draining 4");
    pass_time(DRAIN_TIMEOUT_MS - 1);
    CHECK_INT(killed(borrower), 0);
    pass_time(1);
    CHECK_INT(killed(borrower), 2);
    let_die();
    pass_time(DAY_MS);
    CHECK_INT(granted(owner), 2);
    CHECK_INT(with_deadline(borrower) + killed(borrower), 0);
    tear_down();
}

static void a_queue_chooses_its_reasons_and_which_are_forced(void)
{
    set_up(4);
    settings->reclaim = (struct reclaim_settings){.has_reasons = true};
    add_queue(settings, "a");
    guarantee("b", 2);
    add_queue(settings, "c")->reclaim = (struct reclaim_settings){
        {RECLAIM_SHARE, RECLAIM_SHARE, 0}, .has_reasons = true, .has_force = true};
    add_queue(settings, "c.inner");
    configure();
    struct app *holder = SUBMIT("holder", 4, .queue = "a");
    struct app *owner = SUBMIT("owner", 2, .queue = "b");
    SUBMIT("urgent", 1, .queue = "a", .priority = 9);
    CHECK_TEXT(counts(holder), "granted 4, running 4, draining 0");
    CHECK_TEXT(reason(owner), "it waits for free room, since reclaim is off in queue b");
    SUBMIT("pushy", 1, .queue = "c.inner");
    CHECK_INT(with_deadline(holder), 1);
    tear_down();
}

static void a_young_executor_gives_way_only_to_force(void)
{
    set_up(4);
    settings->reclaim = (struct reclaim_settings){.rules.min_runtime_ms = HOUR_MS};
    settings->reclaim.has_min_runtime = true;
    add_queue(settings, "a");
    guarantee("b", 1);
    configure();
    struct app *holder = SUBMIT("holder", 2, .queue = "a");
    pass_time(30 * MINUTE_MS);
    ask(holder, SOURCE_INFERRED, 4);
    SUBMIT("urgent", 1, .queue = "a", .priority = 1);
    CHECK_TEXT(executors_in(holder, EXECUTOR_DRAINING), "");
    pass_time(30 * MINUTE_MS);
    CHECK_TEXT(executors_in(holder, EXECUTOR_DRAINING), "2");
    let_drain();
    SUBMIT("owner", 1, .queue = "b");
    CHECK_TEXT(executors_in(holder, EXECUTOR_DRAINING), "4");
    tear_down();
}

static void victims_go_idle_first_then_least_cached_then_newest_and_pinned_last(void)
{
    static const char *const order[] = {"2", "5", "1", "4", "3"};
    set_up_lender(5, 5);
    struct app *borrower = SUBMIT("borrower", 5, .queue = "a");
    report(borrower, "2", EXECUTOR_RUNNING, true);
    report_use(borrower, "2", false, 9);
    report(borrower, "3", EXECUTOR_RUNNING, true);
    report_use(borrower, "3", true, 0);
    report_use(borrower, "4", false, 1);
    struct app *owner = SUBMIT("owner", 0, .queue = "b");
    for (int i = 0; i < 5; i++) {
        ask(owner, SOURCE_INFERRED, i + 1);
        CHECK_TEXT(executors_in(borrower, EXECUTOR_DRAINING), order[i]);
        let_drain();
    }
    tear_down();
}

static void a_pinned_executor_stays_through_every_graceful_cause(void)
{
    set_up(2);
    configure();
    struct app *app = SUBMIT("app", 2, .cores = 1);
    report_use(app, "2", true, 1);
    CHECK(!hold(app, false));
    CHECK_CONTAINS(error.message, "executor 2 is pinned");
    CHECK_CONTAINS(error.message, "say force");
    SUBMIT("urgent", 2, .priority = 1);
    ask(app, SOURCE_OVERRIDE, 0);
    let_drain();
    CHECK_TEXT(executors_in(app, EXECUTOR_RUNNING), "2");
    ask(app, SOURCE_OVERRIDE, NO_COUNT);
    report_use(app, "2", false, 0);
    CHECK_TEXT(executors_in(app, EXECUTOR_DRAINING), "2");
    tear_down();
}

static void a_guarantee_takes_pinned_and_then_protected_executors_last(void)
{
    set_up_lender(3, 3);
    engine_set_advisor(engine, &(struct advisor){.rank = protect_streams});
    struct app *plain = SUBMIT("plain", 1, .queue = "a", .priority = 9);
    struct app *pinned = SUBMIT("pinned", 1, .queue = "a", .priority = 5);
    struct app *stream = SUBMIT("stream", 1, .queue = "a");
    report_use(pinned, "1", true, 1);
    struct app *owner = SUBMIT("owner", 1, .queue = "b");
    CHECK(with_deadline(plain) && !with_deadline(pinned) && !with_deadline(stream));
    ask(owner, SOURCE_INFERRED, 2);
    CHECK(with_deadline(pinned) && !with_deadline(stream));
    ask(owner, SOURCE_INFERRED, 3);
    CHECK(with_deadline(stream));
    tear_down();
}

static void an_app_that_cannot_drain_is_evicted_idle_at_once_and_busy_at_drain_timeout(void)
{
    static const struct spec specs[] = {{.queue = "a", .cannot_drain = true},
                                        {.queue = "a", .allocator = "deployment"}};
    for (size_t i = 0; i < G_N_ELEMENTS(specs); i++) {
        set_up_lender(6, 3);
        struct app *borrower = submit("borrower", 6, specs[i]);
        report(borrower, "1", EXECUTOR_RUNNING, true);
        struct app *owner = SUBMIT("owner", 6, .queue = "b");
        CHECK_TEXT(executors_in(borrower, EXECUTOR_DRAINING), "1 5 6");
        CHECK_INT(killed(borrower), 1);
        report(borrower, "5", EXECUTOR_RUNNING, true);
        CHECK_INT(killed(borrower), 2);
        pass_time(DRAIN_TIMEOUT_MS);
        let_die();
        CHECK_INT(granted(owner), 3);

        CHECK(!hold(borrower, false));
        CHECK_CONTAINS(error.message, "say force to have its executors evicted");
        CHECK(hold(borrower, true));
        pass_time(DRAIN_TIMEOUT_MS);
        CHECK_INT(killed(borrower), 3);
        tear_down();
    }
}

static void a_guarantee_puts_a_deadline_on_a_graceful_drain_and_lifts_it_when_it_leaves(void)
{
    set_up_lender(4, 2);
    struct app *held = SUBMIT("held", 4, .queue = "a");
    hold(held, false);
    SUBMIT("next", 4, .queue = "a");
    struct app *owner = SUBMIT("owner", 2, .queue = "b");
    CHECK_INT(with_deadline(held), 2);
    observe(held, "1", OBSERVED_EXITED, 0);
    CHECK_INT(granted(owner), 1);
    CHECK_INT(with_deadline(held), 1);
    pass_time(DRAIN_TIMEOUT_MS - 1);
    ask(owner, SOURCE_INFERRED, 1);
    pass_time(DAY_MS);
    CHECK_INT(with_deadline(held) + killed(held), 0);
    tear_down();
}

static void a_borrower_gives_way_before_a_drain_within_a_guarantee_is_killed(void)
{
    set_up(4);
    add_queue(settings, "a");
    guarantee("b", 2);
    guarantee("c", 2);
    configure();
    struct app *held = SUBMIT("held", 2, .queue = "c");
    struct app *borrower = SUBMIT("borrower", 2, .queue = "a");
    hold(held, false);
    struct app *owner = SUBMIT("owner", 2, .queue = "b");
    CHECK_INT(with_deadline(held), 0);
    CHECK_INT(with_deadline(borrower), 2);
    pass_time(DRAIN_TIMEOUT_MS);
    let_die();
    CHECK_INT(granted(owner), 2);
    let_drain();
    CHECK_INT(granted(borrower), 2);
    tear_down();
}

static void a_guarantee_does_not_force_a_preemption_inside_its_own_queue(void)
{
    set_up_lender(2, 2);
    struct app *low = SUBMIT("low", 2, .queue = "b");
    SUBMIT("high", 2, .queue = "b", .priority = 1);
    CHECK_TEXT(counts(low), "granted 0, running 0, draining 2");
    CHECK_INT(with_deadline(low), 0);
    tear_down();
}

static void a_guarantee_kills_nothing_for_executors_that_the_quota_does_not_allow_yet(void)
{
    set_up(4);
    add_queue(settings, "a");
    guarantee("b", 4);
    settings->queues[1].outside_quota = true;
    configure();
    struct app *owner = SUBMIT("owner", 2, .queue = "b");
    engine_set_quota(engine, owner->profiles[0], 2, NULL);
    struct app *borrower = SUBMIT("borrower", 2, .queue = "a");
    CHECK(hold(borrower, false) && hold(owner, false));
    resume(owner);
    pass_time(DAY_MS);
    CHECK_INT(with_deadline(borrower) + killed(borrower), 0);
    tear_down();
}

static void a_lower_quota_takes_back_the_grant_that_drains_now_count_against(void)
{
    set_up(4);
    add_queue(settings, "a")->outside_quota = true;
    configure();
    struct app *app = SUBMIT("app", 4, .allocator = "external");
    engine_set_quota(engine, app->profiles[0], 4, NULL);
    settle();
    CHECK(report(app, "1", EXECUTOR_DRAINING, false));
    CHECK_TEXT(counts(app), "granted 3, running 0, draining 1");
    engine_set_quota(engine, app->profiles[0], 3, NULL);
    settle();
    CHECK_TEXT(counts(app), "granted 2, running 0, draining 1");
    tear_down();
}

static void a_lowered_limit_kills_unless_it_is_mended_in_time(void)
{
    set_up(4);
    configure();
    struct app *slow = SUBMIT("slow", 4, .cores = 1);
    set_capacity(1);
    CHECK_INT(with_deadline(slow), 3);
    engine_set_time(engine, engine_now(engine) + DRAIN_TIMEOUT_MS - 1);
    pass_time(0);
    set_capacity(3);
    pass_time(1);
    CHECK_INT(killed(slow), 1);
    CHECK_INT(with_deadline(slow), 0);
    tear_down();
}

static void a_resume_lifts_the_deadlines_of_a_forced_hold(void)
{
    set_up(2);
    configure();
    struct app *app = SUBMIT("app", 2, .cores = 1);
    hold(app, false);
    hold(app, true);
    CHECK_INT(with_deadline(app), 2);
    resume(app);
    CHECK_INT(with_deadline(app), 0);
    tear_down();
}

static void set_up_manuals_config(void)
{
    set_up(400);
    amounts_set(&settings->capacity, "memory", GIB(1600));
    amounts_set(&settings->capacity, "gpu", 16);
    struct queue_settings *etl = add_queue(settings, "etl");
    amounts_set(&etl->guaranteed, "cpu", CORES(200));
    etl->weight = 2;
    add_queue(settings, "ml");
    add_queue(settings, "ml.research");
    amounts_set(&add_queue(settings, "ml.serving")->guaranteed, "gpu", 4);
    configure();
}

static void a_guarantee_of_gpus_brings_its_part_of_the_memory(void)
{
    set_up_manuals_config();
    struct app *etl = SUBMIT("etl", 50, .queue = "etl", .cores = 4, .gib = 32);
    struct app *serving = SUBMIT("serving", 4, .queue = "ml.serving", .gib = 64, .gpus = 1);
    CHECK_INT(with_deadline(etl), 8);
    let_drain();
    CHECK_INT(granted(serving), 4);
    CHECK_INT(granted(etl), 42);
    tear_down();
}

static void a_guarantee_that_names_a_resource_wins_over_one_that_only_covers_it(void)
{
    set_up(8);
    amounts_set(&settings->capacity, "gpu", 4);
    guarantee("cores", 8);
    amounts_set(&add_queue(settings, "gpus")->guaranteed, "gpu", 2);
    configure();
    struct app *all = SUBMIT("all", 4, .queue = "cores", .gpus = 1);
    struct app *owner = SUBMIT("owner", 2, .queue = "gpus", .gpus = 1);
    CHECK_INT(with_deadline(all), 2);
    let_drain();
    pass_time(DAY_MS);
    CHECK_TEXT(counts(owner), "granted 2, running 2, draining 0");
    tear_down();
}

static void guarantees_that_both_only_cover_a_resource_share_it_by_their_fractions(void)
{
    set_up(100);
    amounts_set(&settings->capacity, "memory", GIB(12));
    amounts_set(&settings->capacity, "gpu", 100);
    settings->reclaim =
        (struct reclaim_settings){{.reasons = RECLAIM_GUARANTEE}, true, false, false};
    guarantee("cores", 90);
    amounts_set(&add_queue(settings, "gpus")->guaranteed, "gpu", 45);
    configure();
    struct app *first = SUBMIT("first", 12, .queue = "cores", .gib = 1);
    struct app *second = SUBMIT("second", 12, .queue = "gpus", .gib = 1, .gpus = 1);
    let_drain();
    CHECK_INT(granted(first), 8);
    CHECK_INT(granted(second), 4);
    tear_down();
}

static void a_guarantee_comes_back_at_once_after_giving_way(void)
{
    set_up(8);
    amounts_set(&settings->capacity, "gpu", 8);
    add_queue(settings, "a");
    amounts_set(&add_queue(settings, "b")->guaranteed, "gpu", 8);
    configure();
    struct app *trainer = SUBMIT("trainer", 8, .queue = "b", .gpus = 1);
    struct app *sibling = SUBMIT("sibling", 8, .queue = "b", .priority = 1);
    let_drain();
    CHECK_INT(granted(trainer), 0);
    SUBMIT("borrower", 8, .queue = "a");
    finish(sibling);
    CHECK_INT(granted(trainer), 8);
    tear_down();
}

static void set_running(struct app *app, int from, int to)
{
    char id[16];
    for (int i = from; i <= to; i++)
        CHECK(report(app, text_format(id, sizeof id, "%d", i), EXECUTOR_RUNNING, false));
}

static void set_lost(const struct app *silent)
{
    engine_set_time(engine, engine_now(engine) + 2 * MINUTE_MS);
    each_app (app, engine)
        if (app != silent)
            engine_contact(engine, app);
    settle();
    CHECK_INT(app_state(silent), APP_LOST);
}

static void a_guarantee_does_not_wait_for_a_lost_driver_while_others_borrow(void)
{
    for (int lost_first = 0; lost_first < 2; lost_first++) {
        set_up_lender(6, 1);
        struct app *live = SUBMIT("live", 2, .queue = "a");
        struct app *silent = SUBMIT("silent", 4, .queue = "a", .allocator = "external");
        set_running(silent, 1, 4);
        if (lost_first)
            set_lost(silent);
        struct app *owner = SUBMIT("owner", 1, .queue = "b");
        if (!lost_first)
            set_lost(silent);
        CHECK_INT(with_deadline(live), 1);
        let_drain();
        CHECK_INT(granted(owner), 1);
        tear_down();
    }
}

static void explain_names_the_borrowers_that_cannot_be_killed(void)
{
    for (int cannot_drain = 0; cannot_drain < 2; cannot_drain++) {
        set_up_lender(2, 2);
        struct app *borrower = SUBMIT("borrower", 2, .queue = "a", .allocator = "external",
                                      .cannot_drain = cannot_drain);
        set_running(borrower, 1, 2);
        struct explanation why;
        engine_explain(engine, SUBMIT("owner", 2, .queue = "b")->profiles[0], &why);
        CHECK(why.unkillable_count == 1 && why.unkillable[0] == borrower);
        tear_down();
    }
}

static void an_overrun_drains_only_the_app_that_ran_it(void)
{
    set_up(20);
    amounts_set(&add_queue(settings, "a")->max, "cpu", CORES(5));
    add_queue(settings, "b");
    configure();
    struct app *good = SUBMIT("good", 14, .queue = "b"), *held = SUBMIT("held", 1, .queue = "b");
    struct app *greedy = SUBMIT("greedy", 5, .queue = "a", .allocator = "external");
    hold(held, false);
    set_running(greedy, 1, 20);
    pass_time(HOUR_MS);
    CHECK_TEXT(counts(good), "granted 14, running 14, draining 0");
    CHECK_INT(with_deadline(held) + killed(held), 0);
    CHECK_TEXT(counts(greedy), "granted 5, running 5, draining 15");
    CHECK_INT(engine_queue(engine, "a")->account.charged.of[RESOURCE_CPU], CORES(20));
    tear_down();
}

static void an_overrun_keeps_no_other_queue_from_growing(void)
{
    set_up_lender(20, 15);
    struct app *greedy = SUBMIT("greedy", 5, .queue = "a", .allocator = "external");
    struct app *good = SUBMIT("good", 15, .queue = "b");
    set_running(greedy, 1, 20);
    finish(good);
    let_die();
    CHECK_TEXT(counts(SUBMIT("next", 15, .queue = "b")), "granted 15, running 15, draining 0");
    CHECK_CONTAINS(counts(greedy), "draining 15");
    tear_down();
}

static void force_takes_single_executors_before_a_whole_min(void)
{
    for (int by_limit = 0; by_limit < 2; by_limit++) {
        set_up_lender(10, 2);
        struct app *gang = SUBMIT("gang", 6, .queue = "a", .min = 6);
        struct app *elastic = SUBMIT("elastic", 4, .queue = "a");
        if (by_limit)
            set_capacity(9);
        else
            SUBMIT("owner", 1, .queue = "b");
        CHECK_TEXT(counts(gang), "granted 6, running 6, draining 0");
        CHECK_TEXT(counts(elastic), "granted 3, running 3, draining 1");
        tear_down();
    }
}

static void a_guarantee_forces_nothing_for_its_sibling(void)
{
    set_up(8);
    add_queue(settings, "etl");
    add_queue(settings, "ml");
    add_queue(settings, "ml.research");
    guarantee("ml.serving", 4);
    configure();
    struct app *etl = SUBMIT("etl", 8, .queue = "etl");
    SUBMIT("research", 4, .queue = "ml.research");
    pass_time(DAY_MS);
    CHECK_TEXT(counts(etl), "granted 4, running 4, draining 4");
    CHECK_INT(with_deadline(etl) + killed(etl), 0);
    tear_down();
}

static void a_later_forced_hold_does_not_make_a_guarantee_wait_longer(void)
{
    set_up_lender(4, 2);
    struct app *held = SUBMIT("held", 2, .queue = "a", .priority = 1);
    struct app *borrower = SUBMIT("borrower", 2, .queue = "a");
    SUBMIT("owner", 2, .queue = "b");
    pass_time(DRAIN_TIMEOUT_MS - 1);
    hold(held, true);
    pass_time(1);
    CHECK_INT(killed(borrower), 2);
    tear_down();
}

static void the_reason_says_what_keeps_the_room_from_a_claim(void)
{
    set_up(2);
    configure();
    struct app *holder = SUBMIT("holder", 2, .cores = 1);
    report_use(holder, "1", true, 0);
    report_use(holder, "2", true, 0);
    CHECK_CONTAINS(reason(SUBMIT("urgent", 2, .priority = 1)), "pinned");
    tear_down();
}

int main(void)
{
    RUN(share_and_priority_never_kill);
    RUN(a_guarantee_kills_at_drain_timeout_and_its_share_beyond_does_not);
    RUN(a_queue_chooses_its_reasons_and_which_are_forced);
    RUN(a_young_executor_gives_way_only_to_force);
    RUN(victims_go_idle_first_then_least_cached_then_newest_and_pinned_last);
    RUN(a_pinned_executor_stays_through_every_graceful_cause);
    RUN(a_guarantee_takes_pinned_and_then_protected_executors_last);
    RUN(an_app_that_cannot_drain_is_evicted_idle_at_once_and_busy_at_drain_timeout);
    RUN(a_guarantee_puts_a_deadline_on_a_graceful_drain_and_lifts_it_when_it_leaves);
    RUN(a_borrower_gives_way_before_a_drain_within_a_guarantee_is_killed);
    RUN(a_guarantee_does_not_force_a_preemption_inside_its_own_queue);
    RUN(a_guarantee_kills_nothing_for_executors_that_the_quota_does_not_allow_yet);
    RUN(a_lower_quota_takes_back_the_grant_that_drains_now_count_against);
    RUN(a_lowered_limit_kills_unless_it_is_mended_in_time);
    RUN(a_resume_lifts_the_deadlines_of_a_forced_hold);
    RUN(a_guarantee_of_gpus_brings_its_part_of_the_memory);
    RUN(a_guarantee_that_names_a_resource_wins_over_one_that_only_covers_it);
    RUN(guarantees_that_both_only_cover_a_resource_share_it_by_their_fractions);
    RUN(a_guarantee_comes_back_at_once_after_giving_way);
    RUN(a_guarantee_does_not_wait_for_a_lost_driver_while_others_borrow);
    RUN(explain_names_the_borrowers_that_cannot_be_killed);
    RUN(an_overrun_drains_only_the_app_that_ran_it);
    RUN(an_overrun_keeps_no_other_queue_from_growing);
    RUN(force_takes_single_executors_before_a_whole_min);
    RUN(a_guarantee_forces_nothing_for_its_sibling);
    RUN(a_later_forced_hold_does_not_make_a_guarantee_wait_longer);
    RUN(the_reason_says_what_keeps_the_room_from_a_claim);
    return tap_done();
}
