/* GET /v1/events: the event log as server-sent events. A stream is only a position in the log's
 * ring, so a slow reader costs nothing, and is dropped once the ring has moved past it. */
#include <inttypes.h>

#include "sources/http/internal.h"

enum { STREAMS_MAX = 1024, PIECE_BYTES = 64 << 10, HEARTBEAT_MS = 15000 };

struct event_stream {
    struct link link;
    struct api_call *call;
    const char *app; /* or NULL for all */
    int64_t next_id;
    bool follows;
    bool blocked; /* its reader has not made room for the last piece */
};

static void stream_destroy(void *context)
{
    struct event_stream *stream = context;
    list_remove(&stream->link);
    call_destroy(stream->call);
    g_free(stream);
}

static void stream_end(struct event_stream *stream)
{
    http_stream_end(stream->call->request);
    stream_destroy(stream);
}

/* Whether its position is outside the ring: it is too far behind, or is another server's. */
static bool has_gap(const struct event_stream *stream)
{
    struct event_ids ids = host_event_ids(stream->call->host);
    return stream->next_id < ids.first || stream->next_id > ids.next;
}

/* Sends the next events that the reader may see, or else marks the stream as blocked. */
static void send_piece(struct event_stream *stream)
{
    const struct api_call *call = stream->call;
    struct event_ids ids = host_event_ids(call->host);
    g_autoptr(GString) piece = g_string_new("");
    int64_t id = stream->next_id;
    if (has_gap(stream)) {
        id = ids.first;
        g_string_append_printf(piece, "id: %" PRId64 "\ndata: ", id - 1);
        put_object(piece, NULL);
        put_time(piece, "time", host_now_ms());
        put_text(piece, "kind", "gap");
        put_text(piece, "reason", "some events are no longer kept: read the state again");
        end_object(piece);
        g_string_append(piece, "\n\n");
    }
    for (; id < ids.next && piece->len < PIECE_BYTES; id++) {
        const struct event *event = host_event(call->host, id);
        if (caller_sees(&call->caller, event->tenant) &&
            (!stream->app || text_equal(stream->app, event->app)))
            g_string_append_printf(piece, "id: %" PRId64 "\ndata: %s\n\n", id, event->line);
    }
    stream->blocked = piece->len && !http_stream_write(call->request, piece->str, piece->len);
    if (!stream->blocked)
        stream->next_id = id;
}

static void stream_pump(struct event_stream *stream)
{
    struct api *api = stream->call->api;
    bool left_behind = stream->blocked && has_gap(stream);
    api->dropped_readers += left_behind;
    while (!stream->blocked && stream->next_id != host_event_ids(api->host).next)
        send_piece(stream);
    if (left_behind || (!stream->follows && !stream->blocked))
        stream_end(stream);
}

static void on_drained(void *context)
{
    struct event_stream *stream = context;
    stream->blocked = false;
    stream_pump(stream);
}

void streams_send(struct observer *observer)
{
    const struct api *api = container_of(observer, struct api, observer);
    list_each (stream, &api->streams, struct event_stream, link)
        stream_pump(stream);
}

void streams_end_stale(struct api *api)
{
    list_each (stream, &api->streams, struct event_stream, link)
        if (host_is_stopping(api->host) || !call_token_holds(stream->call))
            stream_end(stream);
}

/* An empty comment keeps proxies from closing a quiet stream. */
static void on_heartbeat(uv_timer_t *timer)
{
    list_each (stream, &((struct api *)timer->data)->streams, struct event_stream, link)
        http_stream_write(stream->call->request, ":\n\n", 3);
}

bool start_events(struct api_call *call, struct error *error)
{
    static const struct http_field headers[] = {
        {"Cache-Control", "no-store"}, {"X-Accel-Buffering", "no"}, {0}};
    struct api *api = call->api;
    if (api->streams.count >= STREAMS_MAX)
        return fail(error, ERROR_BUSY, "%d readers follow the events already: try again later",
                    STREAMS_MAX);
    struct event_ids ids = host_event_ids(call->host);
    const char *follow = http_request_query(call->request, "follow");
    const char *last = http_request_header(call->request, "last-event-id");
    int64_t after = ids.next - 1;
    if (!query_integer(call, "after", 0, INT64_MAX - 1, &after, error) ||
        (last && *last && !parse_integer("Last-Event-ID", last, 0, INT64_MAX - 1, &after, error)))
        return false;
    if (follow && !text_equal(follow, "true") && !text_equal(follow, "false"))
        return fail(error, ERROR_INVALID, "follow: expected true or false, not \"%s\"", follow);

    struct event_stream *stream = g_new0(struct event_stream, 1);
    stream->call = call;
    stream->app = http_request_query(call->request, "app");
    stream->next_id = after ? after + 1 : ids.first;
    stream->follows = !text_equal(follow, "false") && !host_is_stopping(call->host);
    list_append(&api->streams, &stream->link);
    if (!uv_is_active((uv_handle_t *)&api->heartbeat_timer))
        uv_timer_start(&api->heartbeat_timer, on_heartbeat, HEARTBEAT_MS, HEARTBEAT_MS);
    http_request_on_abandon(call->request, stream_destroy, stream);
    http_stream_start(call->request,
                      &(struct http_response){200, "text/event-stream", headers, ":\n\n", 3});
    http_stream_on_drain(call->request, on_drained);
    stream_pump(stream);
    return true;
}
