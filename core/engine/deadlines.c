/* Which draining executors have a deadline, and so are killed after drain_timeout.
 *
 * It is worked out afresh whenever room or drains change: an executor has a deadline exactly while
 * a forced cause needs its room. So a graceful drain gets one when a guarantee comes to wait for
 * it, and a deadline lifts when its cause has gone. Drains that have a deadline are chosen first,
 * so that none starts again from the beginning. */
#include "engine/planner.h"

/* The drains that a forced cause counts on, in the order in which it turns to them. */
enum tier {
    TIER_TIMED,
    TIER_ORDINARY,
    TIER_PRECIOUS,   /* pinned, or of a protected app */
    TIER_UNKILLABLE, /* only its driver can end it */
};

static int precious_drains(const struct profile *profile)
{
    const struct profile_work *work = &profile->work;
    return profile->app->rank.protect ? (int)work->untimed.count : work->pinned_untimed;
}

/* How many more of the profile's drains there are to count on, up to and with the tier. */
static int available(const struct profile *profile, enum tier tier)
{
    const struct profile_work *work = &profile->work;
    if (app_can_be_killed(profile->app) == (tier == TIER_UNKILLABLE))
        return 0;
    int count = (int)work->timed.count;
    if (tier != TIER_TIMED)
        count += (int)work->untimed.count;
    if (tier == TIER_ORDINARY)
        count -= precious_drains(profile);
    return MAX(count - work->doomed, 0);
}

static struct room drain_size(const struct profile *profile)
{
    struct room size = profile->work.size;
    size.of[RESOURCE_MEMORY] += profile->work.draining_growth / profile->draining;
    return size;
}

static void count_as_leaving(struct engine *engine, const struct profile *profile, int executors)
{
    if (executors == 0)
        return;
    struct room size = drain_size(profile);
    app_each_account (account, profile->app) {
        room_add(&account->leaving, &size, executors);
        list_append(&engine->granting, &account->granting);
    }
}

static void doom(struct engine *engine, struct profile *profile, int executors)
{
    profile->work.doomed += executors;
    count_as_leaving(engine, profile, executors);
}

/* Executors that are being removed, or are evicted, leave whatever happens. */
static void count_certain(struct engine *engine, struct profile *profile)
{
    struct profile_work *work = &profile->work;
    int certain = profile->draining - (int)(work->timed.count + work->untimed.count);
    count_as_leaving(engine, profile, certain - work->certain);
    work->certain = certain;
}

/* What will be charged once the drains that are counted on are over. */
static struct room staying(const struct account *account)
{
    struct room room = account->charged;
    room_add(&room, &account->leaving, -1);
    return room;
}

/* The resources in which the limit cannot hold what stays and what is promised. */
static resource_set shortfall(const struct account *account)
{
    struct room use = staying(account);
    room_add(&use, &account->promised, 1);
    return room_beyond(&use, &account->limit);
}

/* ---- Forced holds and lowered limits ---- */

static bool is_over_a_limit(const struct profile *profile)
{
    app_each_account (account, profile->app)
        if (shortfall(account) & room_resources(&profile->work.size))
            return true;
    return false;
}

void deadlines_begin(struct engine *engine)
{
    list_each (profile, &engine->draining, struct profile, work.draining) {
        struct profile_work *work = &profile->work;
        count_certain(engine, profile);
        if (profile->app->work.held_by_force && app_can_be_killed(profile->app))
            doom(engine, profile, (int)(work->timed.count + work->untimed.count));
    }

    /* What a driver runs beyond its grant is among the unkillable drains. Those come first, so
     * that an overrun puts no deadline on anybody else's. */
    static const enum tier tiers[] = {TIER_UNKILLABLE, TIER_TIMED, TIER_ORDINARY, TIER_PRECIOUS};
    for (size_t i = 0; i < COUNT_OF(tiers); i++)
        list_each (profile, &engine->draining, struct profile, work.draining)
            while (available(profile, tiers[i]) && is_over_a_limit(profile))
                doom(engine, profile, 1);
}

/* ---- Forced claims ---- */

struct wait {
    const struct profile *claimant;
    const struct queue *covering; /* whose guarantee it claims; NULL for priority or share */
    const struct queue *top;      /* whose limit it waits at */
};

static resource_set still_lacking(const struct wait *wait)
{
    return shortfall(&wait->top->account) & room_resources(&wait->claimant->work.size);
}

static bool queue_is_within(const struct queue *queue, const struct queue *ancestor)
{
    while (queue->depth > ancestor->depth)
        queue = queue->parent;
    return queue == ancestor;
}

/* Whether each of the victim's queues that does not also hold the claimant borrows what is short.
 */
static bool borrows(const struct wait *wait, const struct profile *victim, resource_set resources)
{
    for (const struct queue *queue = victim->app->work.queue;
         !queue_is_within(wait->covering, queue); queue = queue->parent) {
        struct room use = staying(&queue->account);
        resources &= room_beyond(&use, &queue->covered);
    }
    return resources != 0;
}

static double share_in_use(const struct app *app)
{
    struct room use = {0};
    app_each_profile (profile, app)
        room_add(&use, &profile->work.size, profile->work.charged.executors);
    return share_of(&use, &app->work.queue->pool, app->rank.weight);
}

/* Whether the claimant comes before the victim for a reason that its queue forces. */
static bool outranks_by_force(const struct app *claimant, const struct app *victim)
{
    const struct queue *ours = claimant->work.queue, *theirs = victim->work.queue;
    unsigned force = ours->reclaim.force;
    if (ours == theirs) {
        if (force & RECLAIM_PRIORITY && claimant->rank.priority > victim->rank.priority)
            return true;
        return force & RECLAIM_SHARE && claimant->rank.priority >= victim->rank.priority &&
               share_in_use(claimant) < share_in_use(victim);
    }
    while (ours->parent != theirs->parent) {
        if (ours->depth > theirs->depth)
            ours = ours->parent;
        else
            theirs = theirs->parent;
    }
    const struct room *pool = &ours->parent->pool;
    return force & RECLAIM_SHARE && share_of(&ours->account.charged, pool, ours->weight) <
                                        share_of(&theirs->account.charged, pool, theirs->weight);
}

static bool may_count_on(const struct wait *wait, const struct profile *victim, bool borrowers_only)
{
    const struct app *app = victim->app;
    resource_set freed = still_lacking(wait) & room_resources(&victim->work.size);
    if (!freed || !queue_is_within(app->work.queue, wait->top))
        return false;
    if (app->lost_ms && !app_can_be_killed(app))
        return false; /* nobody is there to end it */
    if (!wait->covering)
        return outranks_by_force(wait->claimant->app, app);
    if (queue_is_within(app->work.queue, wait->covering))
        return false;
    return !borrowers_only || borrows(wait, victim, freed);
}

static void count_on(struct engine *engine, const struct wait *wait, enum tier tier,
                     bool borrowers_only)
{
    list_each (profile, &engine->draining, struct profile, work.draining) {
        if (!still_lacking(wait))
            return;
        while (available(profile, tier) && may_count_on(wait, profile, borrowers_only))
            doom(engine, profile, 1);
    }
}

/* The plan gave the claimant room that will not come by force: a queue is draining it within its
 * own guarantee, or its driver is lost. A borrower then gives way, and waits for that room. */
static bool drain_borrowers(struct engine *engine, struct profile *claimant,
                            const struct wait *wait)
{
    bool drained = false;
    while (still_lacking(wait)) {
        struct profile *victim =
            reclaim_from_borrower(engine, claimant, wait->covering, wait->top, still_lacking(wait));
        if (!victim)
            break;
        drained = true;
        count_certain(engine, victim);
        enum tier tier = app_can_be_killed(victim->app) ? TIER_TIMED : TIER_UNKILLABLE;
        doom(engine, victim, available(victim, tier));
    }
    return drained;
}

bool deadlines_secure(struct engine *engine, struct profile *claimant, const struct queue *covering)
{
    bool drained = false;
    struct wait wait = {claimant, covering,
                        covering ? covering->parent : claimant->app->work.queue};
    for (; wait.top; wait.top = wait.top->parent) {
        count_on(engine, &wait, TIER_TIMED, false);
        for (enum tier tier = TIER_ORDINARY; tier <= TIER_UNKILLABLE; tier++)
            count_on(engine, &wait, tier, true);
        if (!covering)
            continue;
        drained |= drain_borrowers(engine, claimant, &wait);
        count_on(engine, &wait, TIER_ORDINARY, false);
        count_on(engine, &wait, TIER_PRECIOUS, false);
    }
    return drained;
}

static struct executor *first_of(const struct tree *drains)
{
    return container_of(tree_first(drains), struct executor, work.in_profile);
}

void deadlines_apply(struct engine *engine)
{
    int64_t deadline_ms = engine->now_ms + engine_timing(engine)->drain_timeout_ms;
    list_each (profile, &engine->draining, struct profile, work.draining) {
        struct profile_work *work = &profile->work;
        size_t wanted = app_can_be_killed(profile->app) ? (size_t)work->doomed : 0;
        while (work->timed.count > wanted)
            executor_set_deadline(engine, first_of(&work->timed), 0);
        while (work->timed.count < wanted)
            executor_set_deadline(engine, first_of(&work->untimed), deadline_ms);
        work->doomed = work->certain = 0;
    }
}
