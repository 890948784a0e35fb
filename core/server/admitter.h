/* The server's side of Kueue: it runs the admitter while an engine is loaded and a queue needs it.
 */
#pragma once

#include <jansson.h>

#include "server/cycle.h"

struct admitter {
    struct server *server;
    struct observer observer;
    struct kueue *kueue; /* or NULL */
    bool wants_pass;
};

void admitter_start(struct server *server);

/* In each pass, before the engine decides. */
void admitter_plan(struct admitter *admitter);

/* As kueue_place_pod(). */
bool admitter_place_pod(struct admitter *admitter, const struct executor *executor, json_t *pod);
