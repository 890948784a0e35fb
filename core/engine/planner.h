/* What the files of the planner share. plan.c describes the algorithm, and index.h its indexes. */
#pragma once

#include "engine/internal.h"

static inline struct room claim_room(const struct profile *profile)
{
    return room_times(&profile->work.size, profile->work.claim.executors);
}

static inline struct room holding_room(const struct profile *profile)
{
    return profile->work.holding.room;
}

/* The queue's share of its parent's capacity, if it had `gain` as well. */
static inline double queue_share_with(const struct queue *queue, const struct room *gain)
{
    struct room after = queue->account.planned;
    room_add(&after, gain, 1);
    return share_of(&after, &queue->parent->capacity, queue->weight);
}

/* For two different leaves of one tree: moves each up to the queue that is the other's sibling. */
static inline void climb_to_siblings(const struct queue **a, const struct queue **b)
{
    while ((*a)->parent != (*b)->parent) {
        if ((*a)->depth > (*b)->depth)
            *a = (*a)->parent;
        else
            *b = (*b)->parent;
    }
}

/* ---- claims.c ---- */

/* Negative if `a` is served before `b`, and so gives up room after it. */
int precedence_compare(const struct precedence *a, const struct precedence *b);
int position_compare(const struct position *a, const struct position *b);

/* Its place among the profiles of the leaf, which is its app's queue in one of its trees. */
struct position profile_position(const struct profile *profile, const struct queue *leaf);

/* Its app's share there, if that had `gain` as well. */
double app_share_with(const struct app *app, const struct queue *leaf, const struct room *gain);

/* The plan after the profile's next step up. */
int profile_step_up(const struct profile *profile);

/* The account in whose line the app stands, in such a leaf. */
struct account *app_line(const struct app *app, struct queue *leaf);

/* The one in whose line the profile's claim stands now. */
struct account *claim_line(const struct profile *profile);
bool claims_summarize(struct node *node);

/* Works out the claim again, and says whether it changed. claims_refresh() must then follow. */
bool claim_update(const struct engine *engine, struct profile *profile);
void claim_withdraw(struct profile *profile);

/* Takes the claim of a profile in a pool to the line in the other of its two trees. */
void claim_change_tree(const struct engine *engine, struct profile *profile);

/* Carries a change of the account, or of its line, up to the root. */
void claims_refresh(struct account *account);

/* Takes the claim out of line until claims_unpark() is called for the account. */
void claim_park(struct profile *profile, struct account *account);
void claims_unpark(struct account *account);

struct claim_search {
    enum claim_kind kind;
    struct room room;               /* the claim needs no more than this */
    const struct precedence *rival; /* if given: the claim, once served, stands no worse */
};

/* A search for any claim of the kind that needs nothing of which the account has none left. */
struct claim_search claims_search_in(const struct account *account, enum claim_kind kind);

/* The first claim under the account that matches, and that no lower account is known to stop. */
struct profile *claims_first(const struct account *account, const struct claim_search *search);

/* The same among the claims that a guarantee covers. Sets `covering` to the guaranteed queue. */
struct profile *claims_first_covered(const struct queue *parent, const struct claim_search *search,
                                     struct queue **covering);

/* ---- holdings.c ---- */

/* What the profile holds after its next step down. */
int profile_step_down(const struct profile *profile);

/* By how much the next `count` executors to drain, after those of the trial, differ from the
 * profile's size. Sets `last` to the last of them, if the profile has odd executors. */
struct room profile_extra_of_next(const struct profile *profile, int count, bool spares_young,
                                  const struct executor **last);

/* A holder's share after a loss. Where the loss leaves the share as it is, the result is just
 * below it, so that a claimant that would only draw level does not take the room. */
double share_after_loss(const struct room *use, const struct room *loss,
                        const struct room *capacity, double weight);

/* The resources of which the queue still has all that its guarantee covers after the loss. */
resource_set queue_keeps_cover(const struct queue *queue, const struct room *loss);

bool holdings_summarize(struct node *node);

/* Its entry in the tree that the queue is in. */
struct holding_entry *holding_entry_in(const struct profile *profile, const struct queue *tree);

/* Works out the holding again, and says whether it changed. holdings_refresh() must then follow. */
bool holding_update(struct profile *profile);
void holding_withdraw(struct profile *profile);
void holdings_refresh(struct queue *leaf);

/* The lowest precedence, after one step down, of the queue's children or profiles. */
const struct precedence *holdings_weakest(const struct queue *queue, bool forced);

struct victim_search {
    resource_set resources; /* the step frees one of these */
    enum cost cost;         /* and costs no more than this */
    enum shield shield;
    bool keeps_mins;                   /* the step does not take a whole min */
    const struct queue *except;        /* a child to leave alone, or NULL */
    const struct precedence *claimant; /* if given: the child or profile then stands no better */

    /* A last check of a victim, or NULL. It sees `resources` cut down to the victim's. */
    bool (*accepts)(const struct victim_search *search, const struct profile *victim);
    const void *context;
};

struct profile *holdings_first(const struct queue *queue, const struct victim_search *search);

/* ---- plan.c ---- */

/* Whether the queue's guarantee covers `need` on top of what it has. */
bool queue_covers(const struct queue *queue, const struct room *need);

/* The resources that the claim could not get even once others are done, if the guarantees that are
 * in use stay in use. It looks only at the tree that the queue is in. */
resource_set claim_out_of_reach(const struct profile *profile, const struct queue *tree);

/* The app has changed, so the reservations at its accounts must be worked out again. */
void plan_reconsider(struct engine *engine, const struct app *app);

/* ---- victims.c. `top` is the queue whose limit is short of the resources. ---- */

struct victim {
    struct profile *profile;
    bool forced;
    bool contestable; /* anything but a borrower that gives way to a guarantee */
};

/* Whether its next step down takes what has not started, and could not be drained once it has. */
bool holding_is_fleeting(const struct profile *profile);

/* With `spares_fleeting`, a fair share passes over such steps. */
struct victim victim_of_claim(const struct engine *engine, const struct profile *claimant,
                              const struct queue *top, resource_set lacking, unsigned reasons,
                              bool spares_fleeting);

/* One that borrows beside the `covering` queue. */
struct profile *victim_among_borrowers(const struct profile *claimant, const struct queue *covering,
                                       const struct queue *top, resource_set resources);
struct profile *victim_of_queue_limit(const struct queue *queue, resource_set over);

/* For an explanation: the first to give way, whatever the cost, if the claim is owed its room. */
const struct profile *victim_out_of_reach(const struct profile *claimant, const struct queue *top,
                                          resource_set lacking);

/* ---- reclaim.c ---- */

/* Takes enough from others for the claim's next step and returns NULL; or takes nothing, and
 * returns the account that it could not make room in, and sets what that lacks. */
struct account *reclaim_for(struct engine *engine, struct profile *claimant, resource_set *lacking);

/* For a plan that waits for drains: takes one step, by force, from a queue under `top` that borrows
 * one of the resources beside the `covering` queue. Returns the victim, or NULL. */
struct profile *reclaim_from_borrower(struct engine *engine, struct profile *claimant,
                                      const struct queue *covering, const struct queue *top,
                                      resource_set resources);

/* ---- ledger.c, grant.c ---- */

/* Brings the accounts up to date with the profile's deadlines and `counted_on`. */
void ledger_update_leaving(struct engine *engine, struct profile *profile);

/* The mean size of its draining executors. */
struct room profile_draining_size(const struct profile *profile);

/* The profile and its accounts are looked at again when room is next granted. */
void grant_reconsider(struct engine *engine, struct profile *profile);

/* For a profile that leaves the ledger. */
void grant_withdraw(struct engine *engine, struct profile *profile);

/* Takes back the plans that wait for room in the account, so that they are made again. */
void grant_cancel_waits(struct engine *engine, const struct account *account);

/* ---- force.c ---- */

void force_set_promise(struct engine *engine, struct profile *profile, int executors);

/* Takes back what it is promised and no longer waits for, or may no longer force. */
void force_trim(struct engine *engine, struct profile *profile);

/* Promises it as much more of its plan as it may force and as drains can be counted on for. */
void force_plan(struct engine *engine, struct profile *profile);

/* Lists it, or not, as one that could be forced if a guarantee had room for it. */
void force_note_rest(const struct engine *engine, struct profile *profile);
void force_forget_rest(struct profile *profile);

/* Whether any plan that is promised room in the account may have the victim killed for it. */
bool force_threatens(const struct engine *engine, const struct account *account,
                     const struct profile *victim);

/* Takes back the latest promises under the account while it could not keep them all. */
void force_check_account(struct engine *engine, const struct account *account);

/* Forces the plans that the queue's guarantee now has room for. */
void force_fill_guarantee(struct engine *engine, struct queue *queue);

/* ---- deadlines.c ---- */

/* By how much the limit falls short of what stays and what is promised. Negative is slack. */
struct room account_shortfall(const struct account *account);

/* Counts on all the drains of an app that is held by force, and on none of a lost driver's. */
void deadlines_follow_app(struct engine *engine, struct profile *profile);

/* Counts on enough drains to bring the account down to its limit. */
void deadlines_enforce_limit(struct engine *engine, const struct account *account);

/* Counts on drains for the room that the claimant is promised, as far as it may force them: by the
 * guarantee of `covering`, or with NULL by priority or share. */
void deadlines_secure(struct engine *engine, struct profile *claimant,
                      const struct queue *covering);

/* These set the deadlines of drains that are counted on, and lift those that are not needed. */
void deadlines_settle_profile(struct engine *engine, struct profile *profile);
void deadlines_settle_account(struct engine *engine, struct account *account);

/* ---- backoff.c ---- */

/* Whether others should wait or make way for its plan. Not while its launches fail. */
bool profile_is_trusted(const struct engine *engine, const struct profile *profile);

/* It once left room unused, and has a step under way that will show whether it can use it now. */
bool profile_is_proving_itself(const struct profile *profile);

/* Whether free room may be reserved for its next step, and others preempted for it. */
bool profile_may_reserve(const struct engine *engine, const struct profile *profile);

/* The reasons that it may preempt for now, as a set of enum reclaim_reason. */
unsigned profile_reclaim_reasons(const struct engine *engine, const struct profile *profile);
bool app_backs_off_from_churn(const struct engine *engine, const struct app *app);

/* Call it with the victim's trial still set. */
void backoff_note_reclaim(struct engine *engine, struct profile *claimant, struct profile *victim);
