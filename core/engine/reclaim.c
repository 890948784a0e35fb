/* Takes room back: for a claimant that is owed it more, or because a limit was lowered.
 *
 * Steps are first taken from the victims' plans alone. Only when they add up to what is needed do
 * executors drain; otherwise the plans are put back.
 *
 * Priorities inside queues and shares of several resources between them can form a circle in which
 * each is owed the next one's room. So whoever has given way does not reclaim in turn until
 * something has changed. Victims then only lose and the others only gain, and reclaim settles. */
#include "engine/internal.h"
#include "util/units.h"

/* In a busy cluster something changes all the time, and a circle must not turn that fast. */
#define YIELD_MS (5 * MINUTE_MS)

struct hunt {
    const struct seat *claim; /* NULL when a limit was lowered */
    struct room need;
    resource_set lacking;

    const struct queue *ours, *theirs; /* the siblings under which the two sit; NULL in one queue */
    bool guaranteed;                   /* the claim is, as against `theirs` */

    const char *user; /* only this user's apps */
    bool last_resort; /* protection gives way, and a queue above its guarantee may fall below */
};

/* Whether the claimant would end up no better off than the victim. A tie keeps the incumbent, and
 * as the two cannot swap places the victim cannot claim it back. */
static bool is_fairer(const struct hunt *hunt, const struct room *pool, struct room ours,
                      double our_weight, struct room theirs, double their_weight,
                      const struct room *taken)
{
    double before = share_of(&theirs, pool, their_weight);
    room_add(&ours, &hunt->need, 1);
    room_add(&theirs, taken, -1);
    double claimant = share_of(&ours, pool, our_weight);
    return claimant < before && claimant <= share_of(&theirs, pool, their_weight);
}

/* It must keep its guarantee of all that is short, and so of something that the executors use. */
static bool keeps_guarantee(const struct hunt *hunt, const struct queue *queue,
                            const struct room *taken)
{
    resource_set named = queue->guarantees & room_resources(taken), below = 0;
    for (int r = 0; named >> r; r++)
        if (named >> r & 1 && queue->account.planned.of[r] - taken->of[r] < queue->guaranteed.of[r])
            below |= 1U << r;
    return !below || (below != named && !(below & hunt->lacking));
}

/* Whether the app's queues, up to the one that is over its limit, all have more of something short
 * than they are guaranteed. Guarantees fit their limits, so somebody's do. */
static bool has_borrowed(const struct hunt *hunt, const struct app *app, const struct room *taken)
{
    for (const struct queue *queue = app->work.queue; queue != hunt->theirs;
         queue = queue->parent) {
        struct room borrowed = queue->account.planned;
        room_add(&borrowed, &queue->guaranteed, -1);
        if (!(room_resources(&borrowed) & room_resources(taken) & hunt->lacking))
            return false;
    }
    return true;
}

static bool outranks_in_queue(const struct hunt *hunt, const struct seat *holding,
                              const struct room *taken)
{
    const struct app *ours = hunt->claim->profile->app, *theirs = holding->profile->app;
    if (hunt->claim->priority != holding->priority)
        return hunt->claim->priority > holding->priority;
    /* A driver that was told of its grant has time to start on it. */
    return ours != theirs && !holding->hesitant &&
           is_fairer(hunt, &ours->work.queue->pool, ours->work.planned, ours->rank.weight,
                     theirs->work.planned, theirs->rank.weight, taken);
}

static bool may_take(const struct hunt *hunt, const struct seat *holding)
{
    const struct app *app = holding->profile->app;
    struct room taken = seat_room(holding);
    if (!(room_resources(&taken) & hunt->lacking) ||
        (hunt->user && !text_equal(hunt->user, app->user)))
        return false;
    if (hunt->last_resort) /* what has not started cannot start over a limit, so it always goes */
        return hunt->user || holding->profile->work.planned.executors > holding->profile->running ||
               has_borrowed(hunt, app, &taken);
    if (holding->protect)
        return false;
    if (!hunt->theirs)
        return hunt->claim && outranks_in_queue(hunt, holding, &taken);
    for (const struct queue *queue = app->work.queue; queue != hunt->theirs->parent;
         queue = queue->parent)
        if (!keeps_guarantee(hunt, queue, &taken))
            return false;
    return !hunt->claim || hunt->guaranteed ||
           is_fairer(hunt, &hunt->ours->parent->pool, hunt->ours->account.planned,
                     hunt->ours->weight, hunt->theirs->account.planned, hunt->theirs->weight,
                     &taken);
}

/* The last in rank, in the queue with the largest share, of those that may be taken from. */
static const struct seat *victim_below(const struct hunt *hunt, struct queue *queue)
{
    const struct seat *victim = NULL;
    for (const struct seat *seat = line_kinds(&queue->holdings); seat; seat = seat->next_kind)
        if ((!victim || seat_rank_compare(seat, victim) > 0) && may_take(hunt, seat))
            victim = seat;
    double share = -1;
    for (struct queue *child = queue->first_child; child; child = child->next_sibling) {
        const struct seat *found = child->share > share ? victim_below(hunt, child) : NULL;
        if (found) {
            victim = found;
            share = child->share;
        }
    }
    return victim;
}

/* Most claims fail, and these bounds tell so without a look at each rival. */
static const struct queue *with_share_left(struct queue *queue)
{
    if (queue->share_left.known)
        return queue;
    double own = queue->first_child ? queue->share : -1, of_children = -1;
    for (const struct seat *seat = line_kinds(&queue->holdings); seat; seat = seat->next_kind) {
        struct room left = queue->account.planned;
        room_add(&left, &seat->size, -seat->executors);
        double share = share_of(&left, &queue->parent->pool, queue->weight);
        own = MAX(own, share);
    }
    for (struct queue *child = queue->first_child; child; child = child->next_sibling) {
        double share = with_share_left(child)->share_left.own;
        of_children = MAX(of_children, share);
    }
    queue->share_left.own = own;
    queue->share_left.of_children = of_children;
    queue->share_left.known = true;
    return queue;
}

static const struct seat *victim_beside(struct hunt *hunt, const struct queue *ours)
{
    struct room after = ours->account.planned;
    room_add(&after, &hunt->need, 1);
    double least = hunt->guaranteed ? -1 : share_of(&after, &ours->parent->pool, ours->weight);
    if (with_share_left(ours->parent)->share_left.of_children < least)
        return NULL;
    const struct seat *victim = NULL;
    double share = least;
    hunt->ours = ours;
    for (struct queue *other = ours->parent->first_child; other; other = other->next_sibling) {
        if (other == ours || other->share <= share || other->share_left.own < least)
            continue;
        hunt->theirs = other;
        const struct seat *found = victim_below(hunt, other);
        if (found) {
            victim = found;
            share = other->share;
        }
    }
    return victim;
}

/* Looks from `top` down to the claimant's own queue. With `inherit`, a guarantee lower down counts
 * against the queues higher up too. */
static const struct seat *victim_under(struct hunt *hunt, const struct queue *top, bool inherit)
{
    struct queue *leaf = hunt->claim->profile->app->work.queue;
    const struct queue *path[QUEUE_DEPTH_MAX];
    bool guaranteed[QUEUE_DEPTH_MAX], below = false;
    int depth = 0;
    for (const struct queue *queue = leaf; queue != top; queue = queue->parent) {
        bool own = queue_guarantees(queue, &hunt->need);
        guaranteed[depth] = inherit ? below && !own : own;
        below |= own;
        path[depth++] = queue;
    }
    while (depth-- > 0) {
        hunt->guaranteed = guaranteed[depth];
        const struct seat *victim =
            inherit && !hunt->guaranteed ? NULL : victim_beside(hunt, path[depth]);
        if (victim)
            return victim;
    }
    hunt->ours = hunt->theirs = NULL;
    return inherit ? NULL : victim_below(hunt, leaf);
}

static void take_step(struct engine *engine, struct profile *profile, struct list *giving)
{
    struct profile_work *work = &profile->work;
    if (!work->giving.list)
        work->plan_before = work->plan;
    list_append(giving, &work->giving);
    int keep = profile_step_down(profile);
    work->plan = MIN(work->plan, keep);
    work->yielding = MAX(profile_active(profile) - keep, 0);
    ledger_update(engine, profile);
}

static void put_back(struct engine *engine, struct profile *profile)
{
    list_remove(&profile->work.giving);
    profile->work.plan = profile->work.plan_before;
    profile->work.yielding = 0;
    ledger_update(engine, profile);
}

static void give_up(struct engine *engine, struct profile *profile, const struct drain *drain)
{
    int keep = profile_active(profile) - profile->work.yielding;
    list_remove(&profile->work.giving);
    profile->work.yielding = 0;
    profile_lower_grant(engine, profile, profile->work.plan, drain->by, drain->reason);
    profile_drain_to(engine, profile, keep, drain);
}

static void give_to(struct engine *engine, struct profile *victim, const struct app *claimant)
{
    char by[REASON_SIZE], reason[REASON_SIZE];
    if (text_equal(victim->app->tenant, claimant->tenant))
        text_format(by, sizeof by, "app %s", claimant->id);
    else
        text_format(by, sizeof by, "queue %s", claimant->queue);
    if (victim->app->work.queue != claimant->work.queue)
        text_format(reason, sizeof reason, "reclaimed for queue %s", claimant->queue);
    else
        text_format(reason, sizeof reason, "reclaimed for an app with %s",
                    claimant->rank.priority > victim->app->rank.priority ? "a higher priority"
                                                                         : "a smaller share");
    victim->work.yielded_ms = engine->now_ms;
    victim->work.yielded_wishes = engine->wishes;
    give_up(engine, victim, &(struct drain){DECISION_RECLAIM, true, by, reason});
}

/* Later steps may have freed enough to make an earlier victim's needless. */
static void spare_the_needless(struct engine *engine, const struct hunt *hunt, struct list *giving)
{
    list_each (profile, giving, struct profile, work.giving) {
        int held = MAX(profile->work.plan_before, profile_active(profile));
        struct room both = room_times(&profile->work.size, held - profile->work.planned.executors);
        room_add(&both, &hunt->need, 1);
        if (!ledger_shortage(hunt->claim->profile->app, &both))
            put_back(engine, profile);
    }
}

bool reclaim_for(struct engine *engine, const struct seat *claim)
{
    const struct app *claimant = claim->profile->app;
    struct hunt hunt = {.claim = claim, .need = seat_room(claim)};
    struct list giving = {0};
    const struct account *shortage;
    while ((shortage = ledger_shortage(claimant, &hunt.need)) && !shortage->user) {
        hunt.lacking = account_lacks(shortage, &hunt.need);
        const struct seat *victim = victim_under(&hunt, shortage->queue, false);
        victim = victim ? victim : victim_under(&hunt, shortage->queue, true);
        if (!victim)
            break;
        take_step(engine, victim->profile, &giving);
    }
    if (!shortage)
        spare_the_needless(engine, &hunt, &giving);
    list_each (profile, &giving, struct profile, work.giving) {
        if (shortage)
            put_back(engine, profile);
        else
            give_to(engine, profile, claimant);
    }
    return !shortage;
}

void app_wishes_changed(struct engine *engine, struct app *app)
{
    engine->wishes += app->work.attached;
    app_each_profile (profile, app)
        profile->work.yielded_ms = 0;
}

void profile_review_yielding(const struct engine *engine, struct profile *profile)
{
    struct profile_work *work = &profile->work;
    if (work->yielded_wishes != engine->wishes && engine->now_ms - work->yielded_ms >= YIELD_MS)
        work->yielded_ms = 0;
}

static void shed(struct engine *engine, const struct account *account)
{
    char where[REASON_SIZE], reason[REASON_SIZE];
    struct hunt hunt = {.theirs = account->queue, .user = account->user};
    struct list giving = {0};
    while ((hunt.lacking = account_overdrawn(account))) {
        hunt.last_resort = false;
        const struct seat *victim = victim_below(&hunt, account->queue);
        hunt.last_resort = true;
        victim = victim ? victim : victim_below(&hunt, account->queue);
        if (!victim)
            break;
        take_step(engine, victim->profile, &giving);
    }
    text_format(reason, sizeof reason, "%s is over its limit",
                account_describe(account, where, sizeof where));
    list_each (profile, &giving, struct profile, work.giving)
        give_up(engine, profile, &(struct drain){DECISION_DRAIN, false, BY_DAMPER, reason});
}

/* From the leaves up, since what a queue sheds counts for those above it too. */
void reclaim_overdrawn(struct engine *engine)
{
    for (size_t i = engine->layout.queue_count; engine->overdrawn.count && i-- > 0;) {
        struct queue *queue = &engine->layout.queues[i];
        tree_each (account, &queue->users, struct account, by_user)
            if (account->overdrawn.list)
                shed(engine, account);
        if (queue->account.overdrawn.list)
            shed(engine, &queue->account);
    }
}
