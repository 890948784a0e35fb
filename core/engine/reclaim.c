/* Preemption: takes room back for a claim that is owed it more, or because a limit was lowered.
 *
 * Steps are first taken from the victims' plans alone, as a trial. Only when they add up to what
 * is needed do executors drain; otherwise the plans are put back. */
#include <math.h>

#include "engine/planner.h"

/* The victim of a forced cause is the cheapest that there is, in this order. */
static const enum cost forced_costs[] = {COST_EVICTION, COST_PINNED, COST_PROTECTED};

static struct profile *cheapest_victim(const struct queue *queue, struct victim_search search,
                                       bool forced)
{
    search.cost = COST_DRAIN;
    if (!forced)
        return holdings_first(queue, &search);
    for (size_t i = 0; i < COUNT_OF(forced_costs); i++) {
        search.cost = forced_costs[i];
        struct profile *victim = holdings_first(queue, &search);
        if (victim)
            return victim;
    }
    return NULL;
}

/* ---- Choosing a victim for a claim ---- */

struct preemption {
    const struct app *claimant;
    struct room need;
    const struct queue *top; /* whose limit it is short of */
    resource_set lacking;    /* there */

    /* The claimant's queues below `top`, the leaf first, and whether each covers the claim. */
    const struct queue *path[QUEUE_DEPTH_MAX];
    bool covers[QUEUE_DEPTH_MAX];
    int depth;
    double share_after; /* of the claimant's app or queue, whichever is being compared */
};

struct victim {
    struct profile *profile;
    bool forced;
    bool contestable; /* anything but a borrower that gives way to a guarantee */
};

static void trace_path(struct preemption *preemption)
{
    preemption->depth = 0;
    for (const struct queue *queue = preemption->claimant->work.queue; queue != preemption->top;
         queue = queue->parent) {
        preemption->path[preemption->depth] = queue;
        preemption->covers[preemption->depth++] = queue_covers(queue, &preemption->need);
    }
}

/* How much of what its guarantee covers of the resource the queue would use after a change. */
static double fullness(const struct queue *queue, int r, int64_t change)
{
    if (queue->covered.of[r] == 0)
        return INFINITY;
    double part = (double)(queue->account.planned.of[r] + change) / (double)queue->covered.of[r];
    return (float)part; /* drops the rounding noise that would break a tie */
}

/* Where two guarantees meet, one that names the resource wins. Otherwise the claimant takes only
 * while it would use a smaller part of its cover than the victim does of its own. */
static bool wins_between_guarantees(const struct victim_search *search,
                                    const struct profile *victim)
{
    const struct preemption *preemption = search->context;
    struct room step = holding_room(victim);
    for (int r = 0; r < RESOURCES_MAX; r++) {
        if (!(search->resources >> r & 1))
            continue;
        double ours = INFINITY, theirs = INFINITY;
        for (int i = 0; i < preemption->depth; i++) {
            const struct queue *queue = preemption->path[i];
            if (!preemption->covers[i] || queue->depth < search->except->depth)
                continue;
            if (queue->account.planned.of[r] + preemption->need.of[r] <= queue->guaranteed.of[r])
                return true;
            ours = fmin(ours, fullness(queue, r, preemption->need.of[r]));
        }
        for (const struct queue *queue = victim->app->work.queue; queue != search->except->parent;
             queue = queue->parent)
            theirs = fmin(theirs, fullness(queue, r, -step.of[r]));
        if (ours <= theirs)
            return true;
    }
    return false;
}

/* Looks beside each queue that covers the claim, from the top down. A guarantee also holds against
 * the queues beside its ancestors, so those come next. */
static struct profile *victim_at_cost(const struct preemption *preemption,
                                      struct victim_search search)
{
    int lowest = 0;
    while (lowest < preemption->depth && !preemption->covers[lowest])
        lowest++;
    for (int inherited = 0; inherited < 2; inherited++) {
        for (int i = preemption->depth - 1; i >= lowest; i--) {
            if (preemption->covers[i] == inherited)
                continue;
            search.except = preemption->path[i];
            struct profile *victim = holdings_first(search.except->parent, &search);
            if (victim)
                return victim;
        }
    }
    return NULL;
}

static struct profile *victim_of_guarantee(const struct preemption *preemption, enum shield shield,
                                           bool forced)
{
    struct victim_search search = {
        .resources = preemption->lacking,
        .cost = COST_DRAIN,
        .shield = shield,
        .accepts = shield == SHIELD_NAMED ? wins_between_guarantees : NULL,
        .context = preemption,
    };
    if (!forced)
        return victim_at_cost(preemption, search);
    for (size_t i = 0; i < COUNT_OF(forced_costs); i++) {
        search.cost = forced_costs[i];
        struct profile *victim = victim_at_cost(preemption, search);
        if (victim)
            return victim;
    }
    return NULL;
}

/* The victim's queue must end up no worse off than the claimant's, and keep its guarantee. */
static bool is_fair_between_queues(const struct victim_search *search, const struct profile *victim)
{
    const struct preemption *preemption = search->context;
    struct room step = holding_room(victim);
    const struct queue *theirs = victim->app->work.queue;
    resource_set spare = search->resources & queue_keeps_cover(theirs, &step);
    while (theirs->parent != search->except->parent) {
        theirs = theirs->parent;
        spare &= queue_keeps_cover(theirs, &step);
    }
    return spare &&
           preemption->share_after <= share_after_loss(&theirs->account.planned, &step,
                                                       &theirs->parent->pool, theirs->weight);
}

static struct profile *victim_in_other_queue(struct preemption *preemption, bool forced)
{
    for (int i = preemption->depth - 1; i >= 0; i--) {
        const struct queue *ours = preemption->path[i];
        struct room after = ours->account.planned;
        room_add(&after, &preemption->need, 1);
        preemption->share_after = share_of(&after, &ours->parent->pool, ours->weight);
        const struct victim_search search = {
            .resources = preemption->lacking,
            .except = ours,
            .claimant = &(struct precedence){0, preemption->share_after},
            .accepts = is_fair_between_queues,
            .context = preemption,
        };
        struct profile *victim = cheapest_victim(ours->parent, search, forced);
        if (victim)
            return victim;
    }
    return NULL;
}

static struct profile *victim_of_priority(const struct preemption *preemption, bool forced)
{
    const struct app *app = preemption->claimant;
    const struct victim_search search = {
        .resources = preemption->lacking,
        .claimant = &(struct precedence){app->rank.priority, INFINITY},
    };
    return cheapest_victim(app->work.queue, search, forced);
}

static bool is_fair_between_apps(const struct victim_search *search, const struct profile *victim)
{
    const struct preemption *preemption = search->context;
    return preemption->share_after <= victim->work.holding.share_after;
}

static struct profile *victim_in_own_queue(struct preemption *preemption, bool forced)
{
    const struct app *app = preemption->claimant;
    struct room after = app->work.planned;
    room_add(&after, &preemption->need, 1);
    preemption->share_after = share_of(&after, &app->work.queue->pool, app->rank.weight);
    const struct victim_search search = {
        .resources = preemption->lacking,
        .claimant = &(struct precedence){app->rank.priority, preemption->share_after},
        .accepts = is_fair_between_apps,
        .context = preemption,
    };
    return cheapest_victim(app->work.queue, search, forced);
}

static struct victim choose_victim(const struct engine *engine, struct preemption *preemption,
                                   unsigned reasons)
{
    unsigned force = preemption->claimant->work.queue->reclaim.force;
    struct profile *found;
    trace_path(preemption);

    if (reasons & RECLAIM_GUARANTEE) {
        bool forced = force & RECLAIM_GUARANTEE;
        if ((found = victim_of_guarantee(preemption, SHIELD_COVERED, forced)))
            return (struct victim){found, forced, false};
        if (!app_backs_off_from_churn(engine, preemption->claimant) &&
            (found = victim_of_guarantee(preemption, SHIELD_NAMED, forced)))
            return (struct victim){found, forced, true};
    }
    bool share_forced = force & RECLAIM_SHARE, priority_forced = force & RECLAIM_PRIORITY;
    if (reasons & RECLAIM_SHARE && (found = victim_in_other_queue(preemption, share_forced)))
        return (struct victim){found, share_forced, true};
    if (reasons & RECLAIM_PRIORITY && (found = victim_of_priority(preemption, priority_forced)))
        return (struct victim){found, priority_forced, true};
    if (reasons & RECLAIM_SHARE && (found = victim_in_own_queue(preemption, share_forced)))
        return (struct victim){found, share_forced, true};
    return (struct victim){0};
}

/* ---- Trials ---- */

static void update_in_trial(struct engine *engine, struct profile *profile)
{
    engine->in_trial = true;
    ledger_update(engine, profile);
    engine->in_trial = false;
}

static void take_step(struct engine *engine, struct victim victim, struct list *victims)
{
    struct profile *profile = victim.profile;
    struct profile_work *work = &profile->work;
    if (!work->trial.link.list) {
        work->trial.plan_before = work->plan;
        work->trial.forced = work->trial.contestable = false;
        list_append(victims, &work->trial.link);
    }
    int keep = profile_step_down(profile);
    work->plan = MIN(work->plan, keep);
    work->trial.executors = MAX(profile_active(profile) - keep, 0);
    work->trial.forced |= victim.forced;
    work->trial.contestable |= victim.contestable;
    update_in_trial(engine, profile);
}

static void put_back(struct engine *engine, struct profile *profile)
{
    list_remove(&profile->work.trial.link);
    profile->work.plan = profile->work.trial.plan_before;
    profile->work.trial.executors = 0;
    update_in_trial(engine, profile);
}

/* Makes the victim's trial steps real. */
static void give_up(struct engine *engine, struct profile *profile, const struct drain *drain)
{
    int keep = profile_active(profile) - profile->work.trial.executors;
    list_remove(&profile->work.trial.link);
    profile->work.trial.executors = 0;
    profile_lower_grant(engine, profile, profile->work.plan, drain->by, drain->reason);
    profile_drain_to(engine, profile, keep, drain);
    plan_reconsider(engine, profile->app);
    engine->regrant = true;
}

static void give_to(struct engine *engine, struct profile *victim, struct profile *claimant)
{
    char by[REASON_SIZE], reason[REASON_SIZE];
    const struct app *ours = claimant->app, *theirs = victim->app;
    if (text_equal(theirs->tenant, ours->tenant))
        text_format(by, sizeof by, "app %s", ours->id);
    else
        text_format(by, sizeof by, "queue %s", ours->queue);
    if (theirs->work.queue != ours->work.queue)
        text_format(reason, sizeof reason, "reclaimed for queue %s", ours->queue);
    else if (ours->rank.priority > theirs->rank.priority)
        text_format(reason, sizeof reason, "reclaimed for an app with a higher priority");
    else
        text_format(reason, sizeof reason, "reclaimed for an app with a smaller share");
    backoff_note_reclaim(engine, claimant, victim);
    enum drain_force force = victim->work.trial.forced ? DRAIN_FORCED : DRAIN_GRACEFUL;
    give_up(engine, victim, &(struct drain){DECISION_RECLAIM, force, by, reason});
}

/* Later steps may have freed enough to make an earlier victim's needless. */
static void spare_the_needless(struct engine *engine, const struct preemption *preemption,
                               struct list *victims)
{
    list_each (profile, victims, struct profile, work.trial.link) {
        int held = MAX(profile->work.trial.plan_before, profile_active(profile));
        struct room both = room_times(&profile->work.size, held - profile->work.planned.executors);
        room_add(&both, &preemption->need, 1);
        if (!ledger_shortage(preemption->claimant, &both))
            put_back(engine, profile);
    }
}

struct account *reclaim_for(struct engine *engine, struct profile *claimant, resource_set *lacking)
{
    struct preemption preemption = {.claimant = claimant->app, .need = claim_room(claimant)};
    unsigned reasons = claim_can_be_met(claimant) ? profile_reclaim_reasons(engine, claimant) : 0;
    struct list victims = {0};
    struct account *shortage;
    while ((shortage = ledger_shortage(claimant->app, &preemption.need))) {
        preemption.top = shortage->queue;
        preemption.lacking = *lacking = account_lacks(shortage, &preemption.need);
        if (shortage->user) /* one user's apps do not preempt each other for that user's limit */
            break;
        struct victim victim = choose_victim(engine, &preemption, reasons);
        if (!victim.profile)
            break;
        take_step(engine, victim, &victims);
    }
    if (!shortage)
        spare_the_needless(engine, &preemption, &victims);
    list_each (profile, &victims, struct profile, work.trial.link) {
        if (shortage)
            put_back(engine, profile);
        else
            give_to(engine, profile, claimant);
    }
    return shortage;
}

struct profile *reclaim_from_borrower(struct engine *engine, struct profile *claimant,
                                      const struct queue *covering, const struct queue *top,
                                      resource_set resources)
{
    struct preemption preemption = {.claimant = claimant->app, .top = top, .lacking = resources};
    trace_path(&preemption);
    for (int i = 0; i < preemption.depth; i++)
        preemption.covers[i] = preemption.path[i] == covering;

    /* A step that only lowers a plan frees nothing that exists now, so the search goes on. */
    struct list victims = {0};
    struct profile *victim;
    while ((victim = victim_of_guarantee(&preemption, SHIELD_COVERED, true))) {
        take_step(engine, (struct victim){victim, true, false}, &victims);
        if (victim->work.planned.executors < MAX(victim->granted, profile_active(victim)))
            break;
    }
    list_each (profile, &victims, struct profile, work.trial.link) {
        if (profile == victim)
            give_to(engine, profile, claimant);
        else
            put_back(engine, profile);
    }
    return victim;
}

/* ---- Accounts that are over their limit ---- */

static struct profile *victim_of_queue_limit(const struct queue *queue, resource_set over)
{
    struct victim_search search = {.resources = over, .cost = COST_NONE};
    struct profile *victim = holdings_first(queue, &search);
    for (enum shield shield = SHIELD_COVERED; !victim && shield < SHIELD_NONE; shield++) {
        search.shield = shield;
        victim = cheapest_victim(queue, search, true);
    }
    if (victim)
        return victim;
    /* What has not started cannot start over a limit, so it goes even from within a guarantee. */
    search.shield = SHIELD_NONE;
    return holdings_first(queue, &search);
}

static bool gives_way_before(const struct profile *a, const struct profile *b)
{
    const struct profile_holding *ours = &a->work.holding, *theirs = &b->work.holding;
    enum cost our_cost = MAX(ours->cost, COST_EVICTION);
    enum cost their_cost = MAX(theirs->cost, COST_EVICTION);
    if ((ours->cost == COST_NONE) != (theirs->cost == COST_NONE))
        return ours->cost == COST_NONE;
    if (our_cost != their_cost)
        return our_cost < their_cost;
    return position_compare(&ours->entry.position, &theirs->entry.position) > 0;
}

static struct profile *victim_of_user_limit(const struct account *account, resource_set over,
                                            struct profile *victim)
{
    list_each (child, &account->children, struct account, in_parent)
        victim = victim_of_user_limit(child, over, victim);
    list_each (app, &account->members, struct app, work.in_account) {
        app_each_profile (profile, app) {
            struct room step = holding_room(profile);
            if (room_resources(&step) & over && (!victim || gives_way_before(profile, victim)))
                victim = profile;
        }
    }
    return victim;
}

static void shed(struct engine *engine, const struct account *account)
{
    struct list victims = {0};
    for (resource_set over; (over = account_overdrawn(account));) {
        struct profile *victim = account->user ? victim_of_user_limit(account, over, NULL)
                                               : victim_of_queue_limit(account->queue, over);
        if (!victim)
            break;
        take_step(engine, (struct victim){victim, true, false}, &victims);
    }
    if (!victims.count)
        return;
    char where[REASON_SIZE], reason[REASON_SIZE];
    text_format(reason, sizeof reason, "%s is over its limit",
                account_describe(account, where, sizeof where));
    list_each (profile, &victims, struct profile, work.trial.link)
        give_up(engine, profile, &(struct drain){DECISION_DRAIN, DRAIN_FORCED, BY_DAMPER, reason});
}

/* Users first and then from the leaves up, since what an account sheds counts for those above. */
void reclaim_overdrawn(struct engine *engine)
{
    struct list by_level[2 * (QUEUE_DEPTH_MAX + 1)] = {0};
    list_each (account, &engine->overdrawn, struct account, overdrawn) {
        int level = account->queue->depth + (account->user ? QUEUE_DEPTH_MAX + 1 : 0);
        list_append(&by_level[level], &account->shedding);
    }
    for (size_t level = COUNT_OF(by_level); level-- > 0;)
        for (struct link *link; (link = list_shift(&by_level[level]));)
            shed(engine, container_of(link, struct account, shedding));
}
