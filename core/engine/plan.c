/* Shares out the room as it will be once every drain is over, one executor at a time, always to
 * the claimant that is owed it most. grant.c then hands it over as it really comes free. */
#include "engine/internal.h"

/* A reclaim may free more than it needs, which takes another round to share out. */
enum { ROUNDS_PER_PASS = 8 };

bool queue_guarantees(const struct queue *queue, const struct room *need)
{
    resource_set named = queue->guarantees ? queue->guarantees & room_resources(need) : 0;
    for (int r = 0; named >> r; r++)
        if (named >> r & 1 && queue->account.planned.of[r] + need->of[r] > queue->guaranteed.of[r])
            return false;
    return named != 0;
}

static struct profile *first_in_leaf(const struct engine *engine, struct queue *queue)
{
    const struct seat *best = NULL;
    for (const struct seat *seat = line_kinds(&queue->claims); seat; seat = seat->next_kind)
        if (seat->profile->work.blocked_round != engine->round &&
            (!best || seat_rank_compare(seat, best) < 0))
            best = seat;
    return best ? best->profile : NULL;
}

static int compare_next(const void *queue, const struct node *node)
{
    const struct queue *a = queue, *b = container_of(node, struct queue, next.in_order);
    int order = COMPARE(b->next.guaranteed, a->next.guaranteed);
    order = order ? order : COMPARE(a->share, b->share);
    return order ? order : COMPARE(a->next.arrival, b->next.arrival);
}

static struct profile *next_claimant(const struct engine *engine, struct queue *queue)
{
    for (struct link *link; (link = list_shift(&queue->unknown_children));) {
        struct queue *child = container_of(link, struct queue, next.unknown);
        if (next_claimant(engine, child))
            tree_insert(&queue->children_in_order, &child->next.in_order, child, compare_next);
    }
    const struct queue *best =
        owner_of(tree_first(&queue->children_in_order), struct queue, next.in_order);
    struct profile *profile = best ? best->next.profile : first_in_leaf(engine, queue);
    queue->next.profile = profile;
    if (profile && queue->parent) {
        struct room need = seat_room(&profile->work.claim);
        queue->next.arrival = profile->work.claim.arrival;
        queue->next.guaranteed = (best && best->next.guaranteed) || queue_guarantees(queue, &need);
    }
    return profile;
}

static void forget_next(struct queue *queue)
{
    if (!queue->parent)
        return;
    tree_remove(&queue->next.in_order);
    list_append(&queue->parent->unknown_children, &queue->next.unknown);
}

void queue_reconsider(struct queue *queue)
{
    forget_next(queue);
    queue->share_left.known = false;
}

/* Whether some account could not hold the claim even if its app were alone there. */
static bool claim_never_fits(const struct seat *claim)
{
    struct room need = seat_room(claim);
    room_add(&need, &claim->profile->app->work.planned, 1);
    app_each_account (account, claim->profile->app)
        for (int r = 0; r < RESOURCES_MAX; r++)
            if (claim->size.of[r] > 0 && need.of[r] > account->limit.of[r])
                return true;
    return false;
}

/* The first claimant to lack a resource keeps the others from the room that it has so far. */
static void save_up(struct engine *engine, const struct seat *claim, struct account *account)
{
    struct room need = seat_room(claim);
    resource_set lacking = account_lacks(account, &need);
    if (!(lacking & ~account->saving))
        return;
    for (int r = 0; r < RESOURCES_MAX; r++) {
        int64_t spare = account->limit.of[r] - account->planned.of[r] - account->saved.of[r];
        account->saved.of[r] += MIN(need.of[r], MAX(spare, 0));
    }
    account->saving |= lacking;
    account->saver = account->saver ? account->saver : claim->profile->app;
    list_append(&engine->savers, &account->saves);
}

static void begin_round(struct engine *engine)
{
    engine->round++;
    for (size_t i = 0; i < engine->layout.queue_count; i++)
        forget_next(&engine->layout.queues[i]);
    for (struct link *link; (link = list_shift(&engine->savers));) {
        struct account *account = container_of(link, struct account, saves);
        account->saved = (struct room){0};
        account->saving = 0;
        account->saver = NULL;
    }
}

static void block(struct engine *engine, struct profile *profile)
{
    profile->work.blocked_round = engine->round;
    for (struct queue *queue = profile->app->work.queue; queue; queue = queue->parent)
        forget_next(queue);
}

/* Serves the claimant's next step, or blocks its kind for the round. True if it reclaimed. */
static bool serve(struct engine *engine, struct profile *profile)
{
    const struct seat *claim = &profile->work.claim;
    struct room need = seat_room(claim);
    struct account *shortage = ledger_shortage(profile->app, &need);
    /* One whose launches fail may use idle room, but nobody makes way for it. */
    bool presses = shortage && !claim->hesitant && !claim_never_fits(claim);
    bool served = shortage ? presses && !claim->yielded && reclaim_for(engine, claim)
                           : !ledger_overdrawn(profile);
    if (served) {
        profile->work.plan = profile_step_up(profile);
        ledger_update(engine, profile);
        return shortage != NULL;
    }
    if (presses)
        save_up(engine, claim, shortage);
    block(engine, profile);
    return false;
}

bool plan_room(struct engine *engine)
{
    bool reclaimed = true;
    for (int round = 0; reclaimed && round < ROUNDS_PER_PASS; round++) {
        begin_round(engine);
        reclaimed = false;
        for (struct profile *profile; (profile = next_claimant(engine, engine->layout.queues));)
            reclaimed |= serve(engine, profile);
    }
    return !reclaimed;
}
