/* The `process` allocator: executors as processes of this machine. This is what its files share. */
#pragma once

#include "allocators/launch/drivers.h"
#include "allocators/launch/listing.h"
#include "allocators/process/supervisor.h"

struct process {
    struct allocator base;
    json_t *options;
    struct path root;
    char host[256];
    struct tasks tasks; /* one thread, so that no two launches pick the same address */
    struct tree runs;   /* by name */
    struct drivers drivers;
    struct listing listing;
};

enum run_phase { RUN_STARTING, RUN_ALIVE, RUN_ENDING };

/* An executor, from the wish to start it until its end is reported. While its task is under way,
 * the members from `supervisor` on belong to the thread. */
struct run {
    struct node by_name;
    struct link link;
    struct process *process;
    struct executor_name name;
    enum run_phase phase;
    int64_t generation; /* of the action that asked for it */
    bool removed;
    struct pairs assigned, reported; /* addresses: Damper's choice, and the driver's word */
    uv_poll_t poll;
    struct task task;

    struct supervisor supervisor;
    struct launch *launch;
    json_t *options;
    struct pairs held, picked; /* addresses: those of other runs, and its own */
    struct outcome outcome;
    int signal; /* from outside Damper, that ended it; else not above 0 */
    struct error error;
};

/* In no table yet. */
struct run *run_create(struct process *process, const struct executor_name *name);
void run_destroy(struct run *run);

struct run *run_find(const struct process *process, const struct executor_name *name);

/* Enters it in the table and starts it, unless an earlier server did. */
void run_launch(struct run *run);

/* On a thread: looks for what an earlier server left of it. */
bool run_recover(struct run *run, struct error *error);

/* Enters a recovered run in the table, and reports its start or its end. */
void run_adopt(struct run *run);

void run_report_started(struct run *run);
void run_stop(struct run *run);

/* Lets go of a living run, and leaves its executor running. */
void run_release(struct run *run);
