/* When a policy that ran away is tried again. */
#include "bindings/lua/backoff.h"

#include "base/units.h"

enum { STRIKES_TO_SUSPEND = 5, STRIKES_TO_PUT_OFF_RETRIES = 3 };

#define STRIKE_MS SECOND_MS
#define FIRST_WAIT_MS SECOND_MS
#define LONGEST_WAIT_MS MINUTE_MS

static int64_t strikes(const struct backoff *backoff, int64_t now_ms)
{
    return (backoff->calm_at_ms - now_ms + STRIKE_MS - 1) / STRIKE_MS;
}

static void put_off(struct retry *retry, int64_t now_ms)
{
    bool is_fresh = !retry->wait_ms || now_ms > retry->at_ms + LONGEST_WAIT_MS;
    retry->wait_ms = is_fresh ? FIRST_WAIT_MS : 2 * retry->wait_ms;
    if (retry->wait_ms > LONGEST_WAIT_MS)
        retry->wait_ms = LONGEST_WAIT_MS;
    retry->at_ms = now_ms + retry->wait_ms;
}

bool backoff_allows(const struct backoff *backoff, const struct retry *app, int64_t now_ms)
{
    if (now_ms < backoff->suspension.at_ms)
        return false;
    if (!app || !app->wait_ms)
        return true;
    return now_ms >= app->at_ms && strikes(backoff, now_ms) < STRIKES_TO_PUT_OFF_RETRIES;
}

void backoff_count_runaway(struct backoff *backoff, struct retry *app, int64_t now_ms)
{
    backoff->calm_at_ms = (backoff->calm_at_ms > now_ms ? backoff->calm_at_ms : now_ms) + STRIKE_MS;
    if (strikes(backoff, now_ms) >= STRIKES_TO_SUSPEND)
        put_off(&backoff->suspension, now_ms);
    if (app)
        put_off(app, now_ms);
}
