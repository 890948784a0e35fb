/* What the engine's files share. Nothing outside this folder includes it. */
#pragma once

#include "base/text.h"
#include "base/units.h"
#include "engine/engine.h"
#include "engine/explain.h"

enum {
    ENGINE_EXECUTORS_MAX = 2000000, /* live in the whole engine */

    /* What keeps a pass short. */
    LAUNCHES_PER_PASS = 1000,
    DRAINS_PER_PASS = 1000, /* and removals, and steps of preemption */
    DRAINS_PER_APP = 32,    /* that never wait, so that a large app does not hold up a small one */
    APPS_PER_PASS = 1000,   /* that are let grow, or are indexed after a reload */
    GRANTS_PER_PASS = 500,
};

/* What one tenant uses of the server. An admin's apps have one too, with no name and no limits. */
struct tenant {
    char *name;
    const struct tenant_limits *limits;
    size_t apps, executors, launches; /* as struct tenant_limits counts them */
    size_t bytes;                     /* of its open apps and live executors */
    size_t history_bytes;             /* of the ended and the gone, which make way for those */
    struct room charged, planned;
    int64_t slots;         /* its live executors, and those that are planned to be launched */
    struct tree ended;     /* its apps with nothing left running, oldest first */
    size_t crowding;       /* how many those are; SIZE_MAX if some must go for limits.bytes */
    bool has_people;       /* so each user has only a part of the limits */
    struct tree users;     /* by name */
    struct list launching; /* its users with a grant to launch, the next first */
    struct list paused;    /* those of them that have their part of limits.launches */

    size_t series;                         /* in the meter */
    struct tree ended_series, idle_series; /* unused: of ended apps; of queues and users */
    struct amounts label_series;           /* how many each usage label has */
    struct node by_name, by_crowding;
    struct link turn; /* among those that may launch */
};

/* One user's part of the counts in struct tenant. */
struct tenant_user {
    char *name;
    size_t references; /* by apps, ended ones too */
    size_t apps, executors, launches, bytes;
    int64_t slots;
    struct list launching; /* its apps with a grant to launch, the next first */
    struct node by_name;
    struct link turn; /* in its tenant's `launching` or `paused` */
};

/* The queues, and the resources that their limits name. A reload replaces it as a whole. */
struct layout {
    const struct settings *settings;
    const char *resources[RESOURCES_MAX];
    struct queue *queues; /* the overall tree with its root first, and then each pool's */
    GHashTable *by_name;  /* those of the overall tree */
    size_t queue_count;   /* in one tree */
    size_t total_count;   /* in all */
    bool forces_share;    /* some queue's apps do */
};

/* The top of engine.h describes these. */
enum engine_phase { ENGINE_LOADING, ENGINE_OPEN, ENGINE_DECIDING, ENGINE_COMMITTING };

struct engine {
    enum engine_phase phase;
    int64_t now_ms;
    struct {
        bool is_set;
        int64_t offset_ms;     /* of the wall clock from the steady one */
        int64_t stepped_ms;    /* the sum of the steps since the load */
        int64_t stepped_at_ms; /* the time just after the last one */
    } clock;
    struct layout layout;
    struct advisor advisor;
    void (*record)(void *context, const struct decision *decision);
    void *record_context;

    GHashTable *apps_by_id; /* finds one in fewer steps than `apps` */
    struct tree apps;       /* in order of id */
    struct tree arrivals;   /* those that have not ended */
    struct tree drivers;    /* apps, by their drivers' pods (takeover.c) */
    struct tree ended;      /* those with nothing left running, oldest first */
    struct tree due;        /* apps, by their next timer */
    struct tree deadlines;  /* executors */
    int64_t last_arrival;
    size_t live_executors;
    struct tree tenants;
    struct tree crowding;              /* the tenants with ended apps, the next to lose one first */
    struct pairs suspended_allocators; /* by name, each with the reason */

    /* The work for the next pass. */
    struct tree reviewing;        /* the work queue: apps to put to the policies */
    struct list applying;         /* apps whose counts have moved */
    struct list overdrawn;        /* accounts that plan more than their limit */
    struct list changed_plans;    /* profiles whose plan, charge or drains have changed */
    struct list changed_accounts; /* their accounts */
    struct list postponed_plans;  /* those of the profiles that a pass had no time for */
    struct list unindexed;        /* apps that a reload has charged anew, and the planner lacks */
    size_t regranted;             /* plans, in this pass */
    struct list launching;        /* tenants, the next to launch first */
    struct list unfinished;       /* apps for which the last pass ran out of drains */
    int drains;                   /* in this pass */
    bool sheds_later;             /* the same happened to an overdrawn account */
    bool has_stranded;            /* room that plans may wait for has turned out not to come */
    bool replan;                  /* a claim or a holding has changed */
    struct {
        bool active, again;
        int64_t after_arrival;
    } resync; /* every app is being put to the policies, over as many passes as it takes */

    /* Apps whose goal rises in a tick or a resync wait until every app has had its turn. */
    bool in_background;
    struct list deferred;
    bool releasing;     /* the deferred apps are now let grow */
    bool releases_more; /* in the next pass */
    size_t restrained_apps;
    int64_t early_resync_ms; /* when a policy's change of mind last started a resync */
    int64_t deferred_ms;     /* since when */
    struct list resuming;    /* apps that wait for the rest of those that are resumed with them */
    int64_t resuming_ms;     /* since when */

    /* The planner's own. */
    struct list stale;        /* accounts whose reservations must be worked out again */
    struct list unsettled;    /* queues in which somebody may now outrank a holder */
    struct list denied;       /* queues whose guarantee found no victim in this round */
    struct list forcing;      /* profiles that are promised room, the latest last */
    struct list uncounted[2]; /* with drains that nobody counts on, by whether they can be killed */
    int64_t last_ticket;      /* of the plans that wait for drains */
    struct {
        int64_t number;     /* it is a new one with each pass, unless the last was interrupted */
        size_t cost, apps;  /* of the steps that it has given, and how many got one */
        size_t cost_before; /* this pass */
        int interruptions;  /* in a row */
    } planning;
    bool in_reload; /* the ledger only adds up: see `unindexed` */
    bool in_trial;  /* a change of the ledger may yet be put back */

    struct {
        struct tree apps; /* that are open or have pods, by arrival */
        bool is_stale;    /* their findings are */
        int64_t judged_ms;
    } observed;

    struct tree facts, own_facts;
    int64_t facts_version, facts_due_ms;
    struct tree series;
    size_t ended_series; /* how many of those are of ended apps */
    struct {
        struct list postings; /* of all apps */
        struct names labels;  /* the usage_labels that they were opened with */
        GArray *old_prices;   /* those that ended since the load, for use that is learnt of late */
        bool has_new_settings;
        int64_t oldest_ended_ms, oldest_idle_ms; /* no tenant's unused series are older */
    } meter;

    struct changes changes;
    struct list acting; /* the details of executors */
};

#define BY_DAMPER "damper"

/* The longest that a profile waits after it took room from others and did not use it. */
#define UNUSED_WAIT_MAX_MS (6 * HOUR_MS)

/* While anything runs, the meter stores something every week. So at a start, a silence longer than
 * this is taken for a step of the clock, and only an hour is billed. */
#define DOWNTIME_MAX_MS (32 * DAY_MS)

#define each_tenant(item, engine) tree_each (item, &(engine)->tenants, struct tenant, by_name)

/* Defines a tree_compare for a tree of `type`, linked through `link` and sorted by `field`. */
#define ORDER_BY_NUMBER(name, type, link, field)                                                   \
    static int name(const void *key, const struct node *node)                                      \
    {                                                                                              \
        return COMPARE(*(const int64_t *)key, container_of(node, type, link)->field);              \
    }
#define ORDER_BY_TEXT(name, type, link, field)                                                     \
    static int name(const void *key, const struct node *node)                                      \
    {                                                                                              \
        return strcmp(key, container_of(node, type, link)->field);                                 \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define app_each_account(item, app)                                                                \
    for (struct account *const *item##_at = (app)->work.accounts, *item; (item = *item##_at);      \
         item##_at++)

/* Those of its app, and those of its pool. */
#define profile_each_account(item, profile)                                                        \
    for (struct account *const *item##_at = profile_accounts(profile), *item; (item = *item##_at); \
         item##_at++)

/* Its app's queue in each tree that it is charged in: its pool's, and then the overall one. */
#define profile_each_leaf(item, profile)                                                           \
    for (struct queue *item = profile_leaf(profile); item; item = item->overall)

/* Empties the list from its front. The body may add to it, and may free `item`. */
#define list_take_each(item, list, type, member)                                                   \
    for (type * item; (item = owner_of(list_shift(list), type, member));)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const struct timing *engine_timing(const struct engine *engine)
{
    return &engine->layout.settings->timing;
}

static inline struct account *const *profile_accounts(const struct profile *profile)
{
    return profile->work.pool ? profile->work.pool->accounts : profile->app->work.accounts;
}

/* Its app's queue: in its pool's tree, if it has one. NULL off the ledger. */
static inline struct queue *profile_leaf(const struct profile *profile)
{
    return profile->work.pool ? profile->work.pool->queue : profile->app->work.queue;
}

/* The same in the tree that another queue is in; NULL if it is not charged there. */
static inline struct queue *profile_leaf_in(const struct profile *profile, const struct queue *tree)
{
    if (!tree->pool)
        return profile->app->work.queue;
    struct queue *leaf = profile_leaf(profile);
    return leaf && leaf->pool == tree->pool ? leaf : NULL;
}

/* Launching or running. */
static inline int profile_active(const struct profile *profile)
{
    return profile->launching + profile->running;
}

static inline bool profile_backs_off(const struct engine *engine, const struct profile *profile)
{
    return profile->retry_ms > engine->now_ms;
}

/* The executors that it is charged for, apart from those that drain. */
static inline int profile_paid(const struct profile *profile)
{
    return MAX(profile->granted, profile_active(profile));
}

/* The executors that cannot be taken back at no cost. A pod that is through the gate may start at
 * any moment, so it counts unless it can drain. */
static inline int profile_underway(const struct profile *profile)
{
    bool can_cancel = !profile->work.can.gates || profile->work.leaves_by.drain;
    return can_cancel ? profile->running : profile_active(profile);
}

/* The resources that it holds or would take. */
static inline resource_set profile_resources(const struct profile *profile)
{
    return room_resources(&profile->work.size) | room_resources(&profile->work.charged.room);
}

/* ---- app.c ---- */

void app_adopt_profile(struct app *app, struct profile *profile);

/* HOLD_OWNERS if it is not held. */
enum hold_owner app_first_holder(const struct app *app);
int executor_id_compare(const char *a, const char *b);
void executor_destroy(struct executor *executor);
void profile_destroy(struct profile *profile);
int *profile_count(struct profile *profile, enum demand_source source);

/* The smallest grant that is of any use to it. */
int profile_least(const struct profile *profile);

/* ---- engine.c ---- */

/* Looks up each profile's size, capabilities and ways to leave in the present settings. */
void app_measure(const struct engine *engine, struct app *app);

/* Whether a resync is under way, or an app's timer is due. */
bool engine_has_background_work(const struct engine *engine);

/* Starts putting every app to the policies. */
void engine_resync(struct engine *engine);

/* Whether this pass may drain or remove one more, for a caller that has done so many. */
static inline bool engine_may_drain(const struct engine *engine, int done)
{
    return engine->drains < DRAINS_PER_PASS || done < DRAINS_PER_APP;
}

/* ---- clock.c ---- */

/* After a load: the times that a step of the clock, or a longer timeout, left too far off. */
void clock_limit_times(struct engine *engine, struct app *app);

/* ---- suspension.c ---- */

/* Works out whether the app is suspended. For one whose executors are not counted in yet. */
void suspension_work_out(const struct engine *engine, struct app *app);

/* The same for any app, and acts on a change. */
void suspension_update(struct engine *engine, struct app *app);

/* The earliest start or end of one of its executors that can be news now. An allocator may have the
 * time from a file that the app can write, so it is not believed about when Damper was watching. */
int64_t app_earliest_unseen_end(const struct engine *engine, const struct app *app);

/* Records a change, once the pass has begun. */
void suspension_record(struct engine *engine, struct app *app);

void suspension_observe(struct engine *engine, struct app *app, const char *allocator,
                        const struct observation *observation);

/* ---- tenant.c ---- */

/* Makes it if it is new. NULL gives that of the admins. */
struct tenant *engine_tenant(struct engine *engine, const char *name);
struct tenant *tenant_find(const struct engine *engine, const char *name);
void tenants_configure(struct engine *engine);
void tenants_clear(struct engine *engine);

/* Of a bound on the whole server, the part that the tenant can have however much others use. */
size_t tenant_part(const struct engine *engine, const struct tenant *tenant, size_t bound);

/* Each fails with the limit that so many more would pass. */
bool tenant_check_app(const struct engine *engine, const struct tenant *tenant,
                      struct error *error);
bool tenant_check_bytes(const struct tenant *tenant, size_t more, struct error *error);
bool tenant_check_executors(const struct engine *engine, const struct app *app, size_t more,
                            struct error *error);

/* What the tenant may still take of the resources that nothing limits. It may be negative. */
struct room tenant_room_left(const struct engine *engine, const struct tenant *tenant);

/* How many more executors of the profile's may be planned, whatever room there is. If `why` is
 * given, it gets the tightest bound in words, in up to REASON_SIZE bytes. */
int tenant_may_plan(const struct engine *engine, const struct profile *profile, char *why);

/* What the tenant is charged for the registration, or for one more profile in it. */
size_t registration_bytes(const struct app *app);
size_t profile_bytes(const struct profile *profile);

/* These bring the tenant's bytes up to date, also with one that is forgotten. */
void app_count_bytes(struct app *app);
void executor_count_bytes(struct executor *executor);
bool tenant_has_too_much_history(const struct tenant *tenant);

/* Keeps its place in engine->crowding, after a change of its bytes, limits or ended apps. */
void tenant_update_crowding(struct engine *engine, struct tenant *tenant);

/* ---- tenant_user.c ---- */

void tenant_user_attach(struct app *app);
void tenant_user_detach(struct app *app);

/* For a live app with another user than before. It is off the ledger, and has only its head. */
void tenant_user_follow(struct app *app);

struct user_growth {
    size_t apps, executors, bytes;
};

/* Fails if so much more would take the app's user past its part. The app may be detached. */
bool tenant_user_check(const struct tenant *tenant, const struct app *app, struct user_growth more,
                       struct error *error);

/* How many more executors may be planned for the app's user. It may be negative. */
int64_t tenant_user_slots_left(const struct app *app);
bool tenant_user_may_launch(const struct tenant *tenant, const struct tenant_user *user);

/* ---- launch.c ---- */

/* Puts the app in line, if it has a grant to launch. */
void launch_enqueue(struct engine *engine, struct app *app);

/* Puts the tenant in line, if it has an app in line and is below its limits.launches. */
void launch_wake(struct engine *engine, struct tenant *tenant);
void launch_in_turns(struct engine *engine);

/* ---- gate.c ---- */

/* Whether the gate, and no connector, has the app's executors. */
bool app_is_gated(const struct engine *engine, const struct app *app);

/* The most executors that a gated profile can have once its drains are over, whatever room there
 * is. If `why` is given, it gets the tightest bound in words, in up to EXPLAIN_TEXT_SIZE bytes. */
int gate_bound(const struct profile *profile, char *why);

/* Makes the first offer an executor. */
void gate_let_through(struct engine *engine, struct profile *profile);

/* Drains what has passed ungated and is beyond the grant. */
void gate_check_ungated(struct engine *engine, struct profile *profile);
void gate_clear_offers(struct app *app);

/* ---- heads.c and head_rules.c ---- */

/* Whether the app's head, if it has one, could ever be admitted in the leaf. */
bool head_check_fit(const struct engine *engine, const struct app *app, const struct queue *leaf,
                    struct error *error);

/* The same in one tree: beside the first step of one profile, or with NULL by itself. */
bool head_check_beside(const struct engine *engine, const struct app *app,
                       const struct profile *profile, const struct queue *leaf,
                       struct error *error);

/* Sets the head's goal, and counts it in its accounts or puts it in line. */
void head_update(struct engine *engine, struct app *app);

/* For an app that leaves the ledger. */
void head_withdraw(struct engine *engine, struct app *app);

/* Admits the heads whose turn has come. They then claim their room like any profile. */
void heads_admit(struct engine *engine);
bool heads_are_due(const struct engine *engine);

/* Makes the head's executor. */
struct executor *head_start(struct engine *engine, struct app *app, const char *reason);

/* Why a head is not admitted. Writes to `out`, of EXPLAIN_TEXT_SIZE, and returns it. */
const char *head_explain(const struct engine *engine, const struct app *app, char *out);

/* For a new layout: call it on each queue, after its children. */
void heads_note_guarantee(struct queue *queue);
void heads_clear(struct account *account);

/* What app->head points into. */
struct head_profile {
    struct profile profile;
    struct head_work work;
};

/* Whether it has a head that has not been let through. */
static inline bool app_awaits_head(const struct app *app)
{
    return app->head && !profile_live(app->head);
}

/* ---- pools.c. `picks` are the policies', as in struct admit_advice. ---- */

/* The pools' names, or NULL for outside any pool. */
struct pool_choice {
    const char *head, *profiles[PROFILES_MAX];
};

/* Whether the pool goes with the profile's selector and allocator. */
bool pool_check_profile(const struct settings *settings, const struct pool_settings *pool,
                        const struct profile *profile, struct error *error);

/* The same for the pool that it asks for, if any, which must exist. */
bool pool_check_asked(const struct engine *engine, const struct profile *profile,
                      struct error *error);

/* For an app in that queue. If it fails, the profiles concerned have no pool in the choice, and the
 * error is ERROR_INVALID only if a policy has picked a pool that does not exist. */
bool pools_choose(const struct engine *engine, const struct app *app, const char *queue,
                  const struct pairs *picks, struct pool_choice *choice, struct error *error);
void pools_assign(struct engine *engine, struct app *app, const struct pool_choice *choice);

/* Both, for a profile or a head that an app gets later. */
bool pool_assign_later(struct engine *engine, struct profile *profile, const struct pairs *picks,
                       struct error *error);

/* ---- takeover.c ---- */

/* Lists the app under its driver's pod, or no longer. */
void takeover_index(struct engine *engine, struct app *app);

/* The app that a registration has its driver's pod in common with, or NULL. */
struct app *takeover_find(const struct engine *engine, const struct app *incoming);

/* Fills in what a connector's registration leaves out, from the app that has its head. */
void takeover_inherit(struct app *incoming, const struct app *known);

/* Whether a connector can still have the gated app's executors. */
bool takeover_is_possible(const struct engine *engine, const struct app *gated);

/* Gives the gated app the connector's registration, and destroys that. */
void takeover_in_place(struct engine *engine, struct app *gated, struct app *incoming);

/* Moves the gated app's head and holds to the connector's new app, and finishes it. */
void takeover_move_head(struct engine *engine, struct app *gated, struct app *app);

/* Moves the head of a gated registration to an app that has none. */
void takeover_add_head(struct engine *engine, struct app *app, struct app *incoming);

/* ---- observed.c ---- */

/* Makes a detached app an observed one, or no longer, as its allocator says. False if it was. */
bool observed_follow_mode(const struct engine *engine, struct app *app);

/* Fails for an observed app. `what` is the request: "a hold". */
bool app_check_enforced(const struct app *app, const char *what, struct error *error);
bool observed_is_recorded(enum decision_kind kind);

/* In place of admission_decide() and hold_follow_advice(). The first says if it would be let in. */
bool observed_admit(struct engine *engine, struct app *app);
void observed_follow_hold(struct engine *engine, struct app *app, const struct hold_advice *advice);

/* In place of grants and launches, at the end of a pass. */
void observed_update(struct engine *engine, struct app *app);
void observed_judge_if_due(struct engine *engine);
int64_t observed_next_due(const struct engine *engine);

/* ---- size.c ---- */

/* What an executor of the profile is charged if the cluster gives it these resources; empty if that
 * is what was registered. */
struct amounts size_as_charged(const struct engine *engine, const struct profile *profile,
                               const struct amounts *resources);

/* For OBSERVED_SIZE. The executor may be NULL. */
void size_observe(struct engine *engine, struct profile *profile, struct executor *executor,
                  const struct amounts *resources);

/* ---- changes.c: each does nothing for a detached app ---- */

/* It must be stored. */
void app_mark_changed(struct engine *engine, struct app *app);
void executor_mark_changed(struct engine *engine, struct executor *executor);

/* It must be put to the policies in the next pass. */
void app_enqueue(struct engine *engine, struct app *app);

/* Sets a stored string of the app's, if it differs. */
void app_set_text(struct engine *engine, struct app *app, char **slot, const char *text);

/* Hands out whatever action the executor needs, after the next commit. */
void executor_plan_action(struct engine *engine, struct executor *executor);

/* Records a decision, given its kind and other members. The time is filled in, and so are the app
 * and profile where they follow from the rest. */
#define RECORD(engine, ...) RECORD_CHANGE(engine, NO_COUNT, NO_COUNT, __VA_ARGS__)
#define RECORD_CHANGE(engine, before, after, ...)                                                  \
    engine_record(engine, (struct decision){.from = (before), .to = (after), .kind = __VA_ARGS__})
void engine_record(struct engine *engine, struct decision decision);

/* Frees what the changes mark as forgotten, and empties them. */
void changes_clear(struct engine *engine);

/* ---- layout.c ---- */

bool layout_build(struct layout *layout, const struct settings *settings, struct error *error);

/* If `next` would count and share everything as `layout` does, that takes its settings and keeps
 * its ledger. */
bool layout_adopt(struct layout *layout, const struct layout *next);
void layout_clear(struct layout *layout);
struct queue *layout_queue(const struct layout *layout, const char *name);

/* The queue of that name, or else the lowest one above it that exists. */
struct queue *layout_nearest_queue(const struct layout *layout, const char *name);
struct room layout_size(const struct layout *layout, const struct amounts *resources);

/* The sum of those amounts that count as the resource, or -1 if none does. */
int64_t layout_amount(const struct layout *layout, const struct amounts *amounts,
                      const char *resource);

/* What the amounts do not name is UNLIMITED. */
struct room layout_limit(const struct layout *layout, const struct amounts *amounts);

/* ---- guarantee.c ---- */

/* Fills in what the queue is guaranteed, after its children. Fails if that could not be kept. */
bool guarantee_work_out(const struct layout *layout, struct queue *queue, struct error *error);

/* ---- queue.c ---- */

/* Lists the accounts that the app's executors in this queue count against, making those that are
 * missing. The list ends with NULL. */
void queue_open_accounts(struct queue *leaf, const struct app *app, struct account **accounts);
struct account *queue_user_account(const struct queue *queue, const struct app *app);

/* Frees a user's account if no app refers to it. */
void queue_close_account(struct account *account);
void queue_clear(struct queue *queue);

/* For a queue that is about to go: its indexes are cheaper to empty without their summaries. */
void queue_drop_summaries(struct queue *queue);

bool queue_has_outside_quota(const struct queue *queue);

/* What the settings say of the queue in its tree. */
const struct amounts *queue_own_guarantee(const struct queue *queue);
const struct amounts *queue_own_max(const struct queue *queue);

/* "the cluster", "queue etl", "user ann in queue etl", "pool spot" or "queue etl in pool spot".
 * Returns out. */
const char *account_describe(const struct account *account, char *out, size_t size);

/* ---- ledger.c ---- */

/* Puts an app on the ledger under its queue. One that is not admitted is there for what it runs. */
void ledger_enter(struct engine *engine, struct app *app);

/* For an app that is charged nothing, or whose accounts are about to go. */
void ledger_leave(struct engine *engine, struct app *app);

/* Puts some more of the `unindexed` apps before the planner. */
void ledger_index_more(struct engine *engine);

/* For any app, before its queue or user changes. Its next review puts it back. */
void ledger_withdraw(struct engine *engine, struct app *app);

/* Charges the profile to the pool that it now names. */
void ledger_follow_pool(struct engine *engine, struct profile *profile);

/* Brings the accounts, shares and the planner's index up to date with the profile's counts. */
void ledger_update(struct engine *engine, struct profile *profile);

/* Changes the size of the profile's new executors. ledger_update() must follow. */
void ledger_set_size(struct engine *engine, struct profile *profile, const struct room *size);

/* The account's free room, once the drains are over and beside what is reserved. */
struct room account_spare(const struct account *account);
resource_set account_lacks(const struct account *account, const struct room *need);

bool profile_counts_against(const struct profile *profile, const struct account *account);

/* What the app plans in the tree that the queue is in. */
struct room app_planned_in(const struct app *app, const struct queue *tree);

/* The lowest of the profile's accounts that lacks something, or NULL. */
struct account *ledger_shortage(const struct profile *profile, const struct room *need);

/* What is left of `limit` now, beside what is promised. It may be negative. */
struct room account_free(const struct account *account, const struct room *limit);

/* How many times `size` fits into the room, or into what is free in the account. */
int room_fits(const struct room *room, const struct room *size);
int account_fits(const struct account *account, const struct room *size);

/* The resources in which the account's plans are over its limit. */
resource_set account_overdrawn(const struct account *account);

/* Where this use of the account, less what is ungranted, is over its limit. Only that ends work. */
resource_set account_beyond_limit(const struct account *account, struct room use);

/* The lowest account that is overdrawn in a resource that the profile uses, or NULL. */
struct account *ledger_overdrawn(const struct profile *profile);

/* Dominant share of the capacity, over the weight. Equal shares compare equal. */
double share_of(const struct room *use, const struct room *capacity, double weight);

/* ---- The planner: plan.c, reclaim.c, grant.c, backoff.c, estimate.c. planner.h has more. ---- */

/* Takes what can be taken from accounts that are over their limit. */
void reclaim_overdrawn(struct engine *engine);

/* Call it once in each pass, before plan_room(). */
void plan_begin_pass(struct engine *engine);

/* Shares out the room as it will be once the drains are over. False if there is more to do. */
bool plan_room(struct engine *engine);

/* Turns plans into grants, as far as the room is really free, and gives deadlines to the drains
 * that a forced cause waits for. */
void grant_room(struct engine *engine);

/* For a detached app with its targets: fills in what it would be granted from the free room. */
void estimate_grants(const struct engine *engine, struct app *app);

/* Its driver has asked for fewer. */
void backoff_note_lower_request(struct app *app);

/* A round of the profile's launches has failed. */
void backoff_note_failure(struct engine *engine, struct profile *profile);
void backoff_check_timers(struct engine *engine, struct profile *profile);
int64_t backoff_next_timer(const struct engine *engine, const struct profile *profile);

/* Brings the plan and the grant down to `most`. */
void profile_lower_grant(struct engine *engine, struct profile *profile, int most, const char *by,
                         const char *reason);

/* Records the grants that have moved. */
void grant_record(struct engine *engine, struct app *app);

/* ---- register.c, admission.c ---- */

/* The name of an allocator that the app or a profile uses and the settings lack, or NULL. */
const char *allocator_missing(const struct settings *settings, const struct app *app);

/* Whether the tenant has the app's namespace, if it needs one; and the name of an allocator that
 * the app uses and the tenant lacks, or NULL. */
bool tenant_has_namespace(const struct tenant_settings *tenant, const struct app *app);
const char *allocator_forbidden(const struct tenant_settings *tenant, const struct app *app);

/* Whether its tenant exists, and has its allocators and its namespace. */
bool registration_check_scope(const struct engine *engine, const struct app *app,
                              struct error *error);

/* Whether the tenant may ask for the app's priority. */
bool priority_check(const struct engine *engine, const struct app *app, struct error *error);

/* Adds a profile to a gated app. */
struct profile *registration_add_profile(struct engine *engine, struct app *app, const char *id,
                                         const struct amounts *resources, struct error *error);

/* Checks a detached app, and fills in its first queue and its sizes. */
bool registration_prepare(struct engine *engine, struct app *app, struct error *error);

/* The queue that it is charged to until it is admitted: placement_default(), if it may use that. */
const char *placement_provisional(const struct engine *engine, const struct app *app);

/* Whether the app may use this queue, and could ever run there. */
bool placement_check(const struct engine *engine, const struct app *app, const char *queue,
                     struct error *error);
bool profile_check_allocator(const struct profile *profile, const struct queue *leaf,
                             struct error *error);
bool profile_check_fit(const struct engine *engine, const struct profile *profile,
                       const struct queue *queue, struct error *error);

/* What the admit hooks say of the app in that queue, or of a profile that it has added. */
struct admit_advice admission_ask(const struct engine *engine, const struct app *app,
                                  const char *queue, const struct profile *added);
void admission_decide(struct engine *engine, struct app *app);

/* It cannot be admitted for now, so it must not keep those behind it under per_user.apps waiting.
 */
void admission_stand_aside(struct engine *engine, struct app *app);

/* Before the app ends or waits again: the next that waits under per_user.apps may have its place.
 */
void admission_release(struct engine *engine, struct app *app);

/* For a waiting profile of an admitted app. */
void admission_decide_profile(struct engine *engine, struct profile *profile);

/* ---- lifecycle.c ---- */

/* Fails for an app that has ended. */
bool app_check_open(const struct app *app, struct error *error);

void app_attach(struct engine *engine, struct app *app);
void app_end(struct engine *engine, struct app *app, enum app_phase phase, const char *reason,
             const char *by);

/* For an app that has ended. If there are many, it goes on in the next pass. */
void app_remove_executors(struct engine *engine, struct app *app);

/* Acts on the app's timers that have run out. */
void app_check_timers(struct engine *engine, struct app *app);

/* Sets its next timer, and takes it off the ledger if it has ended and nothing is left. */
void app_schedule(struct engine *engine, struct app *app);

void apps_expire(struct engine *engine);
int64_t apps_next_expiry(const struct engine *engine);

/* Of the apps that have not ended, the first to arrive after that one; or NULL. */
struct app *app_arrived_after(const struct engine *engine, int64_t arrival);

/* ---- review.c, target.c, hold.c ---- */

/* Asks the policies about the app, and works out its targets. */
void app_review(struct engine *engine, struct app *app);

/* Works out targets and goals from the answers in hand, and takes away what is above them. */
void app_retarget(struct engine *engine, struct app *app);

/* The most that it may be granted now, whatever room there is. Its draining executors count against
 * an outside quota and against a gated app's cap, until they are gone. */
int profile_grant_bound(const struct profile *profile);

void hold_follow_advice(struct engine *engine, struct app *app, const struct hold_advice *advice);
void hold_clear(struct hold *hold);

/* Lets apps grow that have waited too long for engine_resumed_all(); and when that is next due. */
void resuming_expire(struct engine *engine);
int64_t resuming_next_due(const struct engine *engine);

/* The user, or "policy P". Returns out. */
const char *hold_describe_by(enum hold_owner owner, const char *by, char out[REASON_SIZE]);

/* Why the profile's executors cannot be drained; NULL if they can. */
const char *profile_drain_obstacle(const struct profile *profile);

/* Why this hold cannot drain them; NULL if it can. */
const char *hold_obstacle(const struct profile *profile, enum hold_owner owner, bool force);

/* ---- executor.c, drain.c, resize.c ---- */

enum drain_force {
    DRAIN_GRACEFUL, /* its tasks finish, and a pinned executor is left alone */
    DRAIN_FORCED,   /* it is killed after drain_timeout, if its room is still needed */
    DRAIN_EVICTED,  /* it is killed after drain_timeout */
    DRAIN_OVERRUN,  /* its driver started it beyond the grant, and nobody else waits for it */
};

struct drain {
    enum decision_kind kind;
    enum drain_force force;
    const char *by, *reason;
};
#define GRACEFUL_DRAIN(by, reason) (&(struct drain){DECISION_DRAIN, DRAIN_GRACEFUL, by, reason})

/* Measures the executor and adds it to its profile's counts; or takes it out of them. */
void executor_count_in(struct engine *engine, struct executor *executor);
void executor_count_out(struct engine *engine, struct executor *executor);

/* Counts in and indexes an executor that was loaded or just added. */
void executor_enter(struct engine *engine, struct executor *executor);

/* Notes the executor's size, where `usual` is its profile's, or is about to be. */
void executor_keep_size(struct executor *executor, const struct room *size,
                        const struct room *usual);

/* Its size, and the memory of a resize that is under way. */
struct room executor_charge(const struct executor *executor);

/* Each change of an executor that is counted in goes between these two. */
void executor_begin_change(struct engine *engine, struct executor *executor);
void executor_end_change(struct engine *engine, struct executor *executor);

/* A new one, launching. */
struct executor *executor_create(struct engine *engine, struct profile *profile, const char *id);

/* The same, for one that was just added and filled in. */
void executor_begin(struct engine *engine, struct executor *executor);

/* These four only ever advance it. */
void executor_start(struct engine *engine, struct executor *executor);
void executor_drain(struct engine *engine, struct executor *executor, const struct drain *drain);
void executor_remove(struct engine *engine, struct executor *executor, const char *reason);
void executor_end(struct engine *engine, struct executor *executor, const char *reason);

/* As executor_end(), for one that is known to have ended earlier. 0 stands for now. */
void executor_end_at(struct engine *engine, struct executor *executor, const char *reason,
                     int64_t ended_ms);
void executor_set_stuck(struct engine *engine, struct executor *executor, const char *message);

/* It is of no use through a fault of its own, so its profile backs off. */
void executor_blame(struct engine *engine, struct executor *executor, const char *message,
                    const char *log);

/* Forgets the gone executors that the app need not keep; and when it next has to, or NEVER. */
void executors_forget_gone(struct engine *engine, struct app *app);
int64_t executors_next_expiry(const struct app *app);

/* While a launch waits its turn in the cluster's own queue, it has no deadline. */
void executor_set_queued(struct engine *engine, struct executor *executor, bool queued);

/* What its driver says of it decides when its turn to drain comes. */
void executor_set_use(struct engine *engine, struct executor *executor, bool idle, bool pinned,
                      int64_t cached);

/* For a draining executor; 0 lifts the deadline. */
void executor_set_deadline(struct engine *engine, struct executor *executor, int64_t deadline_ms);

/* Notes which running executors are younger than min_runtime. */
void profile_review_ages(struct engine *engine, struct profile *profile);

/* Removes a draining executor whose app cannot drain it, as soon as it has no task. */
void executor_evict_if_idle(struct engine *engine, struct executor *executor);

void executor_set_memory(struct engine *engine, struct executor *executor, int64_t memory,
                         int64_t resize_to);

/* NULL leaves either as it is. */
void executor_set_place(struct engine *engine, struct executor *executor, const char *host,
                        const struct pairs *addresses);

/* Drains until `keep` are launching or running, or all that are left are exempt from the cause. */
void profile_drain_to(struct engine *engine, struct profile *profile, int keep,
                      const struct drain *drain);

/* The same, but if there are many it has app_retarget() called again in the next pass. */
void profile_drain_toward(struct engine *engine, struct profile *profile, int keep,
                          const struct drain *drain);
void profile_back_off(struct engine *engine, struct profile *profile, const char *message);

/* Acts on the deadlines that have passed, of launching or of draining executors. */
void executors_check_deadlines(struct engine *engine, enum executor_state state);

void resize_review(struct engine *engine, struct app *app);
void resize_observe(struct engine *engine, struct executor *executor,
                    const struct observation *observation);

/* ---- reasons.c: each writes to `out`, of EXPLAIN_TEXT_SIZE or REASON_SIZE, and returns it ---- */

#define SAY(out, ...) text_format(out, EXPLAIN_TEXT_SIZE, __VA_ARGS__)

/* Why the target is not what was requested, or "". And who made it so. */
const char *explain_target(const struct profile *profile, char *out);
const char *explain_target_by(const struct profile *profile, char *out);

/* Why profile_grant_bound() is below the goal. */
const char *explain_grant_bound(const struct profile *profile, char *out);

/* Why the goal is below the target. */
const char *explain_goal(const struct engine *engine, const struct profile *profile, char *out);

/* Why it is granted less than its target, and why other than its grant run; or "". */
const char *explain_grant(const struct engine *engine, const struct profile *profile, char *out);
const char *explain_running(const struct profile *profile, char *out);

/* "WHAT" or "WHAT: WHY". */
const char *with_reason(char *out, const char *what, const char *why);

/* The account that keeps the profile from its next step, or NULL, and the resource that it lacks.
 */
const struct account *profile_find_limit(const struct profile *profile, int *resource);

/* ---- facts.c, meter/ ---- */

void facts_expire(struct engine *engine);
void facts_shift_times(struct engine *engine, int64_t by_ms);
void facts_limit_times(struct engine *engine);
void facts_committed(struct engine *engine);
void facts_clear(struct engine *engine);

/* Brings the app's series up to date with its started executors. */
void meter_update(struct engine *engine, struct app *app);

/* So much of what an observed app runs would not have run, for this cause. */
struct finding {
    enum finding_kind kind;
    char by[REASON_SIZE], reason[REASON_SIZE];
    struct room room;
    bool is_new; /* set by the meter */
};

/* From now on the app has these findings, and no others. */
void meter_set_findings(struct engine *engine, const struct app *app, struct finding *findings,
                        size_t count);

/* Stops billing the app's queue and user, until meter_update(). */
void meter_withdraw(struct engine *engine, struct app *app);

/* Bills an executor, which is counted in as started, for the time before that was known. */
void meter_start_early(struct engine *engine, const struct executor *executor);

/* Takes back what the executor, which is still counted in, was billed after it had ended. */
void meter_end_early(struct engine *engine, const struct executor *executor, int64_t ended_ms);

/* The clock has stepped from that time to now, and nothing ran in between. */
void meter_follow_step(struct engine *engine, int64_t from_ms);

/* When the meter next has to store that the server is up, or NEVER. */
int64_t meter_next_due(const struct engine *engine);

/* Usage outlasts its app. This moves a forgotten run's to another name, so that a new app under the
 * same id neither inherits nor sees it. */
void meter_free_id(struct engine *engine, const char *id);

/* False if the app's user is new in its queue, and the meter can keep no more users. */
bool meter_has_room(const struct engine *engine, const struct app *app);

/* After a load, sets every rate from the executors that were loaded. Returns the last time at which
 * the server is known to have been up. */
int64_t meter_recount(struct engine *engine);
void meter_expire(struct engine *engine);
void meter_committed(struct engine *engine);
void meter_clear(struct engine *engine);
