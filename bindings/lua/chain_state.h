/* The inside of a chain, for chain.c and advisor.c. */
#pragma once

#include "bindings/lua/merge.h"

/* What the advice would be if one dry_run policy were obeyed. */
struct trial {
    bool is_open;
    union advice advice;
    struct answer answer;
    struct error error; /* ERROR_NONE unless the hook failed */
};

/* The share of a pass that ticks may take. */
struct slice {
    int64_t pass_ms, ends_ns;
    int apps;
};

struct chain {
    struct world world;
    bool has_stale_notes; /* it was bound to an engine that may lack some of the apps */
    bool has_dry_run;
    struct slice slice;
    opinion_listener *listener;
    void *listener_context;
    size_t count;
    struct chain_link {
        struct policy *policy;
        struct trial trial;
    } links[];
};

/* The policy of that name, or NULL. */
struct policy *chain_find(const struct chain *chain, const char *name);
