/* Executors that somebody else makes: how they are let through, adopted and taken away. */
#include "base/text.h"
#include "base/units.h"
#include "engine/explain.h"
#include "rig.h"
#include "tap.h"

/* It is not put to the policies until the next pass. */
#define GATED(id, ...)                                                                             \
    engine_register(engine, describe(id, (struct spec){.allocator = "gated", __VA_ARGS__}), &error)

static struct admit_advice admit_says;
static struct scale_advice scale_says;

static void advise_admit(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const struct app *app,
                         struct admit_advice *advice)
{
    advice->verdict = admit_says.verdict;
    if (*admit_says.queue)
        text_copy(advice->queue, sizeof advice->queue, admit_says.queue);
}

static void advise_scale(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const struct profile *profile,
                         struct scale_advice *advice)
{
    *advice = scale_says;
}

static void set_policy(struct admit_advice admit, int cap, int floor)
{
    admit_says = admit;
    scale_says = (struct scale_advice){.cap = cap, .drain_cap = cap, .floor = floor};
    engine_set_advisor(engine, &(struct advisor){.admit = advise_admit, .scale = advise_scale});
    settle();
}

static void set_cap(int cap)
{
    set_policy((struct admit_advice){0}, cap, 0);
}

static const char *warning(const struct app *app)
{
    static struct explanation explanation;
    engine_explain(engine, app->profiles[0], &explanation);
    return explanation.warning;
}

static bool is_asked_to(enum action_kind kind, const struct app *app, const char *executor)
{
    return engine_confirm_action(engine, kind, app->id, executor, app->hold_generation);
}

static void each_pod_passes_at_its_own_size(void)
{
    set_up(6);
    configure();
    struct app *app = GATED("a", .cores = 1);
    struct amounts large = {0};
    amounts_set(&large, "cpu", CORES(5));
    make_pods(app, 2, DEPARTURE_GRACEFUL);
    CHECK(engine_offer(
        engine, app, &(struct worker){"large", NULL, "0", &large, .departure = DEPARTURE_GRACEFUL},
        &error));
    ask(app, SOURCE_INFERRED, 100);
    CHECK(cores_in("") == 2 && !app_executor(app, "large"));
    observe(app, "p1", OBSERVED_EXITED, 0);
    CHECK(cores_in("") == 6 && app_executor(app, "large") && !app->profiles[0]->failures);
    CHECK_CONTAINS(reason(app), "no more of its pods wait");

    CHECK(engine_offer(engine, app,
                       &(struct worker){"new", NULL, "1", &large, .departure = DEPARTURE_GRACEFUL},
                       &error));
    CHECK(amounts_equal(&app_profile(app, "1")->resources, &large));
    CHECK(!engine_offer(engine, app,
                        &(struct worker){"x", NULL, HEAD_ID, &large, .departure = DEPARTURE_FORCED},
                        &error));
    amounts_clear(&large);
    tear_down();
}

static void a_cap_drains_all_but_the_last_and_a_hold_that_too(void)
{
    set_up(10);
    configure();
    struct app *app = GATED("a", .head = 1);
    make_pods(app, 3, DEPARTURE_GRACEFUL);
    set_cap(2);
    CHECK(is_asked_to(ACTION_DRAIN, app, "p3") && !with_deadline(app));
    observe(app, "p2", OBSERVED_EXITED, 0);
    make_pods(app, 1, DEPARTURE_GRACEFUL);
    CHECK_TEXT(reason(app), "1 that still drain count against its cap");
    let_drain();
    set_cap(0);
    CHECK_TEXT(counts(app), "granted 0, running 1, draining 1");
    CHECK_CONTAINS(warning(app), "last executor");
    CHECK(hold(app, false));
    CHECK_TEXT(counts(app), "granted 0, running 0, draining 2");
    tear_down();
}

static void a_floor_does_not_apply(void)
{
    set_up(10);
    configure();
    struct app *app = GATED("a", .cores = 1);
    make_pods(app, 1, DEPARTURE_GRACEFUL);
    set_policy((struct admit_advice){0}, NO_COUNT, 5);
    CHECK(app->profiles[0]->target == 1);
    CHECK_CONTAINS(warning(app), "Damper makes no pods");
    tear_down();
}

static void a_job_whose_pods_all_wait_can_be_held(void)
{
    set_up(4);
    configure();
    struct app *rival = SUBMIT("rival", 4, .cannot_drain = true);
    struct app *job = GATED("job", .cannot_drain = true);
    job->shuffle = SHUFFLE_LOCAL;
    make_pods(job, 2, DEPARTURE_FORCED);
    CHECK(hold(job, false));
    finish(rival);
    let_drain();
    CHECK_TEXT(counts(job), "granted 0, running 0, draining 0");
    resume(job);
    CHECK(granted(job) == 2);
    tear_down();
}

static void a_job_is_left_to_finish_by_graceful_causes(void)
{
    set_up(4);
    configure();
    struct app *job = GATED("job", .cores = 1);
    make_pods(job, 8, DEPARTURE_FORCED);
    struct app *rival = SUBMIT("rival", 4, .cores = 1);
    CHECK_TEXT(counts(job), "granted 4, running 4, draining 0");
    observe(job, "p1", OBSERVED_EXITED, 0);
    observe(job, "p2", OBSERVED_EXITED, 0);
    observe(job, "p3", OBSERVED_EXITED, 0);
    CHECK(granted(rival) == 2 && granted(job) == 2);

    CHECK(hold(job, false));
    observe(job, "p4", OBSERVED_EXITED, 0);
    CHECK_TEXT(counts(job), "granted 0, running 1, draining 0");
    CHECK_CONTAINS(warning(job), "left to finish");
    CHECK(hold(job, true) && is_asked_to(ACTION_DRAIN, job, "p5") && with_deadline(job) == 1);
    resume(job); /* the pod is deleted already, with its deadline as the grace period */
    CHECK(with_deadline(job) == 1);
    tear_down();
}

static void a_pod_that_cannot_be_ended_stays_charged(void)
{
    set_up(4);
    guarantee("prod", 4);
    add_queue(settings, "adhoc");
    configure();
    struct app *job = GATED("job", .queue = "adhoc");
    make_pods(job, 4, DEPARTURE_NEVER);
    struct app *prod = SUBMIT("prod", 4, .queue = "prod");
    CHECK_CONTAINS(reason(prod), "can neither drain nor kill");
    CHECK(!hold(job, true));
    CHECK_CONTAINS(error.message, "would count as a failure");
    restart(engine_now(engine));
    job = engine_app(engine, "job");
    finish(job);
    CHECK(cores_in("adhoc") == 4 && !is_asked_to(ACTION_REMOVE, job, "p1"));
    observe(job, "p1", OBSERVED_EXITED, 0);
    CHECK(cores_in("prod") == 1);
    tear_down();
}

static void what_passed_ungated_beyond_the_grant_goes_by_force(void)
{
    set_up(10);
    configure();
    struct app *good = SUBMIT("good", 7, .cores = 1), *app = GATED("a", .cores = 1);
    pass_ungated(app, 5, DEPARTURE_FORCED);
    CHECK(with_deadline(app) == 2 && cores_in("") == 12 && !with_deadline(good));
    let_drain();
    finish(good);
    set_cap(4);
    pass_ungated(app, 3, DEPARTURE_FORCED);
    CHECK(with_deadline(app) == 2 && app->profiles[0]->running == 4);
    tear_down();
}

static void an_app_that_waits_or_is_rejected_is_charged_for_what_runs(void)
{
    set_up(10);
    add_queue(settings, "default");
    add_queue(settings, "ml");
    configure();
    set_policy((struct admit_advice){.verdict = ADMIT_WAIT}, NO_COUNT, 0);
    struct app *app = GATED("a", .head = 2);
    engine_adopt(engine, app, &(struct worker){HEAD_ID, .has_started = true}, &error);
    pass_ungated(app, 1, DEPARTURE_GRACEFUL);
    CHECK(app_state(app) == APP_WAITING && cores_in("default") == 3 && with_deadline(app) == 1);
    set_policy((struct admit_advice){.queue = "ml"}, NO_COUNT, 0);
    CHECK(cores_in("default") == 0 && cores_in("ml") == 3);

    set_cap(NO_COUNT);
    struct app *lost = GATED("lost", .queue = "nowhere");
    settle();
    CHECK(app_state(lost) == APP_REJECTED);
    pass_ungated(lost, 2, DEPARTURE_FORCED);
    CHECK(cores_in("default") == 2 && killed(lost) == 2);
    let_drain();
    CHECK(cores_in("") == 2);
    tear_down();
}

static void a_preexisting_job_gives_way_only_to_a_guarantee(void)
{
    set_up(6);
    guarantee("prod", 2);
    add_queue(settings, "adhoc");
    configure();
    struct app *old = GATED("old", .queue = "adhoc", .preexisting = true);
    pass_ungated(old, 4, DEPARTURE_GRACEFUL);
    make_pods(old, 2, DEPARTURE_GRACEFUL);
    CHECK_CONTAINS(reason(old), "does not grow");
    set_cap(1);
    CHECK(hold(old, false) && !hold(old, true));
    amounts_set(&settings->capacity, "cpu", CORES(3));
    configure();
    CHECK_TEXT(counts(old), "granted 0, running 4, draining 0");

    amounts_set(&settings->capacity, "cpu", CORES(6));
    configure();
    set_policy((struct admit_advice){.verdict = ADMIT_REJECT}, NO_COUNT, 0);
    struct app *rejected = GATED("rejected", .queue = "adhoc", .preexisting = true);
    pass_ungated(rejected, 2, DEPARTURE_FORCED);
    CHECK(app_state(rejected) == APP_RUNNING);
    CHECK_CONTAINS(app_reason(rejected), "would reject it");
    observe(rejected, "p7", OBSERVED_EXITED, 0);
    make_pods(rejected, 1, DEPARTURE_FORCED);
    finish(rejected);
    CHECK_TEXT(executors_in(rejected, EXECUTOR_RUNNING), "p8 p9");
    set_cap(NO_COUNT);
    struct app *prod = SUBMIT("prod", 5, .queue = "prod");
    CHECK(with_deadline(old) + with_deadline(rejected) == 2);
    let_drain();
    CHECK(granted(prod) == 2 && cores_in("adhoc") == 4);
    tear_down();
}

static void nobody_gives_way_for_a_preexisting_job(void)
{
    set_up(10);
    configure();
    struct app *good = SUBMIT("good", 8, .cores = 1);
    ask(good, SOURCE_OVERRIDE, 7); /* one drains gracefully, and must get no deadline */
    struct app *old = GATED("old", .preexisting = true);
    pass_ungated(old, 6, DEPARTURE_GRACEFUL);
    CHECK_TEXT(counts(good), "granted 7, running 7, draining 1");
    CHECK(cores_in("") == 14 && !with_deadline(good));
    let_drain();
    restart(engine_now(engine));
    good = engine_app(engine, "good");
    CHECK_TEXT(counts(good), "granted 7, running 7, draining 0");

    amounts_set(&settings->capacity, "cpu", CORES(5));
    configure();
    CHECK(with_deadline(good) == 2 && !with_deadline(engine_app(engine, "old")));
    amounts_set(&settings->capacity, "cpu", CORES(10));
    configure();
    CHECK(!with_deadline(good));
    tear_down();
}

static void nobody_gives_way_for_a_head_that_passed_ungated_or_grew(void)
{
    set_up(10);
    configure();
    struct app *grown = GATED("grown", .head = 1), *good = SUBMIT("good", 9, .cores = 1);
    struct amounts size = {0};
    amounts_set(&size, "cpu", CORES(4));
    engine_observe(engine, "gated",
                   &(struct observation){OBSERVED_SIZE, grown->id, HEAD_ID, .resources = &size});
    settle();
    CHECK(cores_in("") == 13 && app_state(grown) == APP_RUNNING);
    CHECK_TEXT(counts(good), "granted 9, running 9, draining 0");

    struct app *app = GATED("a", .head = 3);
    CHECK(engine_adopt(engine, app, &(struct worker){HEAD_ID, .has_started = true}, &error));
    pass_ungated(app, 2, DEPARTURE_FORCED);
    CHECK(cores_in("") == 18 && with_deadline(app) == 2);
    CHECK_TEXT(counts(good), "granted 9, running 9, draining 0");
    amounts_clear(&size);
    tear_down();
}

static void nobody_else_gives_way_for_a_worker_that_grew(void)
{
    set_up(10);
    configure();
    struct app *good = SUBMIT("good", 8, .cores = 1), *app = GATED("a", .head = 0);
    pass_ungated(app, 2, DEPARTURE_FORCED);
    CHECK(cores_in("") == 10 && !with_deadline(app));
    struct amounts size = {0};
    amounts_set(&size, "cpu", CORES(4));
    const char *id = owner_of(tree_first(&app->executors), struct executor, work.by_id)->id;
    engine_observe(engine, "gated",
                   &(struct observation){OBSERVED_SIZE, app->id, id, .resources = &size});
    settle();
    CHECK(cores_in("") == 13 && with_deadline(app) == 2);
    CHECK_TEXT(counts(good), "granted 8, running 8, draining 0");
    amounts_clear(&size);
    tear_down();
}

static void a_preexisting_job_cannot_pass_a_limit_by_evading_the_gate(void)
{
    set_up(3);
    configure();
    struct app *old = GATED("old", .preexisting = true);
    pass_ungated(old, 2, DEPARTURE_FORCED);
    struct worker worker = {"fits",
                            NULL,
                            "0",
                            &old->profiles[0]->resources,
                            DEPARTURE_FORCED,
                            .has_started = true,
                            .is_new = true};
    CHECK(engine_adopt(engine, old, &worker, &error));
    worker.id = "over";
    CHECK(engine_adopt(engine, old, &worker, &error));
    settle();
    CHECK_TEXT(executors_in(old, EXECUTOR_DRAINING), "over");
    CHECK(with_deadline(old) == 1 && old->profiles[0]->found == 2);
    tear_down();
}

static void an_added_profile_has_the_min_of_the_first_unless_that_cannot_fit(void)
{
    set_up(12);
    configure();
    struct app *app = GATED("a", .min = 3);
    settle();
    struct amounts large = {0};
    amounts_set(&large, "cpu", CORES(5));
    struct worker worker = {"s", NULL, "small", &app->profiles[0]->resources,
                            .departure = DEPARTURE_FORCED};
    CHECK(engine_offer(engine, app, &worker, &error));
    worker = (struct worker){"l", NULL, "large", &large, .departure = DEPARTURE_FORCED};
    CHECK(engine_offer(engine, app, &worker, &error));
    settle();
    CHECK(app_profile(app, "small")->min == 3);
    CHECK(app_profile(app, "large")->admission == PROFILE_ADMITTED);
    amounts_clear(&large);
    tear_down();
}

static void dampers_own_facts_are_stored_apart_from_the_operators(void)
{
    set_up(1);
    configure();
    CHECK(engine_put_fact(engine, OWN_FACT_PREFIX "gated", "1", 0, &error));
    CHECK(engine_changes(engine)->facts.count == 1);
    settle();
    CHECK(engine_own_fact(engine, OWN_FACT_PREFIX "gated"));
    CHECK(!engine_fact(engine, OWN_FACT_PREFIX "gated") && !engine_facts(engine)->count);
    tear_down();
}

int main(void)
{
    RUN(each_pod_passes_at_its_own_size);
    RUN(a_cap_drains_all_but_the_last_and_a_hold_that_too);
    RUN(a_floor_does_not_apply);
    RUN(a_job_whose_pods_all_wait_can_be_held);
    RUN(a_job_is_left_to_finish_by_graceful_causes);
    RUN(a_pod_that_cannot_be_ended_stays_charged);
    RUN(what_passed_ungated_beyond_the_grant_goes_by_force);
    RUN(an_app_that_waits_or_is_rejected_is_charged_for_what_runs);
    RUN(a_preexisting_job_gives_way_only_to_a_guarantee);
    RUN(nobody_gives_way_for_a_preexisting_job);
    RUN(nobody_gives_way_for_a_head_that_passed_ungated_or_grew);
    RUN(nobody_else_gives_way_for_a_worker_that_grew);
    RUN(a_preexisting_job_cannot_pass_a_limit_by_evading_the_gate);
    RUN(an_added_profile_has_the_min_of_the_first_unless_that_cannot_fit);
    RUN(dampers_own_facts_are_stored_apart_from_the_operators);
    return tap_done();
}
