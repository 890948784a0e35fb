/* How the answers of several policies to one question become one piece of advice. */
#pragma once

#include "bindings/lua/policy.h"

/* The engine's advice structs, by hook. */
union advice {
    struct admit_advice admit;
    struct rank_advice rank;
    struct scale_advice scale;
    struct hold_advice hold;
    struct resize_advice resize;
};

/* `advice` is the hook's own struct in each of these. */
struct merge_rule {
    size_t advice_size;

    /* Adds an answer. `failure` is NULL, or says why this is only the answer that stands in. */
    void (*add)(void *advice, const struct question *question, const struct policy *policy,
                const struct answer *answer, const char *failure);

    /* Turns a clear answer into the one that stands in when the hook fails. May be NULL. */
    void (*stand_in)(const struct question *question, const struct policy *policy,
                     struct answer *answer);

    /* Whether following the one or the other would make a difference to the app. */
    bool (*differ)(const struct question *question, const void *advice, const void *other);
};

extern const struct merge_rule merge_rules[HOOKS];
