/* damper events */
#include <string.h>
#include <uv.h>

#include "base/text.h"
#include "cli/lookup.h"
#include "cli/show.h"

enum { LINE_BYTES_MAX = 1 << 20, RETRY_MS = 1000 };

struct reader {
    struct client *client;
    struct buffer line;
    char id[32];      /* of the event that is being read */
    char last_id[32]; /* of the last that was shown; "" asks for only what is new */
    bool heard;       /* the server has answered this request */
};

static void append_value(struct buffer *out, const json_t *value)
{
    if (json_is_boolean(value))
        buffer_append_text(out, json_is_true(value) ? "true" : "false");
    else
        buffer_append_text(out, json_is_string(value) ? json_string_value(value)
                                                      : show_count(value).text);
}

static void append_part(struct buffer *out, const char *prefix, const char *text)
{
    if (*text)
        buffer_printf(out, "%s%s", prefix, text);
}

static void print_event(const json_t *event)
{
    const char *kind = text_at(event, "kind"), *profile = text_at(event, "profile");
    json_t *from = json_object_get(event, "from"), *to = json_object_get(event, "to");
    struct buffer rest = {0};
    append_part(&rest, " ", text_at(event, "app"));
    append_part(&rest, " profile ", text_equal(profile, "0") ? "" : profile);
    append_part(&rest, " executor ", text_at(event, "executor"));
    if ((from && !json_is_null(from)) || (to && !json_is_null(to))) {
        buffer_append_text(&rest, "  ");
        append_value(&rest, from);
        buffer_append_text(&rest, " -> ");
        append_value(&rest, to);
    }
    append_part(&rest, "  by ", text_at(event, "by"));
    append_part(&rest, ": ", text_at(event, "reason"));

    char padded[32];
    terminal_write(stdout, STYLE_DIM, show_time(json_object_get(event, "time")).text);
    terminal_write(stdout, text_equal(kind, "gap") ? STYLE_WARN : STYLE_BOLD,
                   text_format(padded, sizeof padded, "  %-9s", kind));
    terminal_line(stdout, STYLE_PLAIN, "%s", text_or_empty(rest.data));
    buffer_clear(&rest);
}

static void take_line(struct reader *reader, const char *line)
{
    if (text_starts_with(line, "id: "))
        text_format(reader->id, sizeof reader->id, "%s", line + strlen("id: "));
    if (!line && *reader->id) /* an empty line ends an event */
        memcpy(reader->last_id, reader->id, sizeof reader->id);
    if (!text_starts_with(line, "data: "))
        return;
    json_t *event = json_loads(line + strlen("data: "), 0, NULL);
    if (event && wants_json(reader->client)) {
        json_dumpf(event, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        putchar('\n');
    } else if (event) {
        print_event(event);
    }
    json_decref(event);
}

static bool take_bytes(void *context, const char *bytes, size_t size)
{
    struct reader *reader = context;
    reader->heard = true;
    for (size_t i = 0; i < size && !reader->line.failed; i++) {
        if (bytes[i] != '\n') {
            buffer_append(&reader->line, bytes + i, 1);
            continue;
        }
        take_line(reader, reader->line.data);
        buffer_clear(&reader->line);
    }
    return (!reader->line.failed ||
            client_fail(reader->client, EXIT_FAILED, "an event is too long to read")) &&
           fflush(stdout) == 0;
}

static void read_events(struct reader *reader, const char *app, bool follow)
{
    struct route route = route_of("/v1/events");
    route_query(&route, "app", app);
    route_query(&route, "after", *reader->last_id ? reader->last_id : NULL);
    route_query(&route, "follow", follow ? NULL : "false");
    reader->heard = false;
    client_stream(reader->client, route, take_bytes, reader);
    buffer_clear(&reader->line);
}

/* Once it has reached the server, it outlasts the server's restarts. */
static void follow_events(struct reader *reader, const char *app)
{
    struct client *client = reader->client;
    for (bool reached = false;; uv_sleep(RETRY_MS)) {
        client->status = EXIT_OK;
        read_events(reader, app, true);
        reached |= reader->heard;
        if (!reached || ferror(stdout) || client->status == EXIT_DENIED ||
            (reader->heard && client->status == EXIT_FAILED))
            return;
        if (reader->heard)
            fputs("damper: the stream has ended; trying again every second\n", stderr);
        client->patient = true;
    }
}

static void ask_events(struct client *client)
{
    const struct invocation *invocation = client->invocation;
    json_t *app =
        invocation->operands.count ? lookup_app(client, invocation->operands.items[0]) : NULL;
    if (client->status != EXIT_OK)
        return;
    const char *id = app ? text_at(app, "id") : NULL;
    bool follow = invocation_flag(invocation, "follow");
    struct reader reader = {.client = client, .line.limit = LINE_BYTES_MAX};
    if (!follow || invocation_flag(invocation, "all"))
        reader.last_id[0] = '0';
    if (follow)
        follow_events(&reader, id);
    else
        read_events(&reader, id, false);
    json_decref(app);
}

const struct command events_command = {
    .name = "events",
    .operands = "[APP]",
    .summary = "Show the latest decisions, or follow them",
    .details = "With -o json, each event is a line of JSON.",
    .max_operands = 1,
    .flags =
        (const struct flag[]){
            {"follow", 'f', NULL, "show new ones as they come, also across restarts"},
            {"all", 'a', NULL, "with --follow, start with those that the server has kept"},
            OUTPUT_FLAG,
            {0},
        },
    .is_client = true,
    .ask = ask_events,
};
