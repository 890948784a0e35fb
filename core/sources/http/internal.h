/* The inside of the HTTP API.
 *
 * A request becomes a call once its route is found (routes.c). Its caller is then identified
 * (auth.c) and its input read (call.c). From there the route's own steps take it through a pass of
 * the host, and the call ends with its answer. */
#pragma once

#include "base/json/fields.h"
#include "base/json/writer.h"
#include "base/text.h"
#include "host/source.h"
#include "net/http/http.h"
#include "net/kube/review.h"

struct api {
    struct source source;
    struct observer observer;
    struct host *host;
    struct http_server *http; /* NULL once it has closed */
    struct reviews *reviews;  /* of ServiceAccounts' tokens; NULL until one is needed */
    uint64_t answers[6];      /* by the first digit of the status */
    int open_timers;

    /* polls.c: the long polls, each a struct api_call */
    struct tree polls_by_app, polls_by_time;
    uv_timer_t poll_timer;

    /* event_stream.c */
    struct list streams;
    uv_timer_t heartbeat_timer;
    uint64_t dropped_readers;

    /* throttle.c: the apps whose demand is held back, listed in the order that they end */
    GHashTable *throttles_by_key;
    struct list throttles;
    uv_timer_t throttle_timer;

    /* forward.c: the requests that a standby has sent on, no more than there are connections */
    struct list forwards;
    char *leader_url;            /* where they went */
    struct transfers *transfers; /* NULL until one is needed */
    uv_timer_t leader_timer;
};

struct api_call {
    struct job job;
    struct api *api;
    struct host *host;
    struct http_request *request;
    const struct api_route *route;
    struct caller caller;
    struct review_waiter review;
    const char *id, *executor; /* the path's first and second variable parts */
    json_t *body;              /* NULL for none */
    json_t *refusals;          /* of a call about many apps: why each one was refused, by id */

    struct { /* a long poll's */
        int64_t after, wait_ms, until_ms;
        struct node by_app, by_time;
    } poll;
};

/* ---- Routes, and their three steps ---- */

/* On arrival, in place of submitting the call. Unless it fails, it must have the call answered. */
typedef bool call_start(struct api_call *call, struct error *error);

/* In a pass: sends the engine its events. */
typedef bool call_apply(struct api_call *call, struct engine *engine, struct error *error);

/* Once the engine is as stored: writes the body of a 200. */
typedef bool call_answer(struct api_call *call, GString *out, struct error *error);

enum access {
    FOR_ANYONE = 0, /* needs no token, unless its `start` asks for one; a standby answers itself */
    FOR_ADMIN = 1 << ROLE_ADMIN,
    FOR_DRIVERS = FOR_ADMIN | 1 << ROLE_TENANT,
    FOR_OVERSEERS = FOR_ADMIN | 1 << ROLE_VIEWER,
    FOR_READERS = FOR_DRIVERS | FOR_OVERSEERS,
    FOR_FACT_WRITERS = FOR_ADMIN | 1 << ROLE_FACT_WRITER,
};

struct api_route {
    const char *method, *path; /* "*" in the path stands for any one segment */
    unsigned access;
    call_answer *answer;
    call_apply *apply;        /* NULL for a read */
    call_start *start;        /* may be NULL */
    const char *const *query; /* the parameters that it takes; NULL for none */
    const char *content_type; /* NULL for JSON */
};

/* routes.c: takes each request from the HTTP server. */
void api_handle(struct http_request *request, void *context);

/* ---- call.c ---- */

/* Goes on with a call whose caller is known: checks its role and input, and starts it. */
call_start call_proceed;

/* These three answer the request and free the call. */
void call_respond(struct api_call *call);
void call_fail(struct api_call *call, const struct error *error);
void call_finish(struct job *job, const struct error *error);

/* Frees a call whose request has gone, or has been answered by other means. */
http_callback call_destroy;

/* An `answer` step that writes a long list stops at this size, and the call then fails. */
enum { ANSWER_SIZE_MAX = 256 << 20 };

/* For a route that needs no engine; for a read that is too short to be worth queueing. */
call_start start_at_once, start_quick_read;

/* The app that the path names. */
struct app *call_app(const struct api_call *call, struct error *error);

bool parse_integer(const char *name, const char *text, int64_t least, int64_t most, int64_t *out,
                   struct error *error);

/* A query parameter that is absent leaves *out alone. */
bool query_integer(const struct api_call *call, const char *name, int64_t least, int64_t most,
                   int64_t *out, struct error *error);

/* Sets a bit in *chosen for each of the names that the parameter lists, with commas between. */
bool query_choices(const struct api_call *call, const char *name, const char *const *names,
                   size_t count, unsigned *chosen, struct error *error);

/* ---- auth.c ---- */

/* Finds out who is calling, and then goes on with the call or fails it. */
void call_authenticate(struct api_call *call);

/* Whether the keyring has the request's token. It never has a ServiceAccount's. */
bool call_find_caller(const struct api_call *call, struct caller *caller);

/* Whether the keyring still gives the token to the same caller. */
bool call_token_holds(const struct api_call *call);

/* ---- Requests that wait: polls.c, event_stream.c, throttle.c and forward.c ---- */

call_start start_get_app, start_events, start_demand;

/* The hooks app_stored() and pass_stored() of the API's observer. */
void polls_app_stored(struct observer *observer, const struct app *app);
void streams_send(struct observer *observer);

/* They end those whose token no longer holds; and all of them when the host is stopping. */
void polls_end_stale(struct api *api);
void streams_end_stale(struct api *api);

void throttles_end(struct api *api);

/* On a standby this is true, and has the request answered by the leader. */
bool forward_if_standby(struct api *api, struct http_request *request, bool streams);
void forwards_stop(struct api *api);

/* ---- The steps of the other routes, by file ---- */

/* apps.c */
call_answer answer_app, answer_apps, answer_evaluate, answer_history;
call_apply apply_register, apply_demand, apply_override, apply_automatic, apply_finish;

/* executors.c */
call_answer answer_executors;
call_apply apply_report, apply_reports, apply_release, apply_resize;

/* facts.c */
call_answer answer_fact, answer_facts, answer_fact_written;
call_apply apply_put_fact, apply_delete_fact;

/* holds.c */
call_answer answer_resumed;
call_apply apply_hold, apply_resume, apply_resume_many;

/* status.c */
call_answer answer_health, answer_ready, answer_whoami, answer_policies;
call_start start_reload;

/* explain.c, metrics.c, queues.c and usage.c */
call_answer answer_explain, answer_metrics, answer_queues, answer_usage;
call_start start_metrics;
