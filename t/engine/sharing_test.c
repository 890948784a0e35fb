/* Who gets the room: guarantees, weights, priorities, limits and reclaim. */
#include "base/text.h"
#include "base/units.h"
#include "engine/explain.h"
#include "rig.h"
#include "tap.h"

static void a_guarantee_takes_back_lent_room_idle_executors_first(void)
{
    set_up(9);
    add_queue(settings, "a");
    guarantee("b", 5);
    configure();
    struct app *a = SUBMIT("a", 9, .queue = "a", .min = 2);
    report(a, "2", EXECUTOR_RUNNING, true);
    report(a, "4", EXECUTOR_RUNNING, true);
    struct app *b = SUBMIT("b", 5, .queue = "b");
    CHECK_TEXT(executors_in(a, EXECUTOR_DRAINING), "2 4 7 8 9");
    CHECK_INT(granted(b), 0);
    CHECK_CONTAINS(reason(b), "room for 5 more is on its way");
    observe(a, "4", OBSERVED_EXITED, 0);
    CHECK_TEXT(counts(b), "granted 1, running 1, draining 0");
    let_drain();
    CHECK_TEXT(counts(a), "granted 4, running 4, draining 0");
    CHECK_TEXT(counts(b), "granted 5, running 5, draining 0");
    CHECK_INT(settle(), 0);
    tear_down();
}

static void a_stream_of_small_apps_does_not_starve_a_large_executor(void)
{
    char id[16];
    set_up(16);
    configure();
    for (int i = 0; i < 16; i++)
        SUBMIT(text_format(id, sizeof id, "small-%d", i), 1, .cores = 1);
    struct app *large = SUBMIT("large", 1, .cores = 16), *late = NULL;
    for (int i = 0; i < 16; i++) {
        CHECK_INT(granted(large), 0);
        if (late)
            CHECK_CONTAINS(reason(late), "saved up for an app that is ahead");
        finish(engine_app(engine, text_format(id, sizeof id, "small-%d", i)));
        late = SUBMIT(text_format(id, sizeof id, "late-%d", i), 1, .cores = 1);
    }
    CHECK_INT(granted(large), 1);
    tear_down();
}

static void saving_up_leaves_other_resources_to_others(void)
{
    set_up(10);
    amounts_set(&settings->capacity, "gpu", 1);
    configure();
    SUBMIT("first", 1, .gpus = 1);
    SUBMIT("second", 1, .gpus = 1, .cores = 2);
    CHECK_INT(granted(SUBMIT("plain", 100, .cores = 1)), 7);
    tear_down();
}

static void no_room_is_kept_for_a_min_that_guarantees_in_use_rule_out(void)
{
    set_up(100);
    add_queue(settings, "a");
    guarantee("b", 20);
    add_queue(settings, "c");
    configure();
    SUBMIT("steady", 20, .queue = "b");
    struct app *gang = SUBMIT("gang", 90, .queue = "a", .min = 90);
    CHECK_CONTAINS(reason(gang), "does not fit beside what other queues use of their guarantees");
    CHECK_INT(granted(SUBMIT("small", 99, .queue = "c")), 80);
    tear_down();
}

static void a_user_at_the_limit_does_not_hold_up_the_line(void)
{
    set_up(10);
    amounts_set(&settings->capacity, "gpu", 1);
    amounts_set(&add_queue(settings, "q")->user_max, "cpu", CORES(6));
    configure();
    struct app *trainer = SUBMIT("trainer", 2, .gpus = 1, .priority = 9);
    struct app *low = SUBMIT("low", 99, .cores = 1);
    struct app *middle = SUBMIT("middle", 99, .user = "bo", .priority = 5);
    let_drain();
    CHECK_INT(granted(trainer), 1);
    CHECK_INT(granted(middle), 6);
    CHECK_INT(granted(low), 3);
    tear_down();
}

static void a_limit_for_each_user_spans_their_apps(void)
{
    set_up(100);
    amounts_set(&add_queue(settings, "ml")->user_max, "gpu", 8);
    add_queue(settings, "ml.a");
    add_queue(settings, "ml.b");
    configure();
    struct app *one = SUBMIT("one", 8, .queue = "ml.a", .gpus = 1);
    struct app *two = SUBMIT("two", 8, .queue = "ml.a", .gpus = 1);
    struct app *three = SUBMIT("three", 8, .queue = "ml.b", .gpus = 1);
    CHECK_INT(granted(one) + granted(two) + granted(three), 8);
    CHECK_TEXT(reason(three), "user ann in queue ml is at its limit of 8 gpu");
    CHECK_INT(granted(SUBMIT("other", 8, .queue = "ml.a", .gpus = 1, .user = "bo")), 8);
    tear_down();
}

static void apps_over_a_users_count_wait_in_order(void)
{
    set_up(10);
    add_queue(settings, "q")->user_apps = 1;
    configure();
    struct app *first = SUBMIT("first", 1, .cores = 1), *second = SUBMIT("z", 1, .cores = 1);
    struct app *third = SUBMIT("a", 1, .cores = 1);
    CHECK_CONTAINS(app_reason(second), "limit of 1 apps");
    finish(first);
    CHECK_INT(granted(second), 1);
    CHECK_INT(app_state(third), APP_WAITING);
    tear_down();
}

static void admit_all_but_z(void *context, const struct app *app, struct admit_advice *advice)
{
    int *asked = context;
    ++*asked;
    if (text_equal(app->id, "z") && app_has_ended(engine_app(engine, "first")))
        advice->verdict = ADMIT_WAIT;
}

static void a_free_place_wakes_one_waiting_app_at_a_time(void)
{
    char id[16];
    int asked = 0;
    set_up(10);
    add_queue(settings, "q")->user_apps = 1;
    configure();
    engine_set_advisor(engine, &(struct advisor){&asked, .admit = admit_all_but_z});
    struct app *first = SUBMIT("first", 1, .cores = 1);
    SUBMIT("z", 1, .cores = 1);
    for (int i = 0; i < 20; i++)
        SUBMIT(text_format(id, sizeof id, "later-%d", i), 1, .cores = 1);
    asked = 0;
    engine_finish(engine, first, OUTCOME_SUCCEEDED, "done", "ann");
    engine_decide(engine);
    engine_committed(engine, NULL, NULL);
    CHECK_INT(asked, 2);
    CHECK_INT(app_state(engine_app(engine, "z")), APP_WAITING);
    CHECK_INT(app_state(engine_app(engine, "later-0")), APP_RUNNING);
    tear_down();
}

static void queues_share_by_weight_at_each_level(void)
{
    set_up(36);
    add_queue(settings, "etl")->weight = 2;
    add_queue(settings, "ml");
    add_queue(settings, "ml.a")->weight = 3;
    add_queue(settings, "ml.b");
    configure();
    struct app *b = SUBMIT("b", 99, .queue = "ml.b");
    CHECK_INT(granted(b), 36);
    struct app *a = SUBMIT("a", 99, .queue = "ml.a"), *etl = SUBMIT("etl", 99, .queue = "etl");
    let_drain();
    CHECK_INT(granted(etl), 24);
    CHECK_INT(granted(a), 9);
    CHECK_INT(granted(b), 3);
    CHECK_CONTAINS(reason(etl), "queue etl is at its share");
    tear_down();
}

/* The worked example of Ghodsi et al., "Dominant Resource Fairness" (NSDI 2011). */
static void shares_are_of_the_dominant_resource(void)
{
    set_up(9);
    amounts_set(&settings->capacity, "memory", GIB(18));
    add_queue(settings, "a");
    add_queue(settings, "b");
    configure();
    struct app *a = SUBMIT("a", 99, .queue = "a", .cores = 1, .gib = 4);
    struct app *b = SUBMIT("b", 99, .queue = "b", .cores = 3, .gib = 1);
    let_drain();
    CHECK_INT(granted(a), 3);
    CHECK_INT(granted(b), 2);
    tear_down();
}

/* docs/sharing.md, "An example". */
static void the_example_in_the_manual(void)
{
    set_up(12);
    amounts_set(&settings->capacity, "memory", GIB(48));
    add_queue(settings, "etl");
    add_queue(settings, "ml");
    guarantee("web", 4);
    configure();
    struct app *etl = SUBMIT("etl", 99, .queue = "etl", .cores = 2, .gib = 2);
    CHECK_INT(granted(etl), 6);

    struct app *ml = SUBMIT("ml", 99, .queue = "ml", .cores = 1, .gib = 8);
    CHECK_TEXT(counts(etl), "granted 4, running 4, draining 2");
    CHECK_INT(with_deadline(etl), 0);
    let_drain();
    CHECK_INT(granted(ml), 4);

    struct app *web = SUBMIT("web", 1, .queue = "web", .cores = 4, .gib = 8);
    CHECK_TEXT(counts(etl), "granted 2, running 2, draining 2");
    CHECK_INT(with_deadline(etl), 2);
    let_drain();
    CHECK_INT(granted(web), 1);
    CHECK_TEXT(counts(ml), "granted 4, running 4, draining 0");

    ask(ml, SOURCE_INFERRED, 3);
    report(ml, "1", EXECUTOR_GONE, false);
    let_drain();
    ask(ml, SOURCE_INFERRED, 99);
    CHECK_INT(granted(ml), 3);
    CHECK_CONTAINS(reason(etl), "has 1 of its 12 cpu free, which is being saved up");
    tear_down();
}

static void a_childs_guarantee_holds_against_the_whole_tree(void)
{
    set_up(10);
    add_queue(settings, "etl")->weight = 100;
    add_queue(settings, "ml");
    add_queue(settings, "ml.research");
    guarantee("ml.serving", 4);
    configure();
    struct app *etl = SUBMIT("etl", 99, .queue = "etl");
    struct app *research = SUBMIT("research", 99, .queue = "ml.research");
    let_drain();
    struct app *serving = SUBMIT("serving", 99, .queue = "ml.serving");
    let_drain();
    CHECK_INT(granted(serving), 4);
    CHECK_INT(granted(etl), 6);
    CHECK_INT(granted(research), 0);
    tear_down();
}

static void no_queue_is_taken_below_its_guarantee(void)
{
    set_up(10);
    guarantee("a", 8);
    add_queue(settings, "b")->weight = 10;
    configure();
    struct app *a = SUBMIT("a", 10, .queue = "a"),
               *b = SUBMIT("b", 10, .queue = "b", .priority = 9);
    let_drain();
    CHECK_INT(granted(a), 8);
    CHECK_INT(granted(b), 2);
    tear_down();
}

static void in_a_queue_priority_comes_first_and_a_tie_keeps_the_incumbent(void)
{
    set_up(9);
    configure();
    struct app *old = SUBMIT("old", 99, .cores = 1), *peer = SUBMIT("peer", 99, .cores = 1);
    let_drain();
    CHECK_INT(granted(old), 5);
    CHECK_INT(granted(peer), 4);
    struct app *urgent = SUBMIT("urgent", 7, .priority = 1);
    let_drain();
    CHECK_INT(granted(urgent), 7);
    CHECK_INT(granted(old), 1);
    CHECK_INT(granted(peer), 1);
    tear_down();
}

static void min_is_all_or_nothing_in_both_directions(void)
{
    set_up(10);
    configure();
    struct app *gang = SUBMIT("gang", 8, .min = 8), *peer = SUBMIT("peer", 4, .min = 4);
    CHECK_TEXT(counts(gang), "granted 8, running 8, draining 0");
    CHECK_INT(granted(peer), 0);
    SUBMIT("urgent", 3, .priority = 1);
    CHECK_TEXT(counts(gang), "granted 0, running 0, draining 8");
    let_drain();
    CHECK_CONTAINS(reason(gang),
                   "has 7 of its 10 cpu free, which is being saved up until there is 8");
    CHECK(!SUBMIT("never", 1, .min = 11));
    CHECK_CONTAINS(error.message,
                   "its min of 11 needs 11 cpu, and the limit for the cluster is 10");
    tear_down();
}

static void nothing_drains_unless_it_makes_enough_room(void)
{
    set_up(8);
    configure();
    SUBMIT("stuck", 4, .cannot_drain = true);
    struct app *willing = SUBMIT("willing", 4, .cores = 1);
    struct app *large = SUBMIT("large", 1, .cores = 6, .priority = 1);
    CHECK_TEXT(counts(willing), "granted 4, running 4, draining 0");
    CHECK_INT(granted(large), 0);
    tear_down();
}

static void protect_the_first(void *context, const struct app *app, struct rank_advice *advice)
{
    (void)context;
    advice->rank.protect = app->arrival == 1;
}

static void a_protected_app_is_not_reclaimed(void)
{
    set_up(4);
    configure();
    engine_set_advisor(engine, &(struct advisor){.rank = protect_the_first});
    struct app *stream = SUBMIT("stream", 4, .cores = 1),
               *urgent = SUBMIT("urgent", 4, .priority = 9);
    CHECK_TEXT(counts(stream), "granted 4, running 4, draining 0");
    struct explanation why;
    engine_explain(engine, urgent->profiles[0], &why);
    CHECK(why.rival == stream && why.limit == &engine_queue(engine, "")->account);
    CHECK_TEXT(why.resource, "cpu");
    engine_explain(engine, SUBMIT("later", 1, .cores = 1)->profiles[0], &why);
    CHECK_INT(why.place, 2);
    CHECK_INT(why.line, 2);
    tear_down();
}

static void a_grant_is_kept_for_a_driver_that_is_slow_to_use_it(void)
{
    set_up(4);
    configure();
    struct app *a = SUBMIT("a", 4, .allocator = "external"),
               *b = SUBMIT("b", 4, .allocator = "external");
    pass_time(MINUTE_MS);
    CHECK_INT(granted(a), 4);
    CHECK(!report(b, "1", EXECUTOR_LAUNCHING, false));
    CHECK_INT(error.kind, ERROR_NO_ROOM);
    tear_down();
}

static void cap_and_fail(void *context, const struct profile *profile, struct scale_advice *advice)
{
    (void)context;
    (void)profile;
    *advice = (struct scale_advice){0, 0, .failed = true, .cap_policy = "p", .reason = "p.lua:8"};
}

static void refusals_and_reasons_tell_the_whole_cause(void)
{
    set_up(8);
    struct names *allocators = &add_queue(settings, "a")->allocators;
    names_add(allocators, "deployment");
    names_add(allocators, "direct");
    configure();
    CHECK(!SUBMIT("refused", 1, .allocator = "external"));
    CHECK_CONTAINS(error.message, "it takes deployment, direct");
    struct app *app = SUBMIT("app", 3, .cores = 3);
    CHECK_TEXT(reason(app), "the cluster is at its capacity of 8 cpu: 2 is left, and it needs 3");
    engine_set_advisor(engine, &(struct advisor){.scale = cap_and_fail});
    settle();
    CHECK_TEXT(reason(app), "policy p caps it at 0, and a policy is failing: p.lua:8");
    tear_down();
}

static void settings_that_cannot_be_kept_are_refused(void)
{
    set_up(4);
    guarantee("a", 3);
    guarantee("b", 2);
    CHECK(!engine_configure(engine, settings, &error));
    CHECK_CONTAINS(error.message, "the guarantees in the cluster come to 5 cpu, but it has only 4");
    tear_down();

    set_up(4);
    amounts_set(&add_queue(settings, "ml")->guaranteed, "gpu", 4);
    CHECK(!engine_configure(engine, settings, &error));
    CHECK_CONTAINS(error.message, "queue ml is guaranteed gpu, which nothing limits");
    tear_down();
}

int main(void)
{
    RUN(a_grant_is_kept_for_a_driver_that_is_slow_to_use_it);
    RUN(a_guarantee_takes_back_lent_room_idle_executors_first);
    RUN(a_stream_of_small_apps_does_not_starve_a_large_executor);
    RUN(saving_up_leaves_other_resources_to_others);
    RUN(no_room_is_kept_for_a_min_that_guarantees_in_use_rule_out);
    RUN(a_user_at_the_limit_does_not_hold_up_the_line);
    RUN(a_free_place_wakes_one_waiting_app_at_a_time);
    RUN(the_example_in_the_manual);
    RUN(a_limit_for_each_user_spans_their_apps);
    RUN(apps_over_a_users_count_wait_in_order);
    RUN(queues_share_by_weight_at_each_level);
    RUN(shares_are_of_the_dominant_resource);
    RUN(a_childs_guarantee_holds_against_the_whole_tree);
    RUN(no_queue_is_taken_below_its_guarantee);
    RUN(in_a_queue_priority_comes_first_and_a_tie_keeps_the_incumbent);
    RUN(min_is_all_or_nothing_in_both_directions);
    RUN(nothing_drains_unless_it_makes_enough_room);
    RUN(a_protected_app_is_not_reclaimed);
    RUN(refusals_and_reasons_tell_the_whole_cause);
    RUN(settings_that_cannot_be_kept_are_refused);
    return tap_done();
}
