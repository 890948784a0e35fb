/* Reasons that must not send an operator the wrong way. */
#include "rig.h"
#include "tap.h"

static void say_pending(const char *app, enum observation_kind kind, const char *message)
{
    const struct observation seen = {.kind = kind, .app = app, .executor = "1", .message = message};
    engine_observe(engine, "direct", &seen);
    settle();
}

static void an_app_whose_pods_are_all_unschedulable_is_told_so(void)
{
    set_up(4);
    add_queue(settings, "a");
    add_queue(settings, "b");
    configure();
    SUBMIT("b", 2, .queue = "b");
    launches_hang = true;
    struct app *a = SUBMIT("a", 9, .queue = "a");
    say_pending("a", OBSERVED_PENDING, "Unschedulable: no nodes");
    CHECK_TEXT(reason(a), "none of its executors has started: Unschedulable: no nodes");
    say_pending("a", OBSERVED_QUEUED, "it waits its turn");
    CHECK_CONTAINS(reason(a), "at its share");
    say_pending("a", OBSERVED_PENDING, "Unschedulable: no nodes");
    observe(a, "2", OBSERVED_STARTED, 0);
    CHECK_CONTAINS(reason(a), "at its share");
    tear_down();
}

static void a_limit_is_still_named_beside_pods_that_do_not_start(void)
{
    set_up(4);
    configure();
    launches_hang = true;
    struct app *a = SUBMIT("a", 9, .cores = 1);
    say_pending("a", OBSERVED_PENDING, "Unschedulable");
    CHECK_TEXT(reason(a), "none of its executors has started: Unschedulable; also, the cluster "
                          "is at its capacity of 4 cpu");
    tear_down();
}

static void a_reclaimed_app_is_not_told_that_others_hold_what_it_still_drains(void)
{
    set_up(4);
    add_queue(settings, "a");
    guarantee("b", 4);
    configure();
    struct app *a = SUBMIT("a", 4, .queue = "a");
    SUBMIT("b", 4, .queue = "b");
    CHECK_TEXT(reason(a),
               "the cpu that its 4 draining executors hold in the cluster goes to other apps");
    let_drain();
    CHECK_CONTAINS(reason(a), "taken by apps that cannot be made to give it up");
    tear_down();
}

static void an_app_that_is_owed_room_is_told_the_one_thing_that_keeps_it(void)
{
    set_up(4);
    settings->reclaim.rules.min_runtime_ms = HOUR_MS;
    settings->reclaim.has_min_runtime = true;
    configure();
    SUBMIT("young", 4, .cores = 1);
    CHECK_TEXT(reason(SUBMIT("a", 2, .cores = 1)),
               "it is owed more cpu, which is held in queue default by executors that have not "
               "yet run for min_runtime");
    tear_down();

    set_up(4);
    configure();
    SUBMIT("rigid", 4, .cannot_drain = true);
    CHECK_TEXT(
        reason(SUBMIT("a", 2, .cores = 1)),
        "it is owed more cpu, which is held in queue default by executors that cannot drain");
    tear_down();
}

int main(void)
{
    RUN(an_app_that_is_owed_room_is_told_the_one_thing_that_keeps_it);
    RUN(an_app_whose_pods_are_all_unschedulable_is_told_so);
    RUN(a_limit_is_still_named_beside_pods_that_do_not_start);
    RUN(a_reclaimed_app_is_not_told_that_others_hold_what_it_still_drains);
    return tap_done();
}
