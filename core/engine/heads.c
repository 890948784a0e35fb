/* The order in which heads are admitted. head_rules.c says when one may be.
 *
 * Heads wait in a tree of lines, as claims do (index.h). When the first of them fails a rule, the
 * account where it failed is full, and nobody behind it passes there. So a large head does not
 * starve, and a pass looks only at accounts under which something has changed.
 *
 * A head takes its turn in the overall tree and then in its pool's, and moves to the line of
 * whichever tree it fails a rule in. */
#include "engine/head_rules.h"

enum { HEADS_PER_TURN = 128 };

static struct head_entry *entry_at(const struct node *node)
{
    return owner_of(node, struct head_entry, node);
}

static int compare_position(const void *position, const struct node *node)
{
    return position_compare(position, &entry_at(node)->position);
}

/* Queues whose guarantee covers the head come first, then those with the least share of heads. */
static void place_account(struct account *account)
{
    struct queue *queue = account->queue;
    struct head_entry *entry = &account->heads.entry;
    const struct head_entry *first = entry_at(tree_first(&account->heads.line));
    tree_remove(&entry->node);
    if (!first || account->heads.is_full || !queue->parent)
        return;
    entry->head = first->head;
    entry->position = first->position;
    struct account *above = &queue->account;
    if (!account->user) {
        int cover = head_cover(queue, first->head->app);
        int below = queue->first_child ? first->position.precedence.priority : 0;
        entry->position.precedence = (struct precedence){
            MAX(cover, below),
            share_of(&account->heads.size, &queue->parent->capacity, queue->weight)};
        entry->position.weight = 0;
        above = &queue->parent->account;
    }
    tree_insert(&above->heads.line, &entry->node, &entry->position, compare_position);
}

static void refresh(struct account *account)
{
    if (account->user)
        place_account(account);
    for (struct queue *queue = account->queue; queue; queue = queue->parent)
        place_account(&queue->account);
}

/* A user's heads stand in line in each leaf, and a limit further up concerns them all. */
static void reopen(struct account *account)
{
    list_each (child, &account->children, struct account, in_parent)
        reopen(child);
    if (!account->heads.is_full)
        return;
    account->heads.is_full = false;
    refresh(account);
}

static void reconsider(const struct app *app)
{
    app_each_account (account, app)
        reopen(account);
    refresh(app_line(app, app->work.queue));
    app_each_with_head (profile, app) {
        if (!profile->work.pool)
            continue;
        for (struct queue *queue = profile_leaf(profile); queue; queue = queue->parent)
            queue->account.heads.is_full = false;
        refresh(&profile_leaf(profile)->account);
    }
}

static void enter_line(struct app *app, struct queue *leaf)
{
    struct head_work *work = head_work_of(app);
    work->waits_in = leaf;
    tree_insert(&app_line(app, leaf)->heads.line, &work->entry.node, &work->entry.position,
                compare_position);
}

/* Where nothing is limited there are no shares to take turns by. */
static struct queue *first_line(const struct app *app)
{
    struct room limit = queue_tightest_limit(app->work.queue), unlimited = room_unlimited();
    return room_equal(&limit, &unlimited) ? profile_leaf(app->head) : app->work.queue;
}

/* One that a reload has left no room for stands aside until that is mended. */
static void place_head(struct engine *engine, struct app *app, bool wants_room)
{
    struct profile *head = app->head;
    struct head_work *work = head_work_of(app);
    struct error ignored;
    bool counts = profile_live(head) || head->work.goal;
    bool waits = !counts && wants_room && head_check_possible(engine, app, &ignored);
    const struct position position = {{app->rank.priority, 0}, app->rank.weight, app->arrival, ""};
    if (counts == work->is_counted && waits == (work->entry.node.tree != NULL) &&
        !head_has_new_needs(app) && room_equal(&head->work.size, &work->size) &&
        (!waits || position_compare(&position, &work->entry.position) == 0))
        return;

    if (work->is_counted)
        head_count(engine, app, -1);
    tree_remove(&work->entry.node);
    work->size = head->work.size;
    head_note_needs(app);
    work->entry.head = head;
    work->entry.position = position;
    if (counts)
        head_count(engine, app, 1);
    if (waits)
        enter_line(app, first_line(app));
    reconsider(app);
}

void head_update(struct engine *engine, struct app *app)
{
    struct profile *head = app->head;
    if (!head || !app->work.queue)
        return;
    bool runs = profile_live(head);
    bool wants_room = head->target && app->phase == PHASE_ADMITTED &&
                      (runs || !(app->suspension || app->lost_ms));
    head->work.goal = wants_room && (runs || head->work.goal);
    profile_lower_grant(engine, head, head->work.goal, NULL, NULL);
    place_head(engine, app, wants_room);
}

void head_withdraw(struct engine *engine, struct app *app)
{
    struct profile *head = app->head;
    if (!head || !app->work.queue)
        return;
    if (!head->granted) /* it meets the rules again */
        head->work.goal = head->work.plan = 0;
    if (head_work_of(app)->is_counted)
        head_count(engine, app, -1);
    tree_remove(&head_work_of(app)->entry.node);
    reconsider(app);
}

/* A tree in which the first head has its turn, or NULL. The overall tree comes last, so that a head
 * which it has sent on to a pool is counted before it looks at the next. */
static const struct queue *due_tree(const struct engine *engine)
{
    const struct queue *due = NULL;
    for (const struct queue *root = engine->layout.queues; root; root = root->next_pool)
        if (root->account.heads.line.root && !root->account.heads.is_full)
            due = root;
    return due;
}

bool heads_are_due(const struct engine *engine)
{
    return due_tree(engine) != NULL;
}

/* The app's queue in the tree where its head has to wait or take its turn. */
static struct queue *next_line(const struct app *app, const struct account *full)
{
    if (full && full->queue->pool)
        return queue_in_pool(app->work.queue, full->queue->pool->name);
    if (full)
        return app->work.queue;
    return head_work_of(app)->waits_in->pool ? head_work_of(app)->waits_in
                                             : profile_leaf(app->head);
}

void heads_admit(struct engine *engine)
{
    const struct queue *root;
    for (int done = 0; done < HEADS_PER_TURN && (root = due_tree(engine)); done++) {
        struct app *app = entry_at(tree_first(&root->account.heads.line))->head->app;
        struct account *full = head_find_full_account(app);
        struct queue *leaf = next_line(app, full);
        if (leaf != head_work_of(app)->waits_in) {
            tree_remove(&head_work_of(app)->entry.node);
            enter_line(app, leaf);
            reconsider(app);
        } else if (full) {
            full = full->user ? app_line(app, leaf) : full;
            full->heads.is_full = true;
            refresh(full);
        } else {
            app->head->work.goal = 1;
            head_update(engine, app);
        }
    }
}

struct executor *head_start(struct engine *engine, struct app *app, const char *reason)
{
    struct profile *head = app->head;
    struct executor *executor = app_add_executor(app, head, HEAD_ID);
    amounts_copy(&executor_edit(executor)->resources, &head->real_resources);
    if (head->work.can.gates) /* a connector's driver goes on after it has finished its app */
        executor->departure = app_is_gated(engine, app) ? DEPARTURE_FORCED : DEPARTURE_NEVER;
    executor_begin(engine, executor);
    if (!head->work.can.gates)
        executor_start(engine, executor);
    app_enqueue(engine, app);
    RECORD(engine, DECISION_HEAD, .app = app, .reason = reason);
    return executor;
}
