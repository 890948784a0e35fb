/* What is remembered for one policy about each app. It is in memory only, and outlives a reload. */
#pragma once

#include "bindings/lua/backoff.h"
#include "bindings/lua/call.h"

struct note {
    bool has_ranked;
    struct rank_answer ranking;  /* the last one: the app's own rank does not say whose it is */
    struct pairs dry_runs;       /* "scale/0" to what was last reported for it */
    struct retry retries[HOOKS]; /* after the policy ran away on this app */
    struct node by_app;
    char app[];
};

/* The tree is of struct note. */
struct note *notes_find(const struct tree *notes, const char *app);

/* Finds or makes it. NULL for want of memory. */
struct note *notes_open(struct tree *notes, const char *app);

void notes_clear(struct tree *notes);

/* Takes it out of its tree. Takes NULL. */
void note_destroy(struct note *note);
