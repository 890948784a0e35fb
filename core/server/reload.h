/* Hot reload: on request and when a file changes, a new setup is loaded off the loop, and then
 * replaces the old one whole or not at all. The keyring is renewed even when that fails. */
#pragma once

#include "server/cycle.h"
#include "server/keyring.h"
#include "server/setup.h"

struct reload {
    int64_t last_ms, succeeded_ms; /* the start counts as the first */
    struct error error;            /* of the last; ERROR_NONE if it succeeded */
    uint64_t successes, failures;

    enum { RELOAD_IDLE, RELOAD_WORKING, RELOAD_CLOSED } step;
    bool wanted;
    bool loaded;                 /* `next`, or its error, waits for reload_install() */
    struct list waiting, served; /* jobs for the next load, and for this one */
    uv_timer_t timer;

    /* The worker's, while it runs. It also reads the server's config and keyring. */
    uv_work_t work;
    struct watched watched;
    uint64_t last_stamp, last_keyring_stamp;
    bool loads, renews;
    struct keyring renewed; /* for the config in force */
    struct setup next;
    struct keyring next_keyring;
    struct error next_error;
};

void reload_start(struct server *server);
void reload_close(struct server *server);

/* Once the loop has ended. */
void reload_clear(struct reload *reload);

/* `job` may be NULL. If the reload fails, the job finishes with the error; else it is submitted. */
void reload_request(struct server *server, struct job *job);

/* For the cycle, while the store has no hand on the engine: puts a loaded setup in force. */
void reload_install(struct server *server);
