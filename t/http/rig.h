/* A server on a loop that the test turns by hand, and raw clients to talk to it.
 *
 * The server holds a request for /later, for the test to answer. Any other gets 200 and a
 * description of itself: `PUT /a/b ?name=value [body]`. */
#pragma once

#include "net/http/http.h"

struct rig {
    uv_loop_t loop;
    struct http_server *server;
    struct http_request *held; /* the latest request for /later */
    int abandoned, drained;    /* calls of rig_note_abandoned() and rig_note_drained() */
    bool closed;
};

struct peer {
    struct rig *rig;
    int fd;
    GString *got;
    bool ended;
};

/* NULL for the default limits. */
void rig_start(struct rig *rig, const struct http_limits *limits);
void rig_close(struct rig *rig, int64_t grace_ms);

/* Closes the server if it is open, and checks that it leaves nothing on the loop. */
void rig_stop(struct rig *rig);

/* Turns the loop once. False once the test has hung. */
bool rig_turn(struct rig *rig);

#define RIG_UNTIL(rig, condition)                                                                  \
    while (!(condition) && rig_turn(rig))                                                          \
    continue

void rig_note_abandoned(void *rig);
void rig_note_drained(void *rig);
void rig_answer(struct rig *rig, const char *body);

struct peer peer_connect(struct rig *rig);
void peer_send(struct peer *peer, const char *text);

/* Connects, asks for /later and waits until the server holds that. */
struct peer peer_hold(struct rig *rig);

/* These return all that has come so far: once it has the text in it, or once the server hung up. */
const char *peer_await(struct peer *peer, const char *text);
const char *peer_await_end(struct peer *peer);

void peer_close(struct peer *peer);
