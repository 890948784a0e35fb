/* What the files of the planner share. plan.c describes the algorithm. */
#pragma once

#include "engine/internal.h"

static inline struct room claim_room(const struct profile *profile)
{
    return room_times(&profile->work.size, profile->work.claim.executors);
}

static inline struct room holding_room(const struct profile *profile)
{
    return room_times(&profile->work.size, profile->work.holding.executors);
}

/* ---- claims.c ---- */

/* Negative if `a` is served before `b`, and so gives up room after it. */
int precedence_compare(const struct precedence *a, const struct precedence *b);
int position_compare(const struct position *a, const struct position *b);
struct position profile_position(const struct profile *profile);

/* The plan after the profile's next step up. */
int profile_step_up(const struct profile *profile);

/* The account in whose line the app's claims stand. */
struct account *claims_home(const struct app *app);
void claims_summarize(struct node *node);

/* Works out the claim again, and says whether it changed. claims_refresh() must then follow. */
bool claim_update(const struct engine *engine, struct profile *profile);
void claim_withdraw(struct profile *profile);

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

/* A holder's share after a loss. Where the loss leaves the share as it is, the result is a hair
 * below it, so that a claimant that would only draw level does not take the room. */
double share_after_loss(const struct room *use, const struct room *loss, const struct room *pool,
                        double weight);

/* The resources of which the queue still has all that its guarantee covers after the loss. */
resource_set queue_keeps_cover(const struct queue *queue, const struct room *loss);

void holdings_summarize(struct node *node);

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
    const struct queue *except;        /* a child to leave alone, or NULL */
    const struct precedence *claimant; /* if given: the child or profile then stands no better */

    /* The last word on a victim, or NULL. It sees `resources` cut down to what the victim offers.
     */
    bool (*accepts)(const struct victim_search *search, const struct profile *victim);
    const void *context;
};

struct profile *holdings_first(const struct queue *queue, const struct victim_search *search);

/* ---- plan.c ---- */

/* Whether the queue's guarantee covers `need` on top of what it has. */
bool queue_covers(const struct queue *queue, const struct room *need);

/* Whether the claim could be served once others are done, if guarantees in use stay in use. */
bool claim_can_be_met(const struct profile *profile);

/* Something of the app's has changed, so what the planner found out about its accounts is void. */
void plan_reconsider(struct engine *engine, const struct app *app);

/* ---- reclaim.c ---- */

/* Takes enough from others for the claim's next step and returns NULL; or takes nothing, and
 * returns the account that it could not make room in, and sets what that lacks. */
struct account *reclaim_for(struct engine *engine, struct profile *claimant, resource_set *lacking);

/* For a plan that waits for drains: takes one step, by force, from a queue under `top` that borrows
 * one of the resources beside the `covering` queue. Returns the victim, or NULL. */
struct profile *reclaim_from_borrower(struct engine *engine, struct profile *claimant,
                                      const struct queue *covering, const struct queue *top,
                                      resource_set resources);

/* ---- deadlines.c ---- */

/* Begins to work out which drains need a deadline: those of forced holds and lowered limits. */
void deadlines_begin(struct engine *engine);

/* Adds the drains whose room is promised to the claimant, as far as it may force them: by the
 * guarantee of `covering`, or with NULL by priority or share. True if it had to start a drain. */
bool deadlines_secure(struct engine *engine, struct profile *claimant,
                      const struct queue *covering);

/* Sets those deadlines, and lifts all others. */
void deadlines_apply(struct engine *engine);

/* ---- backoff.c ---- */

/* Whether others should wait or make way for its plan. Not while its launches fail. */
bool profile_is_trusted(const struct engine *engine, const struct profile *profile);

/* It once left room unused, and has a step under way that will show whether it can use it now. */
bool profile_is_proving_itself(const struct profile *profile);

/* Whether others should wait or make way for its next step. */
bool profile_may_press(const struct engine *engine, const struct profile *profile);

/* The reasons that it may preempt for now, as a set of enum reclaim_reason. */
unsigned profile_reclaim_reasons(const struct engine *engine, const struct profile *profile);
bool app_backs_off_from_churn(const struct engine *engine, const struct app *app);

/* Call it with the victim's trial still set. */
void backoff_note_reclaim(struct engine *engine, struct profile *claimant, struct profile *victim);
