/* The engine's own bookkeeping inside each app, profile and executor. None of it is stored. */
#pragma once

#include "engine/resources.h"
#include "util/tree.h"

struct executor_work {
    struct node by_id;
    struct link changed;
};

struct profile_work {
    struct room size; /* of one executor, in the ledger's terms */
};

struct app_work {
    struct node by_id;
    struct link changed;
};
