/* Keeps a policy that runs away from costing its whole bound for each of many apps.
 *
 * An app that it ran away on is left alone for a while. Several runaways in a row suspend it for
 * all apps. Retries stop short of that number, so a few bad apps do not keep the policy from the
 * rest. All of it goes by the engine's time. Zeroed, nothing has run away. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A wait that doubles each time. */
struct retry {
    int64_t at_ms, wait_ms;
};

struct backoff {
    int64_t calm_at_ms; /* each runaway counts for a second */
    struct retry suspension;
};

/* `app` is NULL for one that it has not run away on. */
bool backoff_allows(const struct backoff *backoff, const struct retry *app, int64_t now_ms);
void backoff_count_runaway(struct backoff *backoff, struct retry *app, int64_t now_ms);
