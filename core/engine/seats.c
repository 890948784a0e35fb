/* The two lines in each queue: of the profiles that claim room, and of those that could give some
 * up. Both are sorted by kind and then by rank, so a pass looks at one profile of each kind. */
#include <string.h>

#include "engine/internal.h"

int profile_step_up(const struct profile *profile)
{
    int active = profile_active(profile), least = profile_least(profile);
    int next = MAX(profile->work.plan + 1, least);
    return MAX(next, MIN(active, profile->work.goal)); /* what runs already costs nothing */
}

int profile_step_down(const struct profile *profile)
{
    int held = profile->work.planned.executors;
    int keep = held <= profile_least(profile) ? 0 : held - 1;
    return app_drain_obstacle(profile->app) ? MAX(keep, profile->running) : keep;
}

static int kind_compare(const struct seat *a, const struct seat *b)
{
    int order = COMPARE(a->executors, b->executors);
    order = order ? order : COMPARE((uintptr_t)a->user, (uintptr_t)b->user);
    order = order ? order : COMPARE(a->protect, b->protect);
    order = order ? order : COMPARE(a->yielded, b->yielded);
    order = order ? order : COMPARE(a->hesitant, b->hesitant);
    return order ? order : memcmp(&a->size, &b->size, sizeof a->size);
}

int seat_rank_compare(const struct seat *a, const struct seat *b)
{
    int order = COMPARE(b->priority, a->priority);
    order = order ? order : COMPARE(a->share, b->share);
    order = order ? order : COMPARE(a->arrival, b->arrival);
    return order ? order : strcmp(a->profile->id, b->profile->id);
}

static const struct seat *seat_at(const struct node *node)
{
    return container_of(node, struct seat, node);
}

static int compare_kind(const void *seat, const struct node *node)
{
    return kind_compare(seat, seat_at(node));
}

static int compare_claim(const void *seat, const struct node *node)
{
    int order = compare_kind(seat, node);
    return order ? order : seat_rank_compare(seat, seat_at(node));
}

static int compare_holding(const void *seat, const struct node *node)
{
    int order = compare_kind(seat, node);
    return order ? order : seat_rank_compare(seat_at(node), seat);
}

const struct seat *line_kinds(struct lineup *line)
{
    if (line->indexed)
        return line->first;
    line->indexed = true;
    line->first = owner_of(tree_first(&line->seats), struct seat, node);
    for (struct seat *seat = line->first; seat; seat = seat->next_kind)
        seat->next_kind = owner_of(tree_after(&line->seats, seat, compare_kind), struct seat, node);
    return line->first;
}

static struct lineup *line_of(const struct seat *seat)
{
    return owner_of(seat->node.tree, struct lineup, seats);
}

void seat_vacate(struct seat *seat)
{
    if (seat->node.tree)
        line_of(seat)->indexed = false;
    tree_remove(&seat->node);
}

/* Moves the seat to `wanted` in the line, or with no line takes it out. Says whether it moved. */
static bool seat_move(struct seat *seat, struct lineup *line, const struct seat *wanted,
                      tree_compare *compare)
{
    if (line_of(seat) == line && (!line || compare(wanted, &seat->node) == 0))
        return false;
    seat_vacate(seat);
    *seat = *wanted;
    if (line) {
        tree_insert(&line->seats, &seat->node, seat, compare);
        line->indexed = false;
    }
    return true;
}

void seats_update(struct engine *engine, struct profile *profile)
{
    const struct app *app = profile->app;
    struct profile_work *work = &profile->work;
    struct queue *queue = app->work.queue;
    int held = work->planned.executors, up = profile_step_up(profile);
    int down = profile_step_down(profile);
    struct seat seat = {
        .size = work->size,
        .user = app->work.accounts[0]->user ? app->work.accounts[0] : NULL,
        .priority = app->rank.priority,
        .share = share_of(&app->work.planned, &queue->pool, app->rank.weight),
        .arrival = app->arrival,
        .profile = profile,
    };

    seat.executors = MAX(up - held, 0);
    seat.hesitant = profile->failures > 0;
    seat.yielded = work->yielded_ms != 0;
    struct lineup *line = up <= work->goal ? &queue->claims : NULL;
    engine->replan |= seat_move(&work->claim, line, &seat, compare_claim);

    seat.executors = held - down;
    seat.yielded = false;
    seat.protect = app->rank.protect;
    seat.hesitant = profile->granted >= held && profile_active(profile) == 0;
    line = down < held ? &queue->holdings : NULL;
    engine->replan |= seat_move(&work->holding, line, &seat, compare_holding);
}
