/* The index of holdings (index.h): who gives up room first, in the reverse of the order in which
 * room is handed out. reclaim.c decides whether a claim may take it. */
#include <limits.h>
#include <math.h>

#include "engine/planner.h"

static struct holding_entry *entry_at(const struct node *node)
{
    return owner_of(node, struct holding_entry, node);
}

static int compare_position(const void *position, const struct node *node)
{
    return position_compare(&entry_at(node)->position, position);
}

double share_after_loss(const struct room *use, const struct room *loss,
                        const struct room *capacity, double weight)
{
    struct room left = *use;
    room_add(&left, loss, -1);
    double before = share_of(use, capacity, weight), after = share_of(&left, capacity, weight);
    return after < before ? after : nextafter(before, -1);
}

/* ---- Summaries ---- */

static const struct precedence nobody = {INT_MAX, -1};

static bool offers(const struct holding_summary *summary, bool forced)
{
    return summary->resources[SHIELD_COVERED][forced ? COST_PROTECTED : COST_DRAIN] != 0;
}

/* The entry's own holdings, without those of its subtree. */
static void summarize_entry(const struct holding_entry *entry, struct holding_summary *out)
{
    if (entry->queue) {
        *out = entry->queue->offer;
        return;
    }
    const struct profile_holding *holding = &entry->profile->work.holding;
    struct room step = holding_room(entry->profile);
    struct precedence after = {entry->position.precedence.priority, entry->share_after};
    *out = (struct holding_summary){
        .least = {step, step},
        .weakest = {holding->cost <= COST_DRAIN ? after : nobody,
                    holding->cost <= COST_PROTECTED ? after : nobody},
    };
    uint8_t resources = (uint8_t)holding->resources;
    bool takes_min = holding->executors > 1 && holding->cost != COST_NONE;
    for (enum shield shield = 0; shield < SHIELDS; shield++)
        for (enum cost cost = holding->cost; cost < COSTS; cost++) {
            out->resources[shield][cost] = resources;
            out->singly[shield][cost] = takes_min ? 0 : resources;
        }
}

static void merge(struct holding_summary *sum, const struct holding_summary *part)
{
    for (int forced = 0; forced < 2; forced++) {
        if (!offers(part, forced))
            continue;
        if (offers(sum, forced))
            room_lower_to(&sum->least[forced], &part->least[forced]);
        else
            sum->least[forced] = part->least[forced];
        if (precedence_compare(&part->weakest[forced], &sum->weakest[forced]) > 0)
            sum->weakest[forced] = part->weakest[forced];
    }
    for (enum shield shield = 0; shield < SHIELDS; shield++)
        for (enum cost cost = 0; cost < COSTS; cost++) {
            sum->resources[shield][cost] |= part->resources[shield][cost];
            sum->singly[shield][cost] |= part->singly[shield][cost];
        }
}

static bool summaries_equal(const struct holding_summary *a, const struct holding_summary *b)
{
    return precedence_compare(&a->weakest[0], &b->weakest[0]) == 0 &&
           precedence_compare(&a->weakest[1], &b->weakest[1]) == 0 &&
           memcmp(a->least, b->least, sizeof a->least) == 0 &&
           memcmp(a->resources, b->resources, sizeof a->resources) == 0 &&
           memcmp(a->singly, b->singly, sizeof a->singly) == 0;
}

bool holdings_summarize(struct node *node)
{
    struct holding_entry *entry = entry_at(node);
    struct holding_summary before = entry->subtree;
    summarize_entry(entry, &entry->subtree);
    for (int side = 0; side < 2; side++)
        if (node->child[side])
            merge(&entry->subtree, &entry_at(node->child[side])->subtree);
    return !summaries_equal(&entry->subtree, &before);
}

/* ---- Keeping the index up to date ---- */

resource_set queue_keeps_cover(const struct queue *queue, const struct room *loss)
{
    resource_set kept = 0;
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (queue->account.planned.of[r] - loss->of[r] >= queue->covered.of[r])
            kept |= 1U << r;
    return kept;
}

static void offer_as_queue(const struct queue *queue, struct holding_summary *offer)
{
    const struct room *planned = &queue->account.planned;
    resource_set borrowed = room_beyond(planned, &queue->covered);
    resource_set unnamed = room_beyond(planned, &queue->guaranteed);
    for (enum cost cost = 0; cost < COSTS; cost++) {
        offer->resources[SHIELD_COVERED][cost] &= (uint8_t)borrowed;
        offer->resources[SHIELD_NAMED][cost] &= (uint8_t)unnamed;
        offer->singly[SHIELD_COVERED][cost] &= (uint8_t)borrowed;
        offer->singly[SHIELD_NAMED][cost] &= (uint8_t)unnamed;
    }
    for (int forced = 0; forced < 2; forced++) {
        const struct room *step = &offer->least[forced];
        offer->weakest[forced] = nobody;
        if (offers(offer, forced) && (queue_keeps_cover(queue, step) & borrowed))
            offer->weakest[forced] = (struct precedence){
                0, share_after_loss(planned, step, &queue->parent->capacity, queue->weight)};
    }
}

void holdings_refresh(struct queue *leaf)
{
    for (struct queue *queue = leaf; queue->parent; queue = queue->parent) {
        struct holding_entry *entry = &queue->entry;
        tree_remove(&entry->node);
        if (!queue->holdings.root)
            continue;
        queue->offer = entry_at(queue->holdings.root)->subtree;
        offer_as_queue(queue, &queue->offer);
        entry->queue = queue;
        entry->position = (struct position){{0, queue->share}, 0, -queue->index, ""};
        tree_insert(&queue->parent->holdings, &entry->node, &entry->position, compare_position);
    }
}

/* Whether taking a running executor of the profile's would bring its room back. */
static bool can_be_taken_from(const struct profile *profile)
{
    return profile->work.leaves_by.kill ||
           (profile->work.leaves_by.drain && !profile->app->lost_ms);
}

int profile_step_down(const struct profile *profile)
{
    int held = profile->work.planned.executors;
    int least = profile_least(profile), paid = profile_paid(profile);
    int keep = held - 1;
    if (held <= least) /* a min goes as a whole, after any plan to fill it up again */
        keep = paid < held ? paid : 0;
    if (!can_be_taken_from(profile) && held > profile_underway(profile))
        return MAX(keep, profile_underway(profile));
    return MAX(keep, 0);
}

struct room profile_extra_of_next(const struct profile *profile, int count, bool spares_young,
                                  const struct executor **last)
{
    const struct profile_work *work = &profile->work;
    struct room extra = {0};
    *last = work->trial.last;
    if (!work->odd)
        return extra;
    const struct node *node =
        *last ? tree_next(&(*last)->work.in_profile) : tree_first(&work->drain_order);
    for (; node && count > 0; node = tree_next(node)) {
        const struct executor *executor = container_of(node, struct executor, work.in_profile);
        if (spares_young && executor->work.young)
            continue;
        struct room charge = executor_charge(executor);
        room_add(&extra, &charge, 1);
        room_add(&extra, &work->size, -1);
        *last = executor;
        count--;
    }
    return extra;
}

static enum cost cost_of_keeping(const struct profile *profile, int keep)
{
    const struct app *app = profile->app;
    int underway = profile_underway(profile);
    if (keep < underway && !can_be_taken_from(profile))
        return COST_NEVER;
    if (keep < underway && app->preexisting)
        return COST_PREEXISTING;
    if (app->rank.protect)
        return COST_PROTECTED;
    if (keep >= underway)
        return COST_NONE;
    if (keep < profile->work.pinned)
        return COST_PINNED;
    if (keep < profile->work.exempt || !profile->work.leaves_by.drain || app->lost_ms)
        return COST_EVICTION;
    if (keep == 0 && profile->work.can.gates) /* a graceful cause spares the last: see drain.c */
        return COST_EVICTION;
    return COST_DRAIN;
}

/* A driver that starts its own executors has been told of its grant, and has time to begin. */
static bool has_fresh_grant(const struct profile *profile)
{
    return !profile->work.can.launches && profile_active(profile) == 0 &&
           profile->work.recorded_grant >= profile->work.planned.executors;
}

struct holding_entry *holding_entry_in(const struct profile *profile, const struct queue *tree)
{
    const struct profile_work *work = &profile->work;
    return (struct holding_entry *)(tree->pool ? &work->pool->holding : &work->holding.entry);
}

/* Puts the holding in its place in one leaf, and says whether anything changed there. */
static bool place_holding(struct profile *profile, struct queue *leaf, bool has_new_step)
{
    struct holding_entry *entry = holding_entry_in(profile, leaf);
    struct position position = profile_position(profile, leaf);
    double share_after = -1;
    if (!has_fresh_grant(profile)) {
        struct room planned = app_planned_in(profile->app, leaf), step = holding_room(profile);
        share_after = share_after_loss(&planned, &step, &leaf->capacity, profile->app->rank.weight);
    }
    if (!has_new_step && share_after == entry->share_after &&
        position_compare(&position, &entry->position) == 0)
        return false;
    tree_remove(&entry->node);
    entry->share_after = share_after;
    entry->position = position;
    entry->profile = profile;
    tree_insert(&leaf->holdings, &entry->node, &position, compare_position);
    return true;
}

bool holding_update(struct profile *profile)
{
    struct profile_holding *holding = &profile->work.holding;
    const struct app *app = profile->app;
    int keep = profile_step_down(profile), executors = profile->work.planned.executors - keep;
    if (executors <= 0 || app->suspension || profile_is_head(profile) ||
        app->work.queue->first_child) {
        bool held = holding->executors != 0;
        holding_withdraw(profile);
        return held;
    }

    enum cost cost = cost_of_keeping(profile, keep);
    const struct executor *last;
    int drains = profile_active(profile) - profile->work.trial.executors - keep;
    struct room step = profile_extra_of_next(profile, drains, false, &last);
    room_add(&step, &profile->work.size, executors);

    /* Executors go in one order whatever is short, so the one that has it may come after others. */
    struct room rest = profile->work.planned.room;
    room_add(&rest, sparse_room(&profile->work.stranded.room), -1);
    resource_set resources = room_resources(&rest);
    bool has_new_step = executors != holding->executors || cost != holding->cost ||
                        resources != holding->resources || !room_equal(&step, &holding->room);
    holding->executors = executors;
    holding->room = step;
    holding->resources = resources;
    holding->cost = cost;
    bool changed = false;
    profile_each_leaf (leaf, profile)
        changed |= place_holding(profile, leaf, has_new_step);
    return changed;
}

void holding_withdraw(struct profile *profile)
{
    tree_remove(&profile->work.holding.entry.node);
    if (profile->work.pool)
        tree_remove(&profile->work.pool->holding.node);
    profile->work.holding.executors = 0;
}

/* ---- Searching ---- */

const struct precedence *holdings_weakest(const struct queue *queue, bool forced)
{
    if (!queue->holdings.root)
        return &nobody;
    return &entry_at(queue->holdings.root)->subtree.weakest[forced];
}

static resource_set matching_resources(const struct holding_summary *summary,
                                       const struct victim_search *search)
{
    bool forced = search->cost > COST_DRAIN;
    if (search->claimant && precedence_compare(search->claimant, &summary->weakest[forced]) > 0)
        return 0;
    if (search->keeps_mins)
        return summary->singly[search->shield][search->cost] & search->resources;
    return summary->resources[search->shield][search->cost] & search->resources;
}

static bool subtree_matches(const void *search, const struct node *node)
{
    return matching_resources(&entry_at(node)->subtree, search) != 0;
}

struct profile *holdings_first(const struct queue *queue, const struct victim_search *search)
{
    tree_each_where (node, &queue->holdings, subtree_matches, search) {
        const struct holding_entry *entry = entry_at(node);
        struct holding_summary own;
        summarize_entry(entry, &own);
        struct victim_search below = *search;
        below.resources = matching_resources(&own, search);
        below.claimant = NULL;
        if (!below.resources || (entry->queue && entry->queue == search->except))
            continue;
        if (entry->profile) {
            if (!search->accepts || search->accepts(&below, entry->profile))
                return entry->profile;
            continue;
        }
        struct profile *found = holdings_first(entry->queue, &below);
        if (found)
            return found;
    }
    return NULL;
}
