/* GET /v1/events: the journal as server-sent events. A stream is only a place in the journal's
 * ring, so a slow reader costs nothing, and is dropped once the ring has moved past it. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "sources/http/call.h"

enum { STREAMS_MAX = 1024, PIECE_BYTES = 64 << 10, HEARTBEAT_MS = 15000 };

struct stream {
    struct link link;
    struct call *call;
    const char *app; /* or NULL for all */
    int64_t next_id;
    bool follows;
    bool blocked; /* its reader has not made room for the last piece */
};

struct events {
    struct observer observer;
    struct list streams;
    uv_timer_t heartbeat;
};

static void stream_destroy(void *context)
{
    struct stream *stream = context;
    list_remove(&stream->link);
    call_destroy(stream->call);
    g_free(stream);
}

static void stream_end(struct stream *stream)
{
    http_stream_end(stream->call->request);
    stream_destroy(stream);
}

static void put_entry(struct buffer *out, const struct stream *stream, int64_t id)
{
    const struct entry *entry = journal_entry(host_journal(stream->call->api->host), id);
    const struct caller *caller = &stream->call->caller;
    if (caller_sees(caller, entry->tenant) && (!stream->app || text_equal(stream->app, entry->app)))
        buffer_printf(out, "id: %" PRId64 "\ndata: %s\n\n", id, entry->line);
}

static bool has_gap(const struct stream *stream)
{
    const struct journal *journal = host_journal(stream->call->api->host);
    return stream->next_id < journal->first_id || stream->next_id > journal->next_id;
}

static void put_gap(struct buffer *out, int64_t id)
{
    buffer_printf(out, "id: %" PRId64 "\ndata: ", id);
    put_object(out, NULL);
    put_time(out, "time", host_now_ms());
    put_text(out, "kind", "gap");
    put_text(out, "reason", "some events are no longer kept: read the state again");
    end_object(out);
    buffer_append_text(out, "\n\n");
}

/* False for want of memory. */
static bool send_piece(struct stream *stream)
{
    const struct journal *journal = host_journal(stream->call->api->host);
    struct buffer piece = {0};
    int64_t id = stream->next_id;
    if (has_gap(stream)) {
        id = journal->first_id;
        put_gap(&piece, id - 1);
    }
    for (; id < journal->next_id && piece.size < PIECE_BYTES; id++)
        put_entry(&piece, stream, id);
    bool ok = !piece.failed;
    stream->blocked =
        ok && piece.size && !http_stream_write(stream->call->request, piece.data, piece.size);
    if (!stream->blocked)
        stream->next_id = id;
    buffer_clear(&piece);
    return ok;
}

static void stream_pump(struct stream *stream)
{
    struct api *api = stream->call->api;
    bool left_behind = stream->blocked && has_gap(stream);
    api->dropped_readers += left_behind;
    while (!stream->blocked && stream->next_id != host_journal(api->host)->next_id) {
        if (!send_piece(stream)) {
            http_stream_break(stream->call->request);
            stream_destroy(stream);
            return;
        }
    }
    if (left_behind || (!stream->follows && !stream->blocked))
        stream_end(stream);
}

static void on_drained(void *context)
{
    struct stream *stream = context;
    stream->blocked = false;
    stream_pump(stream);
}

static void on_pass_stored(struct observer *observer)
{
    list_each (stream, &container_of(observer, struct events, observer)->streams, struct stream,
               link)
        stream_pump(stream);
}

/* A stream must not outlive the token that opened it. */
static void on_keyring_changed(struct observer *observer)
{
    list_each (stream, &container_of(observer, struct events, observer)->streams, struct stream,
               link) {
        if (!call_token_holds(stream->call))
            stream_end(stream);
    }
}

/* Keeps proxies from closing a quiet stream. */
static void on_heartbeat(uv_timer_t *timer)
{
    list_each (stream, &((struct events *)timer->data)->streams, struct stream, link)
        http_stream_write(stream->call->request, ":\n\n", 3);
}

static bool read_stream(struct call *call, struct stream *stream, struct error *error)
{
    const struct journal *journal = host_journal(call->api->host);
    const char *follow = http_request_query(call->request, "follow");
    const char *last = http_request_header(call->request, "last-event-id");
    int64_t after = journal->next_id - 1;
    if (!query_integer(call, "after", 0, INT64_MAX - 1, &after, error) ||
        (last && *last && !parse_integer("Last-Event-ID", last, 0, INT64_MAX - 1, &after, error)))
        return false;
    if (follow && !text_equal(follow, "true") && !text_equal(follow, "false"))
        return fail(error, ERROR_INVALID, "follow: expected true or false, not \"%s\"", follow);
    *stream = (struct stream){
        .call = call,
        .app = http_request_query(call->request, "app"),
        .next_id = after ? after + 1 : journal->first_id,
        .follows = !text_equal(follow, "false") && !host_is_stopping(call->host),
    };
    return true;
}

bool start_events(struct call *call, struct error *error)
{
    static const struct http_field headers[] = {
        {"Cache-Control", "no-store"}, {"X-Accel-Buffering", "no"}, {0}};
    struct list *streams = &call->api->events->streams;
    if (streams->count >= STREAMS_MAX)
        return fail(error, ERROR_BUSY, "%d readers follow the events already: try again later",
                    STREAMS_MAX);
    struct stream *stream = malloc(sizeof *stream);
    if (!(stream ? read_stream(call, stream, error) : fail_memory(error))) {
        g_free(stream);
        return false;
    }
    list_append(streams, &stream->link);
    http_request_on_abandon(call->request, stream_destroy, stream);
    http_stream_start(call->request,
                      &(struct http_response){200, "text/event-stream", headers, ":\n\n", 3});
    http_stream_on_drain(call->request, on_drained);
    stream_pump(stream);
    return true;
}

struct events *events_create(struct host *host)
{
    struct events *events = calloc(1, sizeof *events);
    if (!events)
        return NULL;
    events->observer =
        (struct observer){.pass_stored = on_pass_stored, .keyring_changed = on_keyring_changed};
    host_observe(host, &events->observer);
    uv_timer_init(host_loop(host), &events->heartbeat);
    events->heartbeat.data = events;
    uv_timer_start(&events->heartbeat, on_heartbeat, HEARTBEAT_MS, HEARTBEAT_MS);
    return events;
}

void events_stop(struct events *events)
{
    list_each (stream, &events->streams, struct stream, link)
        stream_end(stream);
}

void events_close(struct events *events)
{
    list_remove(&events->observer.link);
    uv_close((uv_handle_t *)&events->heartbeat, free_handle_data);
}

size_t events_count(const struct events *events)
{
    return events->streams.count;
}
