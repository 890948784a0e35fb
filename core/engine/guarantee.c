/* What a queue's guarantee comes to.
 *
 * An executor needs all of its resources, so a guarantee of GPUs is worth nothing without memory.
 * A guarantee therefore also covers each resource that it does not name, up to the largest fraction
 * of the capacity that it does name: 4 of 16 GPUs cover a quarter of the memory. */
#include "base/units.h"
#include "engine/internal.h"

/* The capacity; or where that does not limit the resource, the tightest max above the queue. */
static int64_t whole_of(const struct layout *layout, const struct queue *queue, int r)
{
    int64_t capacity = layout->queues->account.limit.of[r];
    return capacity < UNLIMITED || !queue->parent ? capacity : queue->parent->pool.of[r];
}

static struct room own_cover(const struct layout *layout, const struct queue *queue)
{
    const double rounding = 1 + 1e-12; /* so that a third of 3 is 1 */
    struct room cover = layout_limit(layout, &queue->settings->guaranteed);
    double largest = 0;
    for (int r = 0; r < RESOURCES_MAX; r++) {
        int64_t whole = whole_of(layout, queue, r);
        if (whole > 0 && whole < UNLIMITED)
            largest = MAX(largest, (double)queue->guaranteed.of[r] / (double)whole);
    }
    double fraction = MIN(largest, 1);
    for (int r = 0; r < RESOURCES_MAX; r++) {
        int64_t whole = whole_of(layout, queue, r);
        if (cover.of[r] == UNLIMITED && whole < UNLIMITED)
            cover.of[r] = (int64_t)(fraction * (double)whole * rounding);
    }
    return cover;
}

static int64_t add_up_to_unlimited(int64_t a, int64_t b)
{
    return b >= UNLIMITED - a ? UNLIMITED : a + b;
}

bool guarantee_work_out(const struct layout *layout, struct queue *queue, struct error *error)
{
    for (int r = 0; r < RESOURCES_MAX; r++)
        if (queue->guaranteed.of[r] > 0 && queue->pool.of[r] == UNLIMITED)
            return fail(
                error, ERROR_INVALID,
                "queue %s is guaranteed %s, which nothing limits, so no room would ever be "
                "taken back for it: add %s to the capacity, or leave it out of the guarantee",
                queue->name, layout->resources[r], layout->resources[r]);
    struct room cover = own_cover(layout, queue);
    queue->declares = room_resources(&queue->guaranteed) != 0;

    /* A queue is owed at least what its children are. */
    for (int r = 0; r < RESOURCES_MAX; r++) {
        int64_t named = 0, covered = 0;
        for (const struct queue *child = queue->first_child; child; child = child->next_sibling) {
            named = add_up_to_unlimited(named, child->guaranteed.of[r]);
            covered = add_up_to_unlimited(covered, child->covered.of[r]);
        }
        queue->guaranteed.of[r] = MAX(queue->guaranteed.of[r], named);
        cover.of[r] = MAX(cover.of[r], covered);

        char where[REASON_SIZE];
        const char *resource = layout->resources[r];
        int64_t owed = queue->guaranteed.of[r], limit = queue->account.limit.of[r];
        if (owed > limit)
            return fail(
                error, ERROR_INVALID,
                "the guarantees in %s come to %s %s, but it has only %s: lower them or raise "
                "its %s",
                account_describe(&queue->account, where, sizeof where),
                quantity_format(resource, owed).text, resource,
                quantity_format(resource, limit).text, queue->parent ? "max" : "capacity");
    }
    queue->guarantees = room_resources(&queue->guaranteed);
    if (queue->guarantees) {
        if (queue->depth > 1)
            queue->parent->parent->has_nested_guarantees = true;
        queue->covered = cover;
        room_lower_to(&queue->covered, &queue->account.limit);
    }
    return true;
}
