/* An executor's way from launching to gone. Its profile keeps counts and ordered sets of its
 * executors, so every change takes it out of those first and puts it back afterwards. */
#include "base/units.h"
#include "engine/internal.h"

#define GONE_GRACE_MS (2 * MINUTE_MS)

static const struct executor *executor_at(const struct node *in_profile)
{
    return container_of(in_profile, struct executor, work.in_profile);
}

static int drain_class(const struct executor *executor)
{
    if (!executor->started_ms)
        return 0;
    if (executor->pinned)
        return executor->idle ? 3 : 4;
    return executor->idle ? 1 : 2;
}

/* Launching, idle, busy, pinned; and within each, the least cached and then the newest. */
static int compare_drain_order(const void *key, const struct node *node)
{
    const struct executor *a = key, *b = executor_at(node);
    int order = COMPARE(drain_class(a), drain_class(b));
    if (order == 0)
        order = COMPARE(a->cached, b->cached);
    if (order == 0)
        order = COMPARE(b->created_ms, a->created_ms);
    return order ? order : executor_id_compare(b->id, a->id);
}

/* Whose deadline is lifted first: a pinned executor's, and then that of the one chosen last. */
static int compare_lift_order(const void *key, const struct node *node)
{
    const struct executor *a = key, *b = executor_at(node);
    int order = COMPARE(b->pinned, a->pinned);
    if (order == 0)
        order = COMPARE(b->details->deadline_ms, a->details->deadline_ms);
    return order ? order : -compare_drain_order(key, node);
}

ORDER_BY_NUMBER(compare_deadline, struct executor_details, by_deadline, deadline_ms)

/* The one of its profile's trees that the executor belongs in, or NULL. */
static struct tree *tree_for(const struct executor *executor)
{
    struct profile_work *work = &executor->profile->work;
    if (executor->state < EXECUTOR_DRAINING)
        return &work->drain_order;
    if (executor->state == EXECUTOR_GONE || executor->removing || executor->evicted ||
        executor->overrun || executor->work.stranded)
        return NULL;
    return executor->details->deadline_ms ? &work->timed : &work->untimed;
}

struct room executor_charge(const struct executor *executor)
{
    struct room charge = executor_size(executor);
    charge.of[RESOURCE_MEMORY] = MAX(charge.of[RESOURCE_MEMORY], executor->details->resize_to);
    return charge;
}

static bool is_metered(const struct executor *executor)
{
    return executor->started_ms && !executor->details->stuck && !executor->paused;
}

/* Adds the executor to its profile's counts, or with -1 takes it out. */
static void tally(struct engine *engine, struct executor *executor, int sign)
{
    if (executor->state == EXECUTOR_GONE)
        return;
    struct profile *profile = executor->profile;
    struct profile_work *work = &profile->work;
    int *counts[] = {&profile->launching, &profile->running, &profile->draining};
    *counts[executor->state] += sign;
    g_assert(*counts[executor->state] >= 0);

    struct room charge = executor_charge(executor);
    if (!room_equal(&charge, &work->size)) {
        struct room extra = charge;
        room_add(&extra, &work->size, -1);
        sparse_room_add(executor->state == EXECUTOR_DRAINING ? &work->draining_extra : &work->extra,
                        &extra, sign);
        work->odd += sign;
    }
    if (is_metered(executor))
        room_add(&work->started, &charge, sign);
    if (executor->work.stranded) {
        work->stranded.executors += sign;
        sparse_room_add(&work->stranded.room, &charge, sign);
    } else if (executor->evicted && !executor->removing && !executor->overrun) {
        work->evicted += sign;
    }

    if (executor->state == EXECUTOR_RUNNING) {
        work->pinned += executor->pinned ? sign : 0;
        work->exempt += executor->pinned || executor->work.young ? sign : 0;
    }
    if (tree_for(executor) == &work->untimed) {
        work->pinned_untimed += executor->pinned ? sign : 0;
        sparse_room_add(&work->untimed_room, &charge, sign);
    }
    if (executor->overrun) {
        work->overrun.executors += sign;
        sparse_room_add(&work->overrun.room, &charge, sign);
    }
    if (executor->departure) { /* the planner goes by the one that is the hardest to end */
        work->departures[executor->departure] += sign;
        work->leaves_by.drain = !profile_drain_obstacle(profile);
        work->leaves_by.kill = !work->departures[DEPARTURE_NEVER];
    }
    executor->app->work.live += sign;
    if (profile_is_head(profile))
        return;
    engine->live_executors += (size_t)sign;

    struct tenant *tenant = executor->app->work.tenant;
    struct tenant_user *user = executor->app->work.user;
    tenant->executors += (size_t)sign;
    user->executors += (size_t)sign;
    if (executor->state == EXECUTOR_LAUNCHING && work->can.launches && !executor->app->observed) {
        tenant->launches += (size_t)sign;
        user->launches += (size_t)sign;
    }
    g_assert(work->evicted >= 0 && work->pinned >= 0 && work->exempt >= 0 &&
             work->pinned_untimed >= 0 && work->overrun.executors >= 0);
}

/* What a driver started beyond its grant takes nothing from others' plans, whatever becomes of it.
 */
static bool is_stranded(const struct executor *executor)
{
    enum suspension suspension = executor->app->work.suspension;
    if (executor->state != EXECUTOR_DRAINING || executor->overrun)
        return false;
    return executor->details->stuck || suspension == SUSPENSION_UNREACHABLE ||
           (suspension != SUSPENSION_NONE && !executor->removing);
}

void executor_keep_size(struct executor *executor, const struct room *size,
                        const struct room *usual)
{
    struct room extra = *size;
    room_add(&extra, usual, -1);
    if (!room_equal(&extra, sparse_room(&executor->details->extra)))
        sparse_room_set(&executor_edit(executor)->extra, &extra);
}

/* The one place that says how large an executor is and how it can leave. */
void executor_count_in(struct engine *engine, struct executor *executor)
{
    const struct profile *profile = executor->profile;
    executor->work.leaves_by = profile->work.leaves_by;
    if (executor->departure)
        executor->work.leaves_by = (struct ways_to_leave){executor->departure == DEPARTURE_GRACEFUL,
                                                          executor->departure != DEPARTURE_NEVER};
    struct room size = profile->work.size;
    if (executor->details->resources.count || profile->real_resources.count)
        size = layout_size(&engine->layout, executor_real_resources(executor));
    size.of[RESOURCE_MEMORY] = MAX(size.of[RESOURCE_MEMORY], executor->details->memory);
    executor_keep_size(executor, &size, &profile->work.size);
    bool was_stranded = executor->work.stranded;
    executor->work.stranded = is_stranded(executor);
    engine->has_stranded |= executor->work.stranded && !was_stranded;
    tally(engine, executor, 1);
}

void executor_count_out(struct engine *engine, struct executor *executor)
{
    tally(engine, executor, -1);
}

void executor_begin_change(struct engine *engine, struct executor *executor)
{
    executor_count_out(engine, executor);
    tree_remove(&executor->work.in_profile);
    if (executor->details->by_deadline.tree)
        tree_remove(&executor_edit(executor)->by_deadline);
}

void executor_enter(struct engine *engine, struct executor *executor)
{
    executor_count_in(engine, executor);
    struct tree *tree = tree_for(executor);
    bool timed = tree == &executor->profile->work.timed;
    if (tree)
        tree_insert(tree, &executor->work.in_profile, executor,
                    timed ? compare_lift_order : compare_drain_order);
    if (executor->state == EXECUTOR_GONE && !profile_is_head(executor->profile))
        list_append(&executor->app->work.gone, &executor_edit(executor)->gone);
    else if (executor->details->deadline_ms)
        tree_insert(&engine->deadlines, &executor_edit(executor)->by_deadline,
                    &executor->details->deadline_ms, compare_deadline);
}

void executor_end_change(struct engine *engine, struct executor *executor)
{
    executor_enter(engine, executor);
    executor_mark_changed(engine, executor);
    executor_plan_action(engine, executor);
    launch_wake(engine, executor->app->work.tenant);
    if (!executor->profile->work.in_batch)
        ledger_update(engine, executor->profile);
}

/* Whether it is ended if it does not start within launch_timeout. */
static bool has_launch_timeout(const struct executor *executor)
{
    return executor->departure != DEPARTURE_NEVER && !executor->app->preexisting &&
           !profile_is_head(executor->profile);
}

void executor_begin(struct engine *engine, struct executor *executor)
{
    executor->created_ms = engine->now_ms;
    if (has_launch_timeout(executor))
        executor_edit(executor)->deadline_ms =
            engine->now_ms + engine_timing(engine)->launch_timeout_ms;
    executor->work.seen = true;
    executor_end_change(engine, executor);
}

struct executor *executor_create(struct engine *engine, struct profile *profile, const char *id)
{
    struct executor *executor = app_add_executor(profile->app, profile, id);
    if (profile->real_resources.count)
        amounts_copy(&executor_edit(executor)->resources, &profile->real_resources);
    executor_begin(engine, executor);
    return executor;
}

void executor_set_queued(struct engine *engine, struct executor *executor, bool queued)
{
    const struct timing *timing = engine_timing(engine);
    bool is_timed = (!queued || timing->times_out_queued) && has_launch_timeout(executor);
    if (executor->state != EXECUTOR_LAUNCHING || is_timed == (executor->details->deadline_ms != 0))
        return;
    executor_begin_change(engine, executor);
    executor_edit(executor)->deadline_ms =
        is_timed ? engine->now_ms + timing->launch_timeout_ms : 0;
    executor_end_change(engine, executor);
}

/* For one that is counted out. */
static void check_age(const struct engine *engine, struct executor *executor)
{
    struct profile_work *work = &executor->profile->work;
    const struct queue *queue = executor->app->work.queue;
    int64_t matures_ms = executor->started_ms + (queue ? queue->reclaim.min_runtime_ms : 0);
    executor->work.young = matures_ms > engine->now_ms;
    if (executor->work.young && (!work->matures_ms || matures_ms < work->matures_ms))
        work->matures_ms = matures_ms;
}

void profile_review_ages(struct engine *engine, struct profile *profile)
{
    profile->work.matures_ms = 0;
    tree_each (executor, &profile->work.drain_order, struct executor, work.in_profile) {
        if (executor->state != EXECUTOR_RUNNING)
            continue;
        tally(engine, executor, -1);
        check_age(engine, executor);
        tally(engine, executor, 1);
    }
}

void executor_start(struct engine *engine, struct executor *executor)
{
    bool is_done = executor->started_ms && executor->state != EXECUTOR_LAUNCHING;
    if (is_done || executor->state == EXECUTOR_GONE)
        return;
    executor_begin_change(engine, executor);
    if (!executor->started_ms) /* else an allocator has said when */
        executor->started_ms = engine->now_ms;
    text_set(&executor_edit(executor)->note, NULL);
    if (executor->state == EXECUTOR_LAUNCHING) {
        executor->state = EXECUTOR_RUNNING;
        executor_edit(executor)->deadline_ms = 0;
        executor->profile->work.progress_ms = engine->now_ms;
        check_age(engine, executor);
    }
    executor_end_change(engine, executor);
    app_enqueue(engine, executor->app);
}

void executor_end(struct engine *engine, struct executor *executor, const char *reason)
{
    executor_end_at(engine, executor, reason, 0);
}

/* A graceful cause cannot drain such a worker, so its room is shared out anew when it has finished.
 * Otherwise the next of its app's pods would always have it. */
static void give_back_slot(const struct executor *executor)
{
    struct profile *profile = executor->profile;
    if (!executor->departure || executor->state == EXECUTOR_DRAINING ||
        (executor->work.leaves_by.drain && !executor->app->preexisting) ||
        profile->granted <= profile_active(profile))
        return;
    profile->granted--;
    profile->work.plan--;
}

void executor_end_at(struct engine *engine, struct executor *executor, const char *reason,
                     int64_t ended_ms)
{
    if (executor->state == EXECUTOR_GONE)
        return;
    int64_t earliest_ms = app_earliest_unseen_end(engine, executor->app);
    earliest_ms = MAX(earliest_ms, MAX(executor->created_ms, executor->started_ms));
    ended_ms = ended_ms > 0 ? MIN(MAX(ended_ms, earliest_ms), engine->now_ms) : engine->now_ms;
    if (ended_ms < engine->now_ms && is_metered(executor))
        meter_end_early(engine, executor, ended_ms);
    executor_begin_change(engine, executor);
    give_back_slot(executor);
    struct executor_details *details = executor_edit(executor);
    if (!details->reason)
        text_set(&details->reason, reason);
    text_set(&details->note, NULL);
    text_set(&details->job_state, NULL);
    text_set(&details->stuck, NULL);
    details->ended_ms = ended_ms;
    executor->state = EXECUTOR_GONE;
    executor->paused = false;
    details->deadline_ms = details->resize_to = 0;
    list_remove(&details->acting);
    executor_end_change(engine, executor);
    app_enqueue(engine, executor->app);
    if (profile_is_head(executor->profile))
        app_end(engine, executor->app, PHASE_FINISHED, executor->details->reason, BY_DAMPER);
}

int64_t executors_next_expiry(const struct app *app)
{
    const struct list *gone = &app->work.gone;
    if (gone->count <= GONE_EXECUTORS_KEPT)
        return NEVER;
    return container_of(gone->first, struct executor_details, gone)->ended_ms + GONE_GRACE_MS;
}

void executors_forget_gone(struct engine *engine, struct app *app)
{
    struct list *gone = &app->work.gone;
    const struct tenant *tenant = app->work.tenant;
    while (gone->count > GONE_EXECUTORS_MAX || executors_next_expiry(app) <= engine->now_ms ||
           (gone->count && !tenant->ended.count && tenant_has_too_much_history(tenant))) {
        struct executor *oldest =
            container_of(list_shift(gone), struct executor_details, gone)->executor;
        oldest->work.forgotten = true;
        tree_remove(&oldest->work.by_id);
        executor_mark_changed(engine, oldest);
    }
}

void executor_set_use(struct engine *engine, struct executor *executor, bool idle, bool pinned,
                      int64_t cached)
{
    bool is_stored = pinned != executor->pinned;
    if (!is_stored && idle == executor->idle && cached == executor->cached)
        return;
    executor_begin_change(engine, executor);
    executor->idle = idle;
    executor->pinned = pinned;
    executor->cached = cached;
    if (is_stored)
        executor_end_change(engine, executor);
    else
        executor_enter(engine, executor);
}

void executor_set_deadline(struct engine *engine, struct executor *executor, int64_t deadline_ms)
{
    executor_begin_change(engine, executor);
    executor_edit(executor)->deadline_ms = deadline_ms;
    executor_enter(engine, executor);
    executor_mark_changed(engine, executor);
}

void executor_set_memory(struct engine *engine, struct executor *executor, int64_t memory,
                         int64_t resize_to)
{
    executor_begin_change(engine, executor);
    executor_edit(executor)->memory = memory;
    executor_edit(executor)->resize_to = resize_to;
    executor_end_change(engine, executor);
}

void executor_set_place(struct engine *engine, struct executor *executor, const char *host,
                        const struct pairs *addresses)
{
    if (host && *host && !text_equal(executor->host, host)) {
        text_set(&executor->host, host);
        executor_mark_changed(engine, executor);
    }
    if (addresses && !pairs_equal(&executor->details->addresses, addresses)) {
        pairs_copy(&executor_edit(executor)->addresses, addresses);
        executor_mark_changed(engine, executor);
    }
}

void profile_back_off(struct engine *engine, struct profile *profile, const char *message)
{
    const struct timing *timing = engine_timing(engine);
    char text[sizeof((struct error){0}).message];
    app_set_text(engine, profile->app, &profile->last_error, text_copy(text, sizeof text, message));
    text_set(&profile->last_error_log, NULL);
    if (profile_backs_off(engine, profile))
        return; /* launches that fail together are one round */
    backoff_note_failure(engine, profile);
    int64_t wait_ms = timing->launch_backoff_ms << MIN(profile->failures, 20);
    profile->failures = MIN(profile->failures + 1, EXECUTORS_MAX);
    profile->retry_ms = engine->now_ms + MIN(wait_ms, timing->max_launch_backoff_ms);
    app_mark_changed(engine, profile->app);
    app_enqueue(engine, profile->app);
    RECORD(engine, DECISION_FAILURE, .profile = profile, .reason = text);
}

/* A suspended app loses an executor only to a forced hold or an eviction, and only if its allocator
 * can act. Nobody counts on the room of its other drains. */
static bool is_spared(const struct executor *executor)
{
    if (executor->app->work.suspension == SUSPENSION_UNREACHABLE)
        return true;
    return executor->work.stranded && !executor->evicted && !executor->profile->work.held_by_force;
}

void executors_check_deadlines(struct engine *engine, enum executor_state state)
{
    const struct timing *timing = engine_timing(engine);
    int64_t length_ms =
        state == EXECUTOR_DRAINING ? timing->drain_timeout_ms : timing->launch_timeout_ms;
    int done = 0;
    tree_each (details, &engine->deadlines, struct executor_details, by_deadline) {
        struct executor *executor = details->executor;
        if (details->deadline_ms > engine->now_ms || done == DRAINS_PER_PASS)
            return;
        if (executor->state != state)
            continue;
        done++;
        if (is_spared(executor)) {
            executor_set_deadline(engine, executor, engine->now_ms + MAX(length_ms, SECOND_MS));
            continue;
        }
        if (state == EXECUTOR_DRAINING) {
            RECORD(engine, DECISION_KILL, .executor = executor,
                   .reason = "it did not finish within drain_timeout");
            executor_remove(engine, executor, NULL);
            continue;
        }
        char reason[2 * REASON_SIZE];
        text_format(reason, sizeof reason,
                    "executor %s did not start within launch_timeout (%s)%s%s", executor->id,
                    duration_format(length_ms).text, executor->details->note ? ": " : "",
                    text_or_empty(executor->details->note));
        profile_back_off(engine, executor->profile, reason);
        if (executor->departure == DEPARTURE_FORCED)
            executor_remove(engine, executor, reason);
        else
            executor_drain(engine, executor, GRACEFUL_DRAIN(BY_DAMPER, reason));
    }
}
