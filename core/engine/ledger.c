/* The ledger: what each profile is charged, summed into the accounts of its user and queues. */
#include "engine/internal.h"

bool ledger_enter(struct engine *engine, struct app *app)
{
    struct queue *queue = layout_queue(&engine->layout, app->queue);
    if (!queue_open_accounts(queue, app->user, app->work.accounts)) {
        app->work.accounts[0] = NULL;
        return false;
    }
    app->work.queue = queue;
    app_each_account (account, app) {
        account->references++;
        account->apps += !app_has_ended(app);
    }
    app_each_profile (profile, app)
        ledger_update(engine, profile);
    return true;
}

void ledger_leave(struct app *app)
{
    app_each_profile (profile, app) {
        struct profile_work *work = &profile->work;
        seat_vacate(&work->claim);
        seat_vacate(&work->holding);
        work->charged = work->planned = (struct charge){0};
        work->wanted = 0;
    }
    app_each_account (account, app) {
        account->references--;
        queue_close_account(account);
    }
    app->work.accounts[0] = NULL;
    app->work.queue = NULL;
    app->work.planned = (struct room){0};
}

double share_of(const struct room *use, const struct room *pool, double weight)
{
    double share = 0;
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (use->of[r] > 0 && pool->of[r] > 0 && pool->of[r] < UNLIMITED)
            share = MAX(share, (double)use->of[r] / (double)pool->of[r]);
    return (float)(share / weight); /* drops the rounding noise that would break a tie */
}

/* Moves a charge to its new value, and returns the difference. */
static struct room recharge(struct charge *charge, struct charge next, const struct room *size)
{
    struct room difference = room_times(size, next.executors - charge->executors);
    difference.of[RESOURCE_MEMORY] += next.growth - charge->growth;
    *charge = next;
    return difference;
}

static void post(struct engine *engine, struct account *account, const struct room *charged,
                 const struct room *planned)
{
    room_add(&account->charged, charged, 1);
    room_add(&account->planned, planned, 1);
    if (account_overdrawn(account))
        list_append(&engine->overdrawn, &account->overdrawn);
    else
        list_remove(&account->overdrawn);
}

/* The target, less what the cluster could never hold. */
static int profile_wanted(const struct engine *engine, const struct profile *profile)
{
    int64_t wanted = profile->target;
    const struct room *capacity = &engine->layout.queues->account.limit;
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (profile->work.size.of[r] * wanted > capacity->of[r])
            wanted = capacity->of[r] / profile->work.size.of[r];
    return (int)wanted;
}

void ledger_update(struct engine *engine, struct profile *profile)
{
    struct app *app = profile->app;
    struct profile_work *work = &profile->work;
    if (!app->work.queue)
        return;
    int active = profile_active(profile), wanted = profile_wanted(engine, profile);
    struct charge now = {profile->draining + MAX(profile->granted, active),
                         work->growth + work->draining_growth};
    struct charge later = {MAX(work->plan, active - work->yielding), work->growth};
    if (now.executors < work->charged.executors || now.growth < work->charged.growth ||
        later.executors != work->planned.executors || later.growth != work->planned.growth)
        engine->replan = true;

    struct room charged = recharge(&work->charged, now, &work->size);
    struct room planned = recharge(&work->planned, later, &work->size);
    room_add(&app->work.planned, &planned, 1);
    app_each_account (account, app)
        post(engine, account, &charged, &planned);
    for (struct queue *queue = app->work.queue; queue; queue = queue->parent) {
        room_add(&queue->wanted, &work->size, wanted - work->wanted);
        if (queue->parent)
            queue->share = share_of(&queue->account.planned, &queue->parent->pool, queue->weight);
        queue_reconsider(queue);
    }
    work->wanted = wanted;

    if (work->plan > profile->granted) {
        engine->replan |= !work->awaiting.list;
        list_append(&engine->awaiting, &work->awaiting);
    } else {
        list_remove(&work->awaiting);
    }
    app_each_profile (sibling, app) /* they all sit by the app's share */
        seats_update(engine, sibling);
    list_append(&engine->applying, &app->work.applying);
}

resource_set account_lacks(const struct account *account, const struct room *need)
{
    resource_set lacking = 0;
    for (int r = 0; r < RESOURCES_MAX; r++) {
        if (need->of[r] <= 0)
            continue;
        int64_t spare = account->limit.of[r] - account->planned.of[r] - account->saved.of[r];
        lacking |= (resource_set)(need->of[r] > spare) << r;
    }
    return lacking;
}

struct account *ledger_shortage(const struct app *app, const struct room *need)
{
    app_each_account (account, app)
        if (account_lacks(account, need))
            return account;
    return NULL;
}

int account_fits(const struct account *account, const struct room *size)
{
    int64_t fits = EXECUTORS_MAX;
    for (int r = 0; r < RESOURCES_MAX; r++) {
        int64_t spare = account->limit.of[r] - account->charged.of[r] - account->promised.of[r];
        if (size->of[r] > 0)
            fits = MIN(fits, MAX(spare, 0) / size->of[r]);
    }
    return (int)fits;
}

resource_set account_overdrawn(const struct account *account)
{
    resource_set over = 0;
    for (int r = 0; r < RESOURCES_MAX; r++)
        over |= (resource_set)(account->planned.of[r] > account->limit.of[r]) << r;
    return over;
}

resource_set ledger_overdrawn(const struct profile *profile)
{
    resource_set over = 0;
    app_each_account (account, profile->app)
        over |= account->overdrawn.list ? account_overdrawn(account) : 0;
    return over & room_resources(&profile->work.size);
}
