/* What heads.c asks of head_rules.c. */
#pragma once

#include "engine/planner.h"

static inline struct head_work *head_work_of(const struct app *app)
{
    return &container_of(app->head, struct head_profile, profile)->work;
}

/* The tightest limits on an app in the queue. */
struct room queue_tightest_limit(const struct queue *queue);

/* What the app needs to start its executors is noted only while its head is not counted. */
bool head_has_new_needs(const struct app *app);
void head_note_needs(struct app *app);

/* Adds the head to its accounts, or with -1 takes it out. */
void head_count(struct engine *engine, struct app *app, int sign);

/* Whether it would be admitted if there were no other heads. For an app on the ledger. */
bool head_check_possible(const struct engine *engine, const struct app *app, struct error *error);

/* The lowest account in which it fails a rule now, or NULL. */
struct account *head_find_full_account(const struct app *app);

/* 2 if the queue's guarantee covers the head and its first executors, 1 for the head alone. */
int head_cover(const struct queue *queue, const struct app *app);
