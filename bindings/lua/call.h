/* One call of one hook: the question, the answer, and what the hook may read meanwhile. */
#pragma once

#include <jansson.h>

#include "bindings/lua/memo.h"
#include "engine/engine.h"

enum hook { HOOK_ADMIT, HOOK_RANK, HOOK_SCALE, HOOK_HOLD, HOOK_RESIZE, HOOKS };

extern const char *const hook_names[HOOKS];

enum purpose {
    FOR_DECISION,
    FOR_EVALUATION, /* of an app that is not registered: nothing is kept about it */
    FOR_EXPLANATION /* nothing is kept, counted or logged */
};

/* The engine as hooks read it. */
struct world {
    struct engine *engine; /* a hook changes only its memo */
    int64_t bound_ms;      /* when the first chain was bound: it did not see older apps' past */
    json_t *facts;         /* those that were read since `facts_version`, parsed; or NULL */
    int64_t facts_version;
};

struct question {
    enum hook hook;
    enum purpose purpose;
    struct world *world;
    const struct app *app;
    const char *queue;               /* the app's, or the one that admission has chosen so far */
    const struct profile *added;     /* for admit: as in struct admit_advice */
    const struct profile *profile;   /* for scale */
    const struct executor *executor; /* for resize */
};

struct rank_answer {
    bool has_priority, has_weight, has_protect;
    struct rank rank;
};

/* What one policy said. Only the members of its hook mean anything. */
struct answer {
    bool rejects, waits;
    struct rank_answer ranking;
    int cap, floor; /* or NO_COUNT */
    bool drains;
    bool holds, force;
    int64_t memory; /* or 0 */
    char queue[QUEUE_NAME_SIZE];
    char reason[REASON_SIZE];
};

/* The sandbox's context, whenever a policy's code runs. */
struct call {
    struct policy *policy;
    const struct question *question; /* NULL while the policy loads */
    struct answer *answer;
    bool opened_memo;
    struct packed_memo memo; /* as the hook left it, if it opened it */
};
