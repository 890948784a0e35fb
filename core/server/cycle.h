/* The one path to the engine. Requests, observations, timers and reloads wait for a pass, and a
 * pass goes: reads, writes, decide, commit, act, answer. So an answer or an action never shows what
 * is not stored, and one commit serves all that arrived during the last. */
#pragma once

#include <uv.h>

#include "engine/engine.h"

struct config;
struct server;

/* Work for a pass. Its owner keeps it alive until finish(), and keeps ids rather than pointers into
 * the engine, which may be another one by then. */
struct job {
    /* Sends the engine events. NULL for a job that only reads. */
    bool (*apply)(struct job *job, struct engine *engine, struct error *error);

    /* Called once. With no error, server->engine is as stored, with this job decided. */
    void (*finish)(struct job *job, const struct error *error);

    struct link waiting;
    int64_t submitted_ms;
    struct error error;
};

/* Hears of what was stored. It may read the engine and submit jobs. Each member may be NULL. */
struct observer {
    /* There is a new engine, which has decided nothing yet. */
    void (*state_loaded)(struct observer *observer);

    /* An app changed or is forgotten; after a load, each app. */
    void (*app_stored)(struct observer *observer, const struct app *app);
    void (*pass_stored)(struct observer *observer);

    /* The engine is gone, with what it had decided since the last pass_stored(). */
    void (*state_dropped)(struct observer *observer);
    void (*reloaded)(struct observer *observer, const struct config *before);

    /* The tokens and the certificate were read again, with a reload or without. */
    void (*keyring_changed)(struct observer *observer);
    struct link link;
};

enum stage {
    STAGE_EMPTY,   /* no engine: before a load, or backing off from a failure */
    STAGE_LOADING, /* the store is filling the engine */
    STAGE_LISTING, /* the allocators are finding out what exists */
    STAGE_IDLE,    /* the engine equals the store */
    STAGE_COMMITTING,
    STAGE_CLOSED,
};

struct cycle {
    enum stage stage;
    struct list reads, writes; /* the inbox */
    struct list applied;       /* writes that wait for the commit */
    struct list observers;
    uv_idle_t soon;
    uv_timer_t timer;
    bool has_loaded;  /* ever */
    bool just_loaded; /* until the first pass on this engine is stored */
    bool outdated;    /* the engine is to be dropped as soon as the store lets go of it */
    int gathering;    /* turns of the loop that the next pass has waited for more writes */
    size_t gathered;  /* the writes in the inbox at the last such turn */
    int failures;     /* of the store, in a row */
    int64_t retry_ms; /* on the loop's clock */
    struct error failure;

    uint64_t passes, commits, store_errors, refused;
    uint64_t pass_ns, commit_ns, commit_began_ns;
};

void cycle_start(struct server *server);
void cycle_close(struct server *server);

/* Asks for a look at what is due, from the loop. */
void cycle_wake(struct server *server);

/* For the store's host. */
void cycle_store_done(struct server *server, const struct error *error);
void cycle_outdated(struct server *server, const char *reason);

/* For leftovers_search(): the store is new and may be made, or with an error it may not. */
void cycle_store_checked(struct server *server, const struct error *error);

/* Fails, and never calls finish(), when the inbox is full or the server is closed. A job that finds
 * the state not loaded waits a little for it. */
bool server_submit(struct server *server, struct job *job, struct error *error);

/* Whether a read that comes straight from the loop may skip the inbox. If so, the engine is as
 * stored and has been told the time. */
bool server_read_now(struct server *server);

/* Until the server closes, or list_remove(&observer->link). */
void server_observe(struct server *server, struct observer *observer);

/* Whether the state and the allocators' listings are loaded; if not, the error says why. */
bool server_is_ready(const struct server *server, struct error *error);
