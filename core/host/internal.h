/* The inside of the host, which no other layer can include. */
#pragma once

#include <stdatomic.h>

#include "host/allocator.h"
#include "host/keyring.h"
#include "host/quota.h"
#include "host/source.h"
#include "host/state_dir.h"
#include "host/store.h"

/* The config and its policies: what a reload replaces in one step. */
struct setup {
    struct config *config;
    struct chain *chain;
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
    bool requested;   /* by host_request_pass() */
    int gathering;    /* turns of the loop that the next pass has waited for more writes */
    size_t gathered;  /* the writes in the inbox at the last such turn */
    int failures;     /* of the store, in a row */
    int64_t retry_ms; /* on the loop's clock */
    struct error failure;
    uint64_t commit_began_ns;
};

/* The allocators, and what they observed since the last pass. */
struct hosting {
    struct allocator **all;
    size_t count;
    struct list news;   /* observations, oldest first */
    struct tree latest; /* the same by subject, so that a repeat replaces its forerunner */
    struct list strays; /* observations of what belongs to nobody */
};

struct leftovers {
    struct kube_watches *pods;
    bool closed;

    /* The worker's, while it runs. They are copies, since a reload may replace the config. */
    uv_work_t work;
    struct allocator_config *allocators;
    size_t allocator_count;
    struct names users;
    atomic_bool stop;
    struct leftover found;
};

struct reload {
    enum { RELOAD_IDLE, RELOAD_WORKING, RELOAD_CLOSED } step;
    bool wanted;
    bool loaded;                 /* `next`, or its error, waits for reload_install() */
    struct list waiting, served; /* jobs for the next load, and for this one */
    uv_timer_t timer;

    /* The worker's, while it runs. It also reads the host's config and keyring. */
    uv_work_t work;
    struct watched watched;
    uint64_t last_stamp, last_keyring_stamp;
    bool loads, renews;
    struct keyring renewed; /* for the config in force */
    struct setup next;
    struct keyring next_keyring;
    struct error next_error;
};

struct host {
    struct host_options options;
    uv_loop_t *loop;
    struct setup setup;
    struct keyring keyring; /* of setup.config */
    struct state_dir state_dir;
    struct kube *kube;
    struct engine *engine;

    struct list sources;
    struct hosting hosting;
    struct store *store;
    struct quota *quota;
    int port;

    struct cycle cycle;
    struct leftovers leftovers;
    struct reload reload;
    struct journal journal;
    struct history history;
    struct host_stats stats;
    bool stopping;
    struct error failure; /* what stopped it; ERROR_NONE for a clean stop */
};

/* ---- host.c ---- */

/* Closes the host if it is stopping and its sources have stopped. Nothing may be under way. */
bool host_close_if_stopped(struct host *host);

/* ---- pass.c ---- */

void cycle_start(struct host *host);
void cycle_close(struct host *host);

/* Asks for a look at what is due, from the loop. */
void cycle_wake(struct host *host);

/* For leftovers_search(): the store is new and may be made, or with an error it may not. */
void cycle_store_checked(struct host *host, const struct error *error);

/* ---- allocators.c ---- */

/* Makes the config's allocators, once the store has named the instance. */
bool hosting_start(struct host *host, struct error *error);
void hosting_close(struct hosting *hosting);
struct allocator *hosting_find(const struct hosting *hosting, const char *name);

/* Whether a reload can take the allocators from one config to the other; and doing so. */
bool hosting_can_change(const struct config *from, const struct config *to, struct error *error);
void hosting_change(struct hosting *hosting, const struct config *from, const struct config *to);

void hosting_list(struct hosting *hosting);

/* The name of an allocator that has not answered hosting_list(), or NULL. */
const char *hosting_unlisted(const struct hosting *hosting);
bool hosting_has_news(const struct hosting *hosting);

/* Hands the engine what was observed. With `complete`, that holds the listings. */
void hosting_report(struct hosting *hosting, struct engine *engine, bool complete);

/* Drops what was observed, for an engine that is gone. */
void hosting_forget(struct hosting *hosting);

/* These three follow a commit. The context is the hosting. */
void hosting_act(void *context, const struct action *action);
void hosting_app_changed(struct hosting *hosting, const struct app *app);
void hosting_remove_strays(struct hosting *hosting);

/* ---- leftovers.c ---- */

/* After a load that found no store. It ends in cycle_store_checked(). */
void leftovers_search(struct host *host);

/* No callback follows. */
void leftovers_close(struct leftovers *leftovers);

/* ---- setup.c, reload.c ---- */

/* It blocks, and may run on any thread. It brings `watched` up to date whether it succeeds or not.
 * After a failure the setup is empty. */
bool setup_load(struct setup *setup, const struct host_options *options, struct watched *watched,
                struct error *error);
void setup_clear(struct setup *setup);

void reload_start(struct host *host);
void reload_close(struct host *host);

/* Once the loop has ended. */
void reload_clear(struct reload *reload);

/* While the store has no hand on the engine: puts a loaded setup in force. */
void reload_install(struct host *host);
