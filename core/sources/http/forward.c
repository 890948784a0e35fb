/* A standby passes requests on to the leader, credentials and all, and the answers back. */
#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"
#include "net/kube/transfer.h"
#include "sources/http/call.h"

enum { ANSWER_MAX = 256 << 20, LOOK_EVERY_MS = 250 };

struct forward {
    struct link link;
    struct http_request *request;
    struct transfer *transfer;
    bool streams, streaming; /* the second: its answer has begun */
};

struct forwarder {
    struct host *host;
    struct transfers *transfers;
    uv_timer_t timer;
    struct list forwards; /* no more than there are connections */
    char leader_url[512]; /* that they went to */
};

static void refuse(struct http_request *request, const char *why, const char *detail)
{
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "this replica stands by, and %s%s: try again", why,
              detail);
    text_repair_utf8(error.message);
    http_respond_error(request, &error);
}

static void forward_destroy(void *context)
{
    struct forward *forward = context;
    transfer_cancel(forward->transfer);
    list_remove(&forward->link);
    g_free(forward);
}

static void give_up(struct forward *forward, const char *why, const char *detail)
{
    if (forward->streaming)
        http_stream_end(forward->request);
    else
        refuse(forward->request, why, detail);
    forward_destroy(forward);
}

/* A leader that hangs answers nothing, and its successor is the first to know. */
static void follow_leader(struct forwarder *forwarder, const char *url)
{
    if (!url || text_equal(url, forwarder->leader_url))
        return;
    list_each (forward, &forwarder->forwards, struct forward, link)
        give_up(forward, "the leader has changed", "");
    text_format(forwarder->leader_url, sizeof forwarder->leader_url, "%s", url);
}

static void on_timer(uv_timer_t *timer)
{
    struct forwarder *forwarder = timer->data;
    struct host *host = forwarder->host;
    follow_leader(forwarder, host_is_standby(host) ? host_leader(host).url : "");
    if (!forwarder->forwards.count)
        uv_timer_stop(timer);
}

static const struct http_field answer_headers[] = {{"Cache-Control", "no-store"},
                                                   {"X-Content-Type-Options", "nosniff"},
                                                   {"X-Accel-Buffering", "no"},
                                                   {0}};

static void on_piece(void *context, const char *bytes, size_t size)
{
    struct forward *forward = context;
    if (!forward->streaming) {
        forward->streaming = true;
        http_stream_start(forward->request, &(struct http_response){200, "text/event-stream",
                                                                    answer_headers, bytes, size});
    } else if (!http_stream_write(forward->request, bytes, size)) {
        give_up(forward, "its reader is too slow", ""); /* it can go on from its last event */
    }
}

static void on_answer(void *context, const struct transfer_result *result)
{
    struct forward *forward = context;
    forward->transfer = NULL;
    if (!result->status || forward->streaming) {
        give_up(forward, "the leader does not answer: ", result->failure);
        return;
    }
    http_respond(forward->request,
                 &(struct http_response){result->status, result->content_type, answer_headers,
                                         result->body, result->body_size});
    forward_destroy(forward);
}

/* curl leaves out a header that has no value. */
static const char *copy_header(struct buffer *line, const struct http_request *request,
                               const char *name)
{
    buffer_printf(line, "%s: %s", name, text_or_empty(http_request_header(request, name)));
    return line->data;
}

static struct transfer *send_on(struct forwarder *forwarder, struct forward *forward,
                                struct leader leader)
{
    const struct http_request *request = forward->request;
    const struct timing *timing = &host_config(forwarder->host)->settings.timing;
    struct buffer url = {0}, authorization = {0}, last_event = {0};
    buffer_printf(&url, "%s%s", leader.url, request->target);
    bool has_body = request->body_size || !text_equal(request->method, "GET");
    struct transfer_request copy = {
        .method = request->method,
        .url = url.data,
        .headers = KEYS(copy_header(&authorization, request, "authorization"),
                        copy_header(&last_event, request, "last-event-id"),
                        "Content-Type: application/json", "damper-forwarded: 1"),
        .body = has_body ? request->body : NULL,
        .body_size = request->body_size,
        /* The certificate names the Service, not the pod: its key is what tells the leader. */
        .security = {.proxy = "", .pinned_key = text_or_empty(leader.key)},
        .timeout_ms = forward->streams ? DAY_MS : timing->driver_timeout_ms + MINUTE_MS,
        .body_limit = ANSWER_MAX,
        .received = forward->streams ? on_piece : NULL,
        .done = on_answer,
        .context = forward,
    };
    struct transfer *transfer = url.failed || authorization.failed || last_event.failed
                                    ? NULL
                                    : transfer_start(forwarder->transfers, &copy);
    buffer_clear(&url);
    buffer_clear(&authorization);
    buffer_clear(&last_event);
    return transfer;
}

static void forward_start(struct forwarder *forwarder, struct http_request *request,
                          struct leader leader, bool streams)
{
    follow_leader(forwarder, leader.url);
    if (!forwarder->transfers)
        forwarder->transfers = transfers_create(forwarder->timer.loop);
    struct forward *forward = forwarder->transfers ? calloc(1, sizeof *forward) : NULL;
    if (forward) {
        *forward = (struct forward){.request = request, .streams = streams};
        forward->transfer = send_on(forwarder, forward, leader);
    }
    if (!forward || !forward->transfer) {
        g_free(forward);
        refuse(request, "it is out of memory", "");
        return;
    }
    list_append(&forwarder->forwards, &forward->link);
    http_request_on_abandon(request, forward_destroy, forward);
    if (!uv_is_active((uv_handle_t *)&forwarder->timer))
        uv_timer_start(&forwarder->timer, on_timer, LOOK_EVERY_MS, LOOK_EVERY_MS);
}

bool forwarder_take(struct forwarder *forwarder, struct http_request *request, bool streams)
{
    struct leader leader = host_leader(forwarder->host);
    if (!host_is_standby(forwarder->host))
        return false;
    if (!leader.url || http_request_header(request, "damper-forwarded"))
        refuse(request, "there is no leader yet", "");
    else if (!text_starts_with(leader.url, host_tls(forwarder->host) ? "https:" : "http:"))
        refuse(request, "only one of it and the leader has tls", "");
    else if (request->target[0] != '/')
        refuse(request, "it passes on only a request for a plain path", "");
    else
        forward_start(forwarder, request, leader, streams);
    return true;
}

struct forwarder *forwarder_create(struct host *host)
{
    struct forwarder *forwarder = calloc(1, sizeof *forwarder);
    if (!forwarder)
        return NULL;
    forwarder->host = host;
    uv_timer_init(host_loop(host), &forwarder->timer);
    forwarder->timer.data = forwarder;
    return forwarder;
}

/* A write is soon answered, and its client should learn how. A read may wait long. */
void forwarder_stop(struct forwarder *forwarder)
{
    list_each (forward, &forwarder->forwards, struct forward, link)
        if (text_equal(forward->request->method, "GET"))
            give_up(forward, "it is stopping", "");
}

void forwarder_close(struct forwarder *forwarder)
{
    if (!forwarder)
        return;
    transfers_close(forwarder->transfers);
    uv_close((uv_handle_t *)&forwarder->timer, free_handle_data);
}
