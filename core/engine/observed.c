/* Observe mode: apps that Damper only watches, and what the config would have done to them.
 *
 * An observed app stays off the ledger, so the planner neither takes from it nor takes for it. It
 * is metered like any other. The policies are asked about it as usual, and their answers become its
 * verdict in place of a phase or a hold.
 *
 * judge_all() then sorts every pod that runs under at most one finding. The policies come first.
 * What they allow gets room in the order of arrival, first within the guarantees and then within
 * the limits, beside what the enforced apps are charged. The meter sums each finding over time. */
#include "base/text_table.h"
#include "engine/internal.h"
#include "engine/node_selection.h"

#define ONLY_OBSERVED "only observed"

const char *const finding_names[] = {"",     "observed", "refused", "delayed",
                                     "held", "capped",   "limited"};

static const struct {
    enum decision_kind event;
    const char *verb;
} wording[FINDING_KINDS] = {
    [FINDING_REFUSED] = {DECISION_WOULD_REFUSE, "refuse it"},
    [FINDING_DELAYED] = {DECISION_WOULD_DELAY, "have it wait"},
    [FINDING_HELD] = {DECISION_WOULD_HOLD, "hold it"},
    [FINDING_CAPPED] = {DECISION_WOULD_CAP, "cap it"},
    [FINDING_LIMITED] = {DECISION_WOULD_LIMIT, "limit it"},
};

/* ---- The mode ---- */

static void begin_observing(struct app *app)
{
    app->preexisting = true; /* which it will be, once its allocator enforces */
    app->verdict = app->phase == PHASE_ADMITTED ? FINDING_OBSERVED : FINDING_NONE;
    for (int owner = 0; owner < HOLD_OWNERS; owner++)
        hold_clear(&app->holds[owner]);
    app_each_profile (profile, app) {
        profile->override = NO_COUNT;
        profile->ungated = 0;
    }
}

/* Whatever its verdict was, it has been let in. */
static void stop_observing(struct app *app)
{
    app->verdict = FINDING_NONE;
    text_set(&app->verdict_by, NULL);
    text_set(&app->verdict_reason, NULL);
    if (app_has_ended(app))
        return;
    text_set(&app->reason, NULL);
    app->phase = app->queue ? PHASE_ADMITTED : PHASE_WAITING;
    app_each_with_head (profile, app) {
        profile->admission = PROFILE_ADMITTED;
        text_set(&profile->admission_reason, NULL);
        profile->target = profile->granted = profile->found = 0;
    }
    app_each_executor (executor, app)
        executor->profile->found += executor->state < EXECUTOR_DRAINING;
    app_each_with_head (profile, app)
        profile->target = profile->granted = app->queue ? profile->found : 0;
}

bool observed_follow_mode(const struct engine *engine, struct app *app)
{
    const struct allocator_settings *allocator =
        settings_allocator(engine_settings(engine), app->allocator);
    if (!allocator || allocator->can.is_passive == app->observed)
        return false;
    app->observed = allocator->can.is_passive;
    if (app->observed)
        begin_observing(app);
    else
        stop_observing(app);
    app_each_with_head (profile, app) /* it is not in the pool that it would have run in */
        text_set(&profile->pool,
                 selection_as_found(engine_settings(engine), profile, profile->pool));
    return true;
}

bool app_check_enforced(const struct app *app, const char *what, struct error *error)
{
    if (!app->observed)
        return true;
    return fail(error, ERROR_UNSUPPORTED,
                "app %s is " ONLY_OBSERVED ", so %s changes nothing: set mode = \"enforce\" in "
                "allocators.%s, and restart",
                app->id, what, app->allocator);
}

/* The other kinds say that Damper did something. */
bool observed_is_recorded(enum decision_kind kind)
{
    return kind >= DECISION_OBSERVED || kind == DECISION_REGISTERED || kind == DECISION_DEMAND ||
           kind == DECISION_FINISHED || kind == DECISION_TAKEN || kind == DECISION_FAILURE ||
           kind == DECISION_SUSPENDED || kind == DECISION_UNSUSPENDED;
}

/* ---- Verdicts ---- */

static void set_verdict(struct engine *engine, struct app *app, enum finding_kind verdict,
                        const char *by, const char *reason)
{
    if (verdict != app->verdict)
        app_mark_changed(engine, app);
    app->verdict = verdict;
    app_set_text(engine, app, &app->verdict_by, by);
    app_set_text(engine, app, &app->verdict_reason, reason);
}

static const char *policy_by(const char *policy, char out[REASON_SIZE])
{
    return hold_describe_by(HOLD_POLICY, policy, out);
}

static void move_to(struct engine *engine, struct app *app, const char *queue)
{
    if (text_equal(app->queue, queue))
        return;
    meter_withdraw(engine, app);
    app_set_text(engine, app, &app->queue, queue);
    suspension_work_out(engine, app);
}

/* While it decides, the app looks as it would if it were new. */
static void decide_admission(struct engine *engine, struct app *app)
{
    char by[REASON_SIZE];
    struct error error;
    struct pool_choice pools;
    app->phase = PHASE_WAITING;
    app->preexisting = false;
    app_each_profile (profile, app)
        profile->admission = PROFILE_ADMITTED;
    const char *asked = placement_default(engine, app);
    const struct admit_advice advice = admission_ask(engine, app, asked, NULL);
    if (!priority_check(engine, app, &error)) {
        set_verdict(engine, app, FINDING_REFUSED, "max_priority", error.message);
    } else if (advice.verdict != ADMIT_ACCEPT) {
        set_verdict(engine, app, advice.verdict == ADMIT_WAIT ? FINDING_DELAYED : FINDING_REFUSED,
                    policy_by(advice.policy, by), advice.reason);
    } else if (!placement_check(engine, app, advice.queue, &error)) {
        bool is_policys_mistake = error.kind == ERROR_INVALID && !text_equal(advice.queue, asked);
        set_verdict(engine, app, is_policys_mistake ? FINDING_DELAYED : FINDING_REFUSED, "queues",
                    error.message);
    } else if (!pools_choose(engine, app, advice.queue, advice.pools, &pools, &error)) {
        set_verdict(engine, app, error.kind == ERROR_INVALID ? FINDING_DELAYED : FINDING_REFUSED,
                    "pools", error.message);
    } else {
        move_to(engine, app, advice.queue);
        pools_assign(engine, app, &pools);
        set_verdict(engine, app, FINDING_OBSERVED, NULL, NULL);
    }
    app->phase = PHASE_ADMITTED;
    app->preexisting = true;
}

bool observed_admit(struct engine *engine, struct app *app)
{
    struct error error;
    if (app->work.lacks_queue) {
        move_to(engine, app, placement_provisional(engine, app));
        app->verdict = FINDING_NONE;
    }
    if (!app->tenant)
        set_verdict(engine, app, FINDING_REFUSED, "tenants", "no tenant has its namespace");
    else if (!registration_check_scope(engine, app, &error))
        set_verdict(engine, app, FINDING_REFUSED, "tenants", error.message);
    else if (app->verdict == FINDING_NONE || app->verdict == FINDING_DELAYED)
        decide_admission(engine, app);
    return app->verdict == FINDING_OBSERVED || app->verdict == FINDING_HELD;
}

void observed_follow_hold(struct engine *engine, struct app *app, const struct hold_advice *advice)
{
    char by[REASON_SIZE];
    if (advice->hold)
        set_verdict(engine, app, FINDING_HELD, policy_by(advice->policy, by), advice->reason);
    else
        set_verdict(engine, app, FINDING_OBSERVED, NULL, NULL);
}

/* ---- Following the apps ---- */

ORDER_BY_NUMBER(compare_arrival, struct app, work.observed, arrival)

/* Nothing is granted, so an app's target and grant are simply what runs. */
void observed_update(struct engine *engine, struct app *app)
{
    if (app->phase == PHASE_WAITING) {
        app->phase = PHASE_ADMITTED;
        app_mark_changed(engine, app);
    }
    app_each_with_head (profile, app) {
        struct profile_work *work = &profile->work;
        if (profile->granted != profile->running || profile->target != profile->running)
            app_mark_changed(engine, app);
        if (work->recorded_grant != profile->running && !profile_is_head(profile))
            RECORD_CHANGE(engine, work->recorded_grant, profile->running, DECISION_OBSERVED,
                          .profile = profile);
        profile->target = profile->granted = work->plan = work->recorded_grant = profile->running;
    }
    engine->observed.is_stale = true;
    if (app_has_ended(app) && !app->work.live) {
        tree_remove(&app->work.observed);
        meter_set_findings(engine, app, NULL, 0);
    } else if (!app->work.observed.tree) {
        tree_insert(&engine->observed.apps, &app->work.observed, &app->arrival, compare_arrival);
    }
}

/* ---- Findings ---- */

/* What would be in use under one queue's limit, or one user's. */
struct limit_tally {
    struct room used;
    int apps;
};

/* So many pods of a profile that the policies allow, and that have no room yet. */
struct claimant {
    const struct profile *profile;
    int pods;
};

struct judgement {
    const struct engine *engine;
    GHashTable *tallies;  /* by queue and user */
    GHashTable *findings; /* for each app that has some, a GArray of struct finding */
    GArray *claimants;
};

static int pods_of(const struct profile *profile)
{
    return profile->running + profile->draining;
}

/* The part of what the profile runs. Its pods may differ in size, so this goes by their mean. */
static struct room room_of(const struct profile *profile, int pods)
{
    struct room room = profile->work.started;
    int64_t all = MAX(pods_of(profile), 1);
    for (int r = 0; r < RESOURCES_MAX; r++)
        room.of[r] = room.of[r] / all * pods + room.of[r] % all * pods / all;
    return room;
}

/* `app` gives the user; NULL is for the queue's own. It starts from the enforced apps. */
static struct limit_tally *tally_for(struct judgement *judgement, const struct queue *queue,
                                     const struct app *app)
{
    char key[SERIES_KEY_SIZE];
    text_format(key, sizeof key, "%p %s %s", (const void *)queue,
                app ? text_or_empty(app->tenant) : "*", app ? text_or_empty(app->user) : "");
    struct limit_tally *tally = g_hash_table_lookup(judgement->tallies, key);
    if (tally)
        return tally;
    const struct account *account = app ? queue_user_account(queue, app) : &queue->account;
    tally = g_new(struct limit_tally, 1);
    *tally =
        account ? (struct limit_tally){account->charged, account->apps} : (struct limit_tally){0};
    g_hash_table_insert(judgement->tallies, g_strdup(key), tally);
    return tally;
}

static void add_finding(struct judgement *judgement, const struct profile *profile, int pods,
                        enum finding_kind kind, const char *by, const char *reason)
{
    if (pods <= 0)
        return;
    GArray *findings = g_hash_table_lookup(judgement->findings, profile->app);
    if (!findings) {
        findings = g_array_new(false, false, sizeof(struct finding));
        g_hash_table_insert(judgement->findings, profile->app, findings);
    }
    struct finding finding = {.kind = kind, .room = room_of(profile, pods)};
    text_copy(finding.by, sizeof finding.by, by);
    text_copy(finding.reason, sizeof finding.reason, reason);
    for (guint i = 0; i < findings->len; i++) {
        struct finding *known = &g_array_index(findings, struct finding, i);
        if (known->kind == kind && text_equal(known->by, finding.by)) {
            room_add(&known->room, &finding.room, 1);
            return;
        }
    }
    g_array_append_val(findings, finding);
}

static struct queue *leaf_of(const struct engine *engine, const struct app *app)
{
    return layout_nearest_queue(&engine->layout, app->queue);
}

/* The same in the tree of the pool that the profile would run in, if there is one. */
static struct queue *lowest_of(const struct engine *engine, const struct profile *profile)
{
    struct queue *leaf = leaf_of(engine, profile->app);
    struct queue *in_pool = queue_in_pool(leaf, profile->pool);
    return in_pool ? in_pool : leaf;
}

/* Every queue that it counts in: up its pool's tree, and then up the overall one. */
#define each_queue(item, engine, profile)                                                          \
    for (struct queue *item##_leaf = lowest_of(engine, profile); item##_leaf;                      \
         item##_leaf = item##_leaf->overall)                                                       \
        for (struct queue * (item) = item##_leaf; (item); (item) = (item)->parent)

static const char *limit_by(const char *key, const struct queue *queue, char out[REASON_SIZE])
{
    char where[REASON_SIZE];
    if (!queue->parent && !queue->pool)
        return "capacity";
    return text_format(out, REASON_SIZE, "%s of %s", queue->parent ? key : "capacity",
                       account_describe(&queue->account, where, sizeof where));
}

/* Counts the app against per_user.apps, or returns the queue in which its user has no place. */
static const struct queue *take_place(struct judgement *judgement, const struct app *app)
{
    const struct queue *leaf = leaf_of(judgement->engine, app);
    for (const struct queue *queue = leaf; queue->parent; queue = queue->parent)
        if (queue->settings->user_apps &&
            tally_for(judgement, queue, app)->apps >= queue->settings->user_apps)
            return queue;
    for (const struct queue *queue = leaf; queue->parent; queue = queue->parent)
        if (queue->settings->user_apps)
            tally_for(judgement, queue, app)->apps++;
    return NULL;
}

/* For an app that would be admitted. Returns how many of the profile's pods the policies allow. */
static int judge_profile(struct judgement *judgement, const struct profile *profile)
{
    const struct app *app = profile->app;
    const struct scaling *scaling = &profile->scaling;
    char by[REASON_SIZE], reason[REASON_SIZE];
    int pods = pods_of(profile);
    if (profile_is_head(profile))
        return pods;
    if (profile->admission != PROFILE_ADMITTED && profile->admission_reason) {
        const char *policy = scaling->drain_policy; /* NULL if its size or its pool is the cause */
        add_finding(judgement, profile, pods,
                    profile->admission == PROFILE_WAITING ? FINDING_DELAYED : FINDING_REFUSED,
                    policy ? policy_by(policy, by) : BY_DAMPER,
                    policy ? "for a profile that it added" : profile->admission_reason);
        return 0;
    }
    if (app->verdict == FINDING_HELD) {
        add_finding(judgement, profile, pods, FINDING_HELD, app->verdict_by, app->verdict_reason);
        return 0;
    }
    if (scaling->cap == NO_COUNT || pods <= scaling->cap)
        return pods;
    text_format(reason, sizeof reason, "at most %d%s%s", scaling->cap, scaling->reason ? ", " : "",
                text_or_empty(scaling->reason));
    add_finding(judgement, profile, pods - scaling->cap, FINDING_CAPPED,
                policy_by(scaling->cap_policy, by), reason);
    return scaling->cap;
}

static void judge_by_policies(struct judgement *judgement, const struct app *app)
{
    char by[REASON_SIZE], reason[REASON_SIZE];
    bool is_out = app->verdict == FINDING_REFUSED || app->verdict == FINDING_DELAYED;
    const struct queue *full = is_out || app_has_ended(app) ? NULL : take_place(judgement, app);
    if (full)
        text_format(reason, sizeof reason, "its user may have %d", full->settings->user_apps);
    app_each_with_head (profile, app) {
        if (is_out) {
            add_finding(judgement, profile, pods_of(profile), app->verdict, app->verdict_by,
                        app->verdict_reason);
        } else if (full) {
            add_finding(judgement, profile, pods_of(profile), FINDING_DELAYED,
                        limit_by("per_user.apps", full, by), reason);
        } else {
            struct claimant claimant = {profile, judge_profile(judgement, profile)};
            g_array_append_val(judgement->claimants, claimant);
        }
    }
}

/* The limit that leaves room for the fewest pods. */
struct tightest {
    int pods;
    const struct queue *queue; /* NULL while all fit */
    bool is_users;
    int resource;
};

static void tighten(struct tightest *tightest, const struct room *size,
                    const struct limit_tally *tally, const struct queue *queue, bool is_users)
{
    struct room left =
        room_left(is_users ? &queue->user_limit : &queue->account.limit, &tally->used);
    int fits = room_fits(&left, size);
    if (fits >= tightest->pods)
        return;
    struct room too_much = room_times(size, fits + 1);
    *tightest =
        (struct tightest){fits, queue, is_users, g_bit_nth_lsf(room_beyond(&too_much, &left), -1)};
}

/* Gives room to as many of the claimant's pods as fit, up to `most`. */
static struct tightest give_room(struct judgement *judgement, struct claimant *claimant, int most)
{
    const struct app *app = claimant->profile->app;
    struct room size = room_of(claimant->profile, 1);
    struct tightest tightest = {.pods = MIN(claimant->pods, most)};
    each_queue (queue, judgement->engine, claimant->profile) {
        if (queue->limits_users)
            tighten(&tightest, &size, tally_for(judgement, queue, app), queue, true);
        tighten(&tightest, &size, tally_for(judgement, queue, NULL), queue, false);
    }
    each_queue (queue, judgement->engine, claimant->profile) {
        if (queue->limits_users)
            room_add(&tally_for(judgement, queue, app)->used, &size, tightest.pods);
        room_add(&tally_for(judgement, queue, NULL)->used, &size, tightest.pods);
    }
    claimant->pods -= tightest.pods;
    return tightest;
}

/* How many more of the profile's pods a guarantee covers. */
static int covered_pods(struct judgement *judgement, const struct profile *profile)
{
    struct room size = room_of(profile, 1);
    int most = 0;
    each_queue (queue, judgement->engine, profile) {
        if (!queue->guarantees || !queue->parent)
            continue;
        struct room left = room_left(&queue->covered, &tally_for(judgement, queue, NULL)->used);
        int fits = room_fits(&left, &size);
        most = MAX(most, fits);
    }
    return most;
}

static void judge_by_limits(struct judgement *judgement)
{
    for (guint i = 0; i < judgement->claimants->len; i++) {
        struct claimant *claimant = &g_array_index(judgement->claimants, struct claimant, i);
        int covered = covered_pods(judgement, claimant->profile);
        if (covered)
            give_room(judgement, claimant, covered);
    }
    for (guint i = 0; i < judgement->claimants->len; i++) {
        struct claimant *claimant = &g_array_index(judgement->claimants, struct claimant, i);
        struct tightest tightest = give_room(judgement, claimant, INT_MAX);
        if (!tightest.queue)
            continue;
        char by[REASON_SIZE], reason[REASON_SIZE];
        const struct queue *queue = tightest.queue;
        const struct room *limit = tightest.is_users ? &queue->user_limit : &queue->account.limit;
        const char *resource = engine_resource_name(judgement->engine, tightest.resource);
        text_format(reason, sizeof reason, "at most %s %s",
                    quantity_format(resource, limit->of[tightest.resource]).text, resource);
        add_finding(judgement, claimant->profile, claimant->pods, FINDING_LIMITED,
                    limit_by(tightest.is_users ? "per_user" : "max", queue, by), reason);
    }
}

/* Meters the app's findings, records those that are new, and gives the first as its reason. */
static void publish(struct engine *engine, struct app *app, GArray *findings)
{
    struct finding *all = findings ? &g_array_index(findings, struct finding, 0) : NULL;
    size_t count = findings ? findings->len : 0;
    meter_set_findings(engine, app, all, count);
    for (size_t i = 0; i < count; i++)
        if (all[i].is_new)
            RECORD(engine, wording[all[i].kind].event, .app = app, .by = all[i].by,
                   .reason = all[i].reason);

    char reason[3 * REASON_SIZE] = ONLY_OBSERVED;
    if (count)
        text_format(reason, sizeof reason, ONLY_OBSERVED "; %s would %s%s%s", all->by,
                    wording[all->kind].verb, *all->reason ? ": " : "", all->reason);
    if (!app_has_ended(app))
        app_set_text(engine, app, &app->reason, reason);
}

static void count_in_queues(struct engine *engine, const struct app *app)
{
    for (struct queue *queue = leaf_of(engine, app); queue; queue = queue->parent)
        queue->observed_apps += !app_has_ended(app);
    app_each_with_head (profile, app)
        each_queue (queue, engine, profile)
            room_add(&queue->observed, &profile->work.started, 1);
}

static void judge_all(struct engine *engine)
{
    g_autoptr(GHashTable) tallies = text_table_create(g_free, g_free);
    g_autoptr(GHashTable) findings =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    g_autoptr(GArray) claimants = g_array_new(false, false, sizeof(struct claimant));
    struct judgement judgement = {engine, tallies, findings, claimants};
    for (size_t i = 0; i < engine->layout.total_count; i++) {
        engine->layout.queues[i].observed = (struct room){0};
        engine->layout.queues[i].observed_apps = 0;
    }
    tree_each (app, &engine->observed.apps, struct app, work.observed) {
        count_in_queues(engine, app);
        judge_by_policies(&judgement, app);
    }
    judge_by_limits(&judgement);
    tree_each (app, &engine->observed.apps, struct app, work.observed)
        publish(engine, app, g_hash_table_lookup(findings, app));
}

/* One change can move any app's findings, so all are judged together. The pause keeps that to a
 * small part of the time: none below 100 apps, and a second for 10,000. */
int64_t observed_next_due(const struct engine *engine)
{
    int64_t pause_ms = (int64_t)(engine->observed.apps.count / 100) * 10;
    return engine->observed.is_stale ? engine->observed.judged_ms + pause_ms : NEVER;
}

void observed_judge_if_due(struct engine *engine)
{
    if (observed_next_due(engine) > engine->now_ms)
        return;
    engine->observed.is_stale = false;
    engine->observed.judged_ms = engine->now_ms;
    judge_all(engine);
}
