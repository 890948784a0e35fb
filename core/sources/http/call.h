/* One request on its way through the API, and the routes that serve it. */
#pragma once

#include "base/json/fields.h"
#include "base/json/writer.h"
#include "host/source.h"
#include "net/http/http.h"
#include "net/kube/review.h"

struct api {
    struct source source;
    struct observer observer;
    struct http_server *http; /* NULL once it has closed */
    struct host *host;
    struct polls *polls;
    struct events *events;
    uint64_t dropped_readers;
    struct pacer *pacer;
    struct forwarder *forwarder;
    struct reviews *reviews; /* NULL until a token needs one */
    uint64_t answers[6];     /* by the first digit of the status */
};

struct call {
    struct job job;
    struct api *api;
    struct host *host;
    struct http_request *request;
    const struct route *route;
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

/* The steps of a route. */

/* On arrival, in place of submitting the call. Unless it fails, the call is its to see answered. */
typedef bool call_start(struct call *call, struct error *error);

/* In a pass: sends the engine its events. */
typedef bool call_apply(struct call *call, struct engine *engine, struct error *error);

/* Once the engine is as stored: writes the body of a 200. */
typedef bool call_answer(struct call *call, struct buffer *out, struct error *error);

enum access {
    FOR_ANYONE = 0, /* needs no token, unless its `start` asks for one; a standby answers itself */
    FOR_ADMIN = 1 << ROLE_ADMIN,
    FOR_DRIVERS = FOR_ADMIN | 1 << ROLE_TENANT,
    FOR_OVERSEERS = FOR_ADMIN | 1 << ROLE_VIEWER,
    FOR_READERS = FOR_DRIVERS | FOR_OVERSEERS,
    FOR_FACT_WRITERS = FOR_ADMIN | 1 << ROLE_FACT_WRITER,
};

struct route {
    const char *method, *path; /* "*" in the path stands for any one segment */
    unsigned access;
    call_answer *answer;
    call_apply *apply;        /* NULL for a read */
    call_start *start;        /* may be NULL */
    const char *const *query; /* the parameters that it takes; NULL for none */
    const char *content_type; /* NULL for JSON */
};

/* Ends with a NULL method. */
extern const struct route routes[];

/* Finds the route, and sees the request answered. */
void api_handle(struct api *api, struct http_request *request);

/* Goes on with a call whose caller is known. */
void call_proceed(struct call *call);

/* These three answer the request and free the call. */
void call_respond(struct call *call);
void call_fail(struct call *call, const struct error *error);
void call_finish(struct job *job, const struct error *error);

/* Frees a call whose request has gone, or has been answered by other means. */
void call_destroy(struct call *call);

/* The request's bearer token, or NULL. */
const char *bearer_token(const struct http_request *request);

/* Whether the keyring still gives its token to the same caller. It has no ServiceAccount's. */
bool call_token_holds(const struct call *call);

/* The app that the path names. */
struct app *call_app(const struct call *call, struct error *error);

bool parse_integer(const char *name, const char *text, int64_t least, int64_t most, int64_t *out,
                   struct error *error);

/* A query parameter that is absent leaves *out alone. */
bool query_integer(const struct call *call, const char *name, int64_t least, int64_t most,
                   int64_t *out, struct error *error);

/* Sets a bit in *chosen for each of the names that the parameter lists, with commas between. */
bool query_choices(const struct call *call, const char *name, const char *const *names,
                   size_t count, unsigned *chosen, struct error *error);

/* For uv_close(). */
void free_handle_data(uv_handle_t *handle);

/* accounts.c: whether the token may be a ServiceAccount's; and finding out, for a call. */
bool accounts_may_know(const struct host *host, const char *token);
void accounts_authenticate(struct call *call);

/* api.c: for a route that needs no engine; for a read that is too short to be worth queueing. */
call_start start_at_once, start_quick_read;

/* apps.c */
call_answer answer_app, answer_apps, answer_evaluate, answer_history;
call_apply apply_register, apply_demand, apply_override, apply_automatic, apply_finish;

/* events.c */
call_start start_events;
struct events *events_create(struct host *host);
void events_stop(struct events *events);
void events_close(struct events *events);
size_t events_count(const struct events *events);

/* executors.c */
call_answer answer_executors;
call_apply apply_report, apply_reports, apply_release, apply_resize;

/* explain.c */
call_answer answer_explain;

/* facts.c */
call_answer answer_fact, answer_facts, answer_fact_written;
call_apply apply_put_fact, apply_delete_fact;

/* files.c: false, with no answer, for a request that names none. */
bool serve_file(struct http_request *request);

/* holds.c */
call_answer answer_resumed;
call_apply apply_hold, apply_resume, apply_resume_many;

/* metrics.c */
call_start start_metrics;
call_answer answer_metrics;

/* forward.c: on a standby, forwarder_take() is true and sees the request answered. */
struct forwarder *forwarder_create(struct host *host);
bool forwarder_take(struct forwarder *forwarder, struct http_request *request, bool streams);
void forwarder_stop(struct forwarder *forwarder);
void forwarder_close(struct forwarder *forwarder);

/* pace.c */
call_start start_demand;
struct pacer *pacer_create(struct host *host);
void pacer_close(struct pacer *pacer);

/* polls.c */
call_start start_get_app;
struct polls *polls_create(struct host *host);
void polls_stop(struct polls *polls);
void polls_close(struct polls *polls);
size_t polls_count(const struct polls *polls);

/* queues.c */
call_answer answer_queues;

/* status.c */
call_answer answer_health, answer_ready, answer_whoami, answer_policies;
call_start start_reload;
call_apply apply_nothing;

/* usage.c */
call_answer answer_usage;
