/* When a head may be admitted. A head is an app's driver, and its room cannot be taken back. So
 * before it may claim room like any profile, three rules must hold in each of its accounts:
 *
 *   - Beside all the heads there is room for any one of their apps to start its executors. One app
 *     can then always finish, and its head makes room for the next.
 *   - It takes no room that is guaranteed to another queue.
 *   - Heads fill no more than head_share of a queue, beyond the first.
 *
 * In a pool the rules count the heads that are there, and the executors that would start there,
 * wherever their heads are. */
#include "engine/head_rules.h"

static const struct room no_room;

static struct room room_sum(struct room a, const struct room *b)
{
    room_add(&a, b, 1);
    return a;
}

static struct room room_max(struct room a, const struct room *b)
{
    room_raise_to(&a, b);
    return a;
}

/* ---- What the apps of admitted heads need ---- */

/* So many apps need this much to start their executors. */
struct need {
    struct room room;
    struct room most; /* of each resource, in its subtree */
    int apps;
    struct node node;
};

static struct need *need_at(const struct node *node)
{
    return owner_of(node, struct need, node);
}

static int compare_need(const void *room, const struct node *node)
{
    return memcmp(room, &need_at(node)->room, sizeof(struct room));
}

static bool summarize_needs(struct node *node)
{
    struct need *need = need_at(node);
    struct room before = need->most;
    need->most = need->room;
    for (int side = 0; side < 2; side++)
        if (node->child[side])
            need->most = room_max(need->most, &need_at(node->child[side])->most);
    return !room_equal(&need->most, &before);
}

static void count_need(struct tree *needs, const struct room *room, int sign)
{
    struct need *need = need_at(tree_find(needs, room, compare_need));
    if (!need) {
        need = g_new0(struct need, 1);
        need->room = *room;
        needs->summarize = summarize_needs;
        tree_insert(needs, &need->node, room, compare_need);
    }
    need->apps += sign;
    if (need->apps > 0)
        return;
    tree_remove(&need->node);
    g_free(need);
}

void heads_clear(struct account *account)
{
    tree_each (need, &account->heads.needs, struct need, node) {
        tree_remove(&need->node);
        g_free(need);
    }
}

static struct room first_step(const struct profile *profile)
{
    return room_times(&profile->work.size, MAX(profile->min, 1));
}

struct room queue_tightest_limit(const struct queue *queue)
{
    struct room limit = queue->capacity;
    for (; queue; queue = queue->parent)
        room_lower_to(&limit, &queue->user_limit);
    return limit;
}

/* The room that the app's head takes in the tree that the queue is in. */
static const struct room *head_in(const struct app *app, const struct queue *tree)
{
    return profile_leaf_in(app->head, tree) ? &app->head->work.size : &no_room;
}

/* A profile that can never start would keep every other head out, so it needs nothing. */
static struct room need_to_start(const struct profile *profile)
{
    const struct app *app = profile->app;
    struct room step = first_step(profile);
    if (app_has_ended(app) || profile->admission == PROFILE_REJECTED)
        return no_room;
    profile_each_leaf (leaf, profile) {
        struct room limit = queue_tightest_limit(leaf),
                    left = room_left(&limit, head_in(app, leaf));
        if (!room_within(&step, &left))
            return no_room;
    }
    return step;
}

bool head_has_new_needs(const struct app *app)
{
    struct room most = no_room;
    app_each_profile (profile, app) {
        struct room need = need_to_start(profile);
        if (profile->work.pool && !room_equal(&need, &profile->work.pool->need))
            return true;
        room_raise_to(&most, &need);
    }
    return !room_equal(&most, &head_work_of(app)->need);
}

void head_note_needs(struct app *app)
{
    head_work_of(app)->need = no_room;
    app_each_profile (profile, app) {
        struct room need = need_to_start(profile);
        if (profile->work.pool)
            profile->work.pool->need = need;
        room_raise_to(&head_work_of(app)->need, &need);
    }
}

/* The most that one of its profiles needs in the tree, as last noted. */
static struct room need_in(const struct app *app, const struct queue *tree)
{
    if (!tree->pool)
        return head_work_of(app)->need;
    struct room most = no_room;
    app_each_profile (profile, app)
        if (profile_leaf_in(profile, tree))
            room_raise_to(&most, &profile->work.pool->need);
    return most;
}

/* ---- Room that is guaranteed ---- */

static struct room guarantee_of(const struct queue *queue, int size)
{
    struct room room = size == GUARANTEE_NAMED ? queue->guaranteed : queue->covered;
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (queue->parent->capacity.of[r] == UNLIMITED)
            room.of[r] = 0;
    return room;
}

/* What a change of the queue's `pledged` does to its parent's. */
static struct room change_above(const struct queue *queue, int size, const struct room *pledged,
                                const struct room *change)
{
    struct room guarantee = guarantee_of(queue, size), before = room_max(*pledged, &guarantee);
    struct room after = room_max(room_sum(*pledged, change), &guarantee);
    room_add(&after, &before, -1);
    return after;
}

void heads_note_guarantee(struct queue *queue)
{
    for (int size = 0; queue->parent && size < GUARANTEE_SIZES; size++) {
        struct room part = room_max(guarantee_of(queue, size), &queue->pledged[size]);
        room_add(&queue->parent->pledged[size], &part, 1);
        room_add(&queue->parent->pledged_at_least[size], &part, 1);
    }
}

static void pledge(struct queue *leaf, const struct room *change)
{
    for (int size = 0; size < GUARANTEE_SIZES; size++) {
        struct room own = *change;
        for (struct queue *queue = leaf; queue; queue = queue->parent) {
            struct room above =
                queue->parent ? change_above(queue, size, &queue->pledged[size], &own) : no_room;
            room_add(&queue->pledged[size], &own, 1);
            own = above;
        }
    }
}

void head_count(struct engine *engine, struct app *app, int sign)
{
    struct head_work *work = head_work_of(app);
    struct room change = room_times(&work->size, sign);
    profile_each_account (account, app->head) {
        account->heads.count += sign;
        room_add(&account->heads.size, &change, 1);
    }
    profile_each_leaf (leaf, app->head)
        pledge(leaf, &change);
    app_each_account (account, app)
        count_need(&account->heads.needs, &work->need, sign);
    app_each_profile (profile, app)
        for (struct queue *queue = profile_leaf(profile); queue && queue->pool;
             queue = queue->parent)
            count_need(&queue->account.heads.needs, &profile->work.pool->need, sign);
    work->is_counted = sign > 0;
    plan_reconsider(engine, app); /* claims may be within reach now, or no longer */
}

/* ---- The rules ---- */

struct obstacle {
    enum { RULE_EXECUTORS, RULE_GUARANTEES, RULE_SHARE } rule;
    struct account *account; /* NULL if there is none */
    resource_set lacking;
};

/* Where a head of this size would take room that is guaranteed to another queue. With `alone`, as
 * if there were no other heads. */
static struct obstacle check_guarantees(const struct queue *leaf, const struct room *head,
                                        bool alone)
{
    struct room rises[GUARANTEE_SIZES] = {*head, *head};
    for (const struct queue *queue = leaf; queue->parent; queue = queue->parent) {
        struct queue *parent = queue->parent;
        resource_set lacking = 0;
        for (int size = 0; size < GUARANTEE_SIZES; size++) {
            const struct room *own = alone ? queue->pledged_at_least : queue->pledged;
            const struct room *above = alone ? parent->pledged_at_least : parent->pledged;
            rises[size] = change_above(queue, size, &own[size], &rises[size]);
            struct room after = room_sum(above[size], &rises[size]);
            lacking |= room_beyond(&after, &parent->account.limit) & room_resources(&rises[size]);
        }
        if (lacking)
            return (struct obstacle){RULE_GUARANTEES, &parent->account, lacking};
    }
    return (struct obstacle){0};
}

/* In the accounts that the profile has in the leaf's tree. */
static struct obstacle check_executors(const struct profile *profile, const struct queue *leaf)
{
    const struct room *head = head_in(profile->app, leaf);
    struct room need = need_in(profile->app, leaf), own = room_sum(need, head);
    profile_each_account (account, profile) {
        if (account->queue->pool != leaf->pool)
            continue;
        const struct need *all = need_at(account->heads.needs.root);
        struct room most = room_max(need, all ? &all->most : &no_room);
        struct room wanted = room_sum(room_sum(most, &account->heads.size), head);
        resource_set lacking = room_beyond(&wanted, &account->limit) & room_resources(&own);
        if (lacking)
            return (struct obstacle){RULE_EXECUTORS, account, lacking};
    }
    return (struct obstacle){0};
}

static resource_set beyond_share(const struct queue *queue, const struct room *head,
                                 const struct room *whole)
{
    resource_set beyond = 0;
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (head->of[r] > 0 && (double)(queue->account.heads.size.of[r] + head->of[r]) >
                                   queue->head_share * (double)whole->of[r])
            beyond |= 1U << r;
    return beyond;
}

/* Other queues' heads must not keep a queue from its first, or from its share of its guarantee. */
static struct obstacle check_share(struct queue *leaf, const struct room *head)
{
    for (struct queue *queue = leaf; queue && queue->account.heads.count; queue = queue->parent) {
        resource_set beyond = beyond_share(queue, head, &queue->capacity);
        if (beyond)
            return (struct obstacle){RULE_SHARE, &queue->account, beyond};
        if (queue->guarantees && !beyond_share(queue, head, &queue->covered))
            break;
    }
    return (struct obstacle){0};
}

/* At each level a pool's account is the lower. */
static int height(const struct account *account)
{
    if (!account || account->user)
        return account ? 0 : INT_MAX;
    return 2 * (QUEUE_DEPTH_MAX + 1 - account->queue->depth) + !account->queue->pool;
}

static void find_lower_obstacle(const struct profile *profile, struct queue *leaf,
                                struct obstacle *lowest)
{
    const struct room *head = head_in(profile->app, leaf);
    const struct obstacle all[] = {check_executors(profile, leaf),
                                   check_guarantees(leaf, head, false), check_share(leaf, head)};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        if (height(all[i].account) < height(lowest->account))
            *lowest = all[i];
}

/* The lowest, since that holds up the fewest others. */
static struct obstacle find_obstacle(const struct app *app)
{
    struct obstacle lowest = {0};
    find_lower_obstacle(app->head, app->work.queue, &lowest);
    app_each_with_head (profile, app)
        if (profile->work.pool)
            find_lower_obstacle(profile, profile_leaf(profile), &lowest);
    return lowest;
}

bool queue_can_have_head(const struct queue *leaf)
{
    const struct room tiny = {.of = {[RESOURCE_CPU] = 100, [RESOURCE_MEMORY] = 128 << 20}};
    return !check_guarantees(leaf, &tiny, true).account;
}

static bool check_beside(const struct engine *engine, const struct app *app,
                         const struct profile *profile, const struct queue *leaf,
                         struct error *error)
{
    struct room limit = queue_tightest_limit(leaf);
    struct room both = room_sum(profile ? first_step(profile) : no_room, &app->head->work.size);
    if (room_within(&both, &limit))
        return true;
    char what[REASON_SIZE] = "it needs", where[REASON_SIZE];
    int r = g_bit_nth_lsf(room_beyond(&both, &limit), -1);
    const char *resource = engine_resource_name(engine, r);
    if (profile)
        text_format(what, sizeof what, "with %d of profile %s it needs", MAX(profile->min, 1),
                    profile->id);
    return fail(error, ERROR_UNSUPPORTED,
                "the head can never fit: %s %s %s, and an app in %s can have %s", what,
                quantity_format(resource, both.of[r]).text, resource,
                account_describe(&leaf->account, where, sizeof where),
                quantity_format(resource, limit.of[r]).text);
}

/* Whether it would be admitted if there were no other heads. */
static bool check_alone(const struct engine *engine, const struct app *app,
                        const struct queue *leaf, struct error *error)
{
    if (!check_beside(engine, app, NULL, leaf, error))
        return false;
    struct obstacle obstacle = check_guarantees(leaf, &app->head->work.size, true);
    if (!obstacle.account)
        return true;
    char where[REASON_SIZE];
    return fail(
        error, ERROR_UNSUPPORTED,
        "the head can never fit: it would take %s that is guaranteed to other queues in %s, "
        "and a head cannot give room back. Give queue %s a guarantee, or lower theirs",
        engine_resource_name(engine, g_bit_nth_lsf(obstacle.lacking, -1)),
        account_describe(obstacle.account, where, sizeof where), leaf->name);
}

bool head_check_possible(const struct engine *engine, const struct app *app, struct error *error)
{
    profile_each_leaf (leaf, app->head)
        if (!check_alone(engine, app, leaf, error))
            return false;
    return true;
}

bool head_check_beside(const struct engine *engine, const struct app *app,
                       const struct profile *profile, const struct queue *leaf, struct error *error)
{
    if (app->preexisting)
        return true;
    return profile ? check_beside(engine, app, profile, leaf, error)
                   : check_alone(engine, app, leaf, error);
}

bool head_check_fit(const struct engine *engine, const struct app *app, const struct queue *leaf,
                    struct error *error)
{
    if (!app->head)
        return true;
    if (!head_check_beside(engine, app, NULL, leaf, error))
        return false;
    app_each_profile (profile, app)
        if (!head_check_beside(engine, app, profile, leaf, error))
            return false;
    return true;
}

struct account *head_find_full_account(const struct app *app)
{
    return find_obstacle(app).account;
}

int head_cover(const struct queue *queue, const struct app *app)
{
    struct room heads = room_sum(queue->account.heads.size, head_in(app, queue));
    struct room all = room_sum(need_in(app, queue), &heads);
    return room_within(&heads, &queue->covered) + room_within(&all, &queue->covered);
}

const char *head_explain(const struct engine *engine, const struct app *app, char *out)
{
    char where[REASON_SIZE];
    struct error error;
    if (!app->work.queue)
        return SAY(out, "it is in line for room");
    if (!head_check_possible(engine, app, &error))
        return SAY(out, "%s", error.message);
    struct obstacle obstacle = find_obstacle(app);
    if (!obstacle.account)
        return SAY(out, "it is in line behind a head that waits for more room");

    const struct account *account = obstacle.account;
    int r = g_bit_nth_lsf(obstacle.lacking, -1);
    const char *resource = engine_resource_name(engine, r);
    struct unit_text taken = quantity_format(resource, account->heads.size.of[r]);
    account_describe(account, where, sizeof where);
    if (obstacle.rule == RULE_GUARANTEES)
        return SAY(out,
                   "the %s that other heads leave in %s is guaranteed to other queues, and a head "
                   "cannot give room back: it waits for an app to finish",
                   resource, where);
    if (obstacle.rule == RULE_SHARE)
        return SAY(
            out,
            "heads take %s of the %s %s of %s, and its head_share is %g: it waits for an app "
            "to finish",
            taken.text, quantity_format(resource, account->queue->capacity.of[r]).text, resource,
            where, account->queue->head_share);
    return SAY(
        out,
        "heads take %s of the %s %s of %s, and one more would leave an app too little to start "
        "its executors: it waits for an app to finish",
        taken.text, quantity_format(resource, account->limit.of[r]).text, resource, where);
}
