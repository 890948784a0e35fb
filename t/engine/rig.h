/* One engine and a healthy cluster, for tests that read as a story. Executors start at once; they
 * drain only when a test lets them. */
#pragma once

#include "fixture.h"

extern struct engine *engine;
extern struct settings *settings;
extern bool launches_hang; /* no executor starts, as when no node matches */
extern struct error error; /* of the last call that failed */

/* Begins a test with so many cores. Add queues to `settings`, then call configure(). */
void set_up(int cores);
void tear_down(void);

/* Gives `settings` to the engine, and settles. Ends the program if they are refused. */
void configure(void);

/* Loads all that a store would keep into a new engine, with `settings` as they are now. */
void restart(int64_t now_ms);

/* May be set to a function that runs before the first pass after a restart. */
extern void (*on_restart)(void);

/* Adds a queue that is guaranteed so many cores. */
void guarantee(const char *queue, int cores);

struct spec {
    const char *queue, *user, *allocator, *tenant, *pool;
    int cores, gib, gpus; /* one core by default */
    int min, priority;
    bool cannot_drain;
    int head;        /* its cores; 0 for none */
    const char *pod; /* the uid of its driver's */
    bool preexisting;
};

#define SUBMIT(id, executors, ...) submit(id, executors, (struct spec){__VA_ARGS__})

/* A detached app with the profile "0". */
struct app *describe(const char *id, struct spec spec);

/* Registers an app and asks for executors. NULL if it is refused. */
struct app *submit(const char *id, int executors, struct spec spec);
void ask(struct app *app, enum demand_source source, int executors);

/* Has so many more pods of a gated app wait at the gate, or pass it ungated, and asks for all that
 * it then has. They are named p1, p2 and so on, and have the size of profile "0". */
void make_pods(struct app *app, int count, enum departure departure);
void pass_ungated(struct app *app, int count, enum departure departure);

void finish(struct app *app);
bool report(struct app *app, const char *executor, enum executor_state state, bool idle);
void report_use(struct app *app, const char *executor, bool pinned, int cached_gib);
bool hold(struct app *app, bool force);
void resume(struct app *app);
void observe(struct app *app, const char *executor, enum observation_kind kind, int64_t memory);

/* Runs passes until nothing is left to do. Says how many of them had something to store. */
int settle(void);
void pass_time(int64_t ms);

/* Lets every draining executor go, and those that then have to drain. */
void let_drain(void);

/* Lets go only those that are being removed. */
void let_die(void);

/* How many of its executors drain with a deadline, and how many are being removed. */
int with_deadline(const struct app *app);
int killed(const struct app *app);

int64_t core_minutes_of(struct usage_key key, int64_t since_ms);
int granted(const struct app *app);

/* How many cores the queue is charged for. "" is the whole cluster. */
int64_t cores_in(const char *queue);

/* "granted 4, running 4, draining 5" */
const char *counts(const struct app *app);

/* The ids of its executors in a state: "2 5 9". */
const char *executors_in(const struct app *app, enum executor_state state);
const char *reason(const struct app *app);
const char *head_reason(const struct app *app);
