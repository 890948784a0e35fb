/* The index of claims (index.h): who is served next under hierarchical dominant-resource fairness.
 *
 * Queues are served smallest share first, at each level of the tree. Inside a leaf, profiles are
 * served by priority, share and arrival. Where users have limits, a leaf keeps each user's claims
 * in a line of their own, so that all the claims of a user who is at the limit are skipped at once.
 */

#include "engine/planner.h"

int precedence_compare(const struct precedence *a, const struct precedence *b)
{
    if (a->priority != b->priority)
        return COMPARE(b->priority, a->priority);
    return COMPARE(a->share, b->share);
}

int position_compare(const struct position *a, const struct position *b)
{
    int order = precedence_compare(&a->precedence, &b->precedence);
    if (order == 0)
        order = COMPARE(b->weight, a->weight);
    if (order == 0)
        order = COMPARE(a->arrival, b->arrival);
    if (order == 0)
        order = strcmp(a->profile, b->profile);
    return order;
}

double app_share_with(const struct app *app, const struct queue *leaf, const struct room *gain)
{
    struct room after = app_planned_in(app, leaf);
    room_add(&after, gain, 1);
    return share_of(&after, &leaf->capacity, app->rank.weight);
}

struct position profile_position(const struct profile *profile, const struct queue *leaf)
{
    const struct app *app = profile->app;
    struct room planned = app_planned_in(app, leaf);
    double share = share_of(&planned, &leaf->capacity, app->rank.weight);
    return (struct position){
        {app->rank.priority, share}, app->rank.weight, app->arrival, profile->id};
}

static struct claim_entry *entry_at(const struct node *node)
{
    return owner_of(node, struct claim_entry, node);
}

static int compare_position(const void *position, const struct node *node)
{
    return position_compare(position, &entry_at(node)->position);
}

static bool has_kind(unsigned kinds, enum claim_kind kind)
{
    return kinds >> kind & 1;
}

/* ---- Summaries ---- */

/* The entry's own claims, without those of its subtree. */
static void summarize_entry(const struct claim_entry *entry, struct claim_summary *out)
{
    if (entry->account) {
        *out = entry->account->offer;
        return;
    }
    const struct profile_claim *claim = &entry->profile->work.claim;
    struct room need = claim_room(entry->profile);
    *out = (struct claim_summary){
        .least = {need, need, need},
        .best = {entry->position.precedence.priority, claim->place->share_after},
        .kinds = claim->kinds,
    };
}

static void merge(struct claim_summary *sum, const struct claim_summary *part)
{
    if (has_kind(part->kinds, CLAIM_BY_RANK) &&
        (!has_kind(sum->kinds, CLAIM_BY_RANK) || precedence_compare(&part->best, &sum->best) < 0))
        sum->best = part->best;
    for (enum claim_kind kind = 0; kind < CLAIM_KINDS; kind++) {
        if (!has_kind(part->kinds, kind))
            continue;
        if (has_kind(sum->kinds, kind))
            room_lower_to(&sum->least[kind], &part->least[kind]);
        else
            sum->least[kind] = part->least[kind];
    }
    sum->kinds |= part->kinds;
    sum->covered |= part->covered;
}

static bool summaries_equal(const struct claim_summary *a, const struct claim_summary *b)
{
    return precedence_compare(&a->best, &b->best) == 0 && a->kinds == b->kinds &&
           a->covered == b->covered && memcmp(a->least, b->least, sizeof a->least) == 0;
}

bool claims_summarize(struct node *node)
{
    struct claim_entry *entry = entry_at(node);
    struct claim_summary before = entry->subtree;
    summarize_entry(entry, &entry->subtree);
    for (int side = 0; side < 2; side++)
        if (node->child[side])
            merge(&entry->subtree, &entry_at(node->child[side])->subtree);
    return !summaries_equal(&entry->subtree, &before);
}

/* ---- Keeping the index up to date ---- */

static void exclude(struct room *room, resource_set resources)
{
    for (int r = 0; resources >> r; r++)
        if (resources >> r & 1)
            room->of[r] = 0;
}

/* Keeps the room below each amount that is set in `too_much`. */
static void keep_below(struct room *room, const struct room *too_much)
{
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (too_much->of[r])
            room->of[r] = MIN(room->of[r], too_much->of[r] - 1);
}

/* The largest claim that is not known to be stopped at the account. A user's claims in one leaf
 * count against that user's limits in the queues above, too. */
static struct room passable(const struct account *account)
{
    struct room room = room_unlimited();
    if (!account->user)
        keep_below(&room, &account->queue->cannot_be_met);
    for (; account; account = account->parent)
        exclude(&room, account->exhausted);
    return room;
}

/* The largest claim of the kind that the queue's guarantee covers. */
static struct room headroom(const struct queue *queue, enum claim_kind kind)
{
    struct room room = room_left(&queue->covered, &queue->account.planned);
    if (kind == CLAIM_BY_GUARANTEE)
        keep_below(&room, &queue->no_victim);
    return room;
}

/* Among its siblings a queue is judged by its own share and guarantee, not by its apps'. */
static void offer_as_queue(const struct queue *queue, struct claim_summary *offer)
{
    for (enum claim_kind kind = 0; queue->guarantees && kind < CLAIM_KINDS; kind++) {
        struct room room = headroom(queue, kind);
        if (has_kind(offer->kinds, kind) && room_within(&offer->least[kind], &room))
            offer->covered |= 1U << kind;
    }
    if (!queue->first_child && !(queue->reclaim.reasons & RECLAIM_SHARE))
        offer->kinds &= ~(1U << CLAIM_BY_RANK);
    offer->best = (struct precedence){0, queue_share_with(queue, &offer->least[CLAIM_BY_RANK])};
}

/* Puts the account's entry in its place in the line above it. */
static void place_account(struct account *account)
{
    struct queue *queue = account->queue;
    struct claim_entry *entry = &account->entry;
    tree_remove(&entry->node);
    if (!account->claims.root)
        return;

    struct claim_summary *offer = &account->offer;
    *offer = entry_at(account->claims.root)->subtree;
    struct room room = passable(account);
    for (enum claim_kind kind = 0; kind < CLAIM_KINDS; kind++)
        if (!room_within(&offer->least[kind], &room))
            offer->kinds &= ~(1U << kind);

    entry->account = account;
    entry->position = entry_at(tree_first(&account->claims))->position;
    struct account *above = &queue->account;
    if (!account->user) {
        entry->position.weight = 0;
        offer_as_queue(queue, offer);
        entry->position.precedence = (struct precedence){0, queue->share};
        above = &queue->parent->account;
    }
    if (offer->kinds || offer->covered)
        tree_insert(&above->claims, &entry->node, &entry->position, compare_position);
}

void claims_refresh(struct account *account)
{
    if (account->user && account->queue->first_child) {
        list_each (child, &account->children, struct account, in_parent)
            claims_refresh(child);
        return;
    }
    if (account->user)
        place_account(account);
    for (struct queue *queue = account->queue; queue->parent; queue = queue->parent)
        place_account(&queue->account);
}

struct account *app_line(const struct app *app, struct queue *leaf)
{
    return leaf->limits_users && !leaf->first_child ? app->work.accounts[0] : &leaf->account;
}

struct account *claim_line(const struct profile *profile)
{
    const struct app *app = profile->app;
    return app_line(app, profile->work.claim.is_overall ? app->work.queue : profile_leaf(profile));
}

int profile_step_up(const struct profile *profile)
{
    int active = profile_active(profile), least = profile_least(profile);
    int next = MAX(profile->work.plan + 1, least);
    return MAX(next, MIN(active, profile->work.goal)); /* what runs already costs nothing */
}

static void enter_line(struct profile *profile)
{
    struct claim_entry *entry = &profile->work.claim.place->entry;
    tree_insert(&claim_line(profile)->claims, &entry->node, &entry->position, compare_position);
}

bool claim_update(const struct engine *engine, struct profile *profile)
{
    struct profile_claim *claim = &profile->work.claim;
    const struct app *app = profile->app;
    int next = profile_step_up(profile);
    if (next > profile->work.goal || app->suspension) {
        bool claimed = claim->kinds != 0;
        claim_withdraw(profile);
        return claimed;
    }

    int executors = MAX(next - profile->work.planned.executors, 0);
    unsigned reasons = profile_reclaim_reasons(engine, profile), kinds = 1U << CLAIM_ANY;
    if (reasons & RECLAIM_GUARANTEE)
        kinds |= 1U << CLAIM_BY_GUARANTEE;
    if (reasons & (RECLAIM_PRIORITY | RECLAIM_SHARE))
        kinds |= 1U << CLAIM_BY_RANK;
    bool may_reserve = profile_may_reserve(engine, profile);
    const struct queue *leaf = claim_line(profile)->queue;
    struct position position = profile_position(profile, leaf);
    struct room need = room_times(&profile->work.size, executors);
    double share_after = app_share_with(app, leaf, &need);
    struct claim_place *place = claim->place;
    if (!place)
        place = claim->place = g_new0(struct claim_place, 1);
    else if (kinds == claim->kinds && may_reserve == claim->may_reserve &&
             executors == claim->executors && share_after == place->share_after &&
             position_compare(&position, &place->entry.position) == 0)
        return false;

    tree_remove(&place->entry.node);
    claim->executors = executors;
    claim->kinds = kinds;
    claim->may_reserve = may_reserve;
    place->share_after = share_after;
    place->entry.position = position;
    place->entry.profile = profile;
    if (!place->parked.list)
        enter_line(profile);
    return true;
}

void claim_withdraw(struct profile *profile)
{
    struct profile_claim *claim = &profile->work.claim;
    if (claim->place) {
        tree_remove(&claim->place->entry.node);
        list_remove(&claim->place->parked);
        g_clear_pointer(&claim->place, g_free);
    }
    claim->kinds = 0;
    claim->is_overall = false;
}

void claim_change_tree(const struct engine *engine, struct profile *profile)
{
    bool was_overall = profile->work.claim.is_overall;
    claim_withdraw(profile);
    profile->work.claim.is_overall = !was_overall;
    claim_update(engine, profile);
    profile_each_leaf (leaf, profile)
        claims_refresh(app_line(profile->app, leaf));
}

void claim_park(struct profile *profile, struct account *account)
{
    struct claim_place *place = profile->work.claim.place;
    if (!place) /* trying it has left it with nothing to claim */
        return;
    tree_remove(&place->entry.node);
    list_append(&account->parked, &place->parked);
    claims_refresh(claim_line(profile));
}

void claims_unpark(struct account *account)
{
    list_take_each (place, &account->parked, struct claim_place, parked) {
        enter_line(place->entry.profile);
        claims_refresh(claim_line(place->entry.profile));
    }
}

/* ---- Searching ---- */

static bool summary_matches(const struct claim_summary *summary, const struct claim_search *search)
{
    return has_kind(summary->kinds, search->kind) &&
           room_within(&summary->least[search->kind], &search->room) &&
           (!search->rival || precedence_compare(&summary->best, search->rival) <= 0);
}

static bool subtree_matches(const void *search, const struct node *node)
{
    return summary_matches(&entry_at(node)->subtree, search);
}

/* The most that the queue can gain and still have no more than this share. */
static struct room room_up_to_share(const struct queue *queue, double share)
{
    const double rounding = 1 + 1e-6; /* shares are rounded to a float's precision */
    struct room room = room_unlimited();
    for (int r = 0; r < RESOURCES_MAX; r++) {
        int64_t capacity = queue->parent->capacity.of[r];
        double most = share * queue->weight * (double)capacity * rounding;
        if (capacity > 0 && capacity < UNLIMITED && most < (double)UNLIMITED)
            room.of[r] = MAX((int64_t)most - queue->account.planned.of[r], 0);
    }
    return room;
}

/* The search as it goes on under one of the accounts in a line. */
static struct claim_search narrow(struct claim_search search, const struct account *account)
{
    struct room most = passable(account);
    room_lower_to(&search.room, &most);
    if (search.rival && !account->user) {
        struct room room = room_up_to_share(account->queue, search.rival->share);
        room_lower_to(&search.room, &room);
        search.rival = NULL;
    }
    return search;
}

static const struct position *position_of(const struct profile *profile)
{
    return &profile->work.claim.place->entry.position;
}

struct profile *claims_first(const struct account *account, const struct claim_search *search)
{
    struct profile *best = NULL;
    tree_each_where (node, &account->claims, subtree_matches, search) {
        const struct claim_entry *entry = entry_at(node);
        if (best && position_compare(&entry->position, position_of(best)) > 0)
            break;
        struct claim_summary own;
        summarize_entry(entry, &own);
        if (!summary_matches(&own, search))
            continue;
        if (entry->profile)
            return entry->profile;

        struct claim_search below = narrow(*search, entry->account);
        struct profile *found = claims_first(entry->account, &below);
        if (found && !entry->account->user)
            return found;
        /* Users stand in line by their first claim, and the one that matched may be a later one. */
        if (found && (!best || position_compare(position_of(found), position_of(best)) < 0))
            best = found;
    }
    return best;
}

static bool subtree_has_covered(const void *context, const struct node *node)
{
    const struct claim_search *search = context;
    const struct claim_summary *summary = &entry_at(node)->subtree;
    if (!has_kind(summary->covered, search->kind))
        return false;
    /* A queue at its max offers no claims to its parent, but those inside it may still preempt. */
    if (search->kind == CLAIM_BY_GUARANTEE && !has_kind(summary->kinds, search->kind))
        return true;
    return summary_matches(summary, search);
}

struct profile *claims_first_covered(const struct queue *parent, const struct claim_search *search,
                                     struct queue **covering)
{
    if (!parent->first_child)
        return NULL;
    struct claim_search among = *search;
    if (search->kind == CLAIM_BY_GUARANTEE)
        keep_below(&among.room, &parent->no_victim_below);
    tree_each_where (node, &parent->account.claims, subtree_has_covered, &among) {
        const struct account *account = entry_at(node)->account;
        if (!has_kind(account->offer.covered, search->kind))
            continue;
        /* A claim that may preempt for a guarantee needs no room to be left above that queue. */
        struct claim_search inside = narrow(among, account);
        struct profile *found = claims_first_covered(
            account->queue, search->kind == CLAIM_BY_GUARANTEE ? search : &inside, covering);
        if (found)
            return found;

        struct room room = headroom(account->queue, search->kind);
        room_lower_to(&inside.room, &room);
        found = claims_first(account, &inside);
        if (found) {
            *covering = account->queue;
            return found;
        }
    }
    return NULL;
}

struct claim_search claims_search_in(const struct account *account, enum claim_kind kind)
{
    struct claim_search search = {.kind = kind, .room = room_unlimited()};
    exclude(&search.room, account->exhausted);
    return search;
}
