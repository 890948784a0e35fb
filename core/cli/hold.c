/* damper hold and damper resume */
#include <uv.h>

#include "base/json/writer.h"
#include "base/units.h"
#include "cli/lookup.h"
#include "cli/show.h"

enum { POLL_MS = 250, BAR_COLUMNS = 30, RESUMED_AT_ONCE = 10000 };

#define OWNER_FLAG                                                                                 \
    {                                                                                              \
        "owner", 0, "operator|driver", "whose hold (default: operator for an admin, else driver)"  \
    }

/* All are found before any is changed. */
static json_t *choose_apps(struct client *client, const char *states)
{
    const struct names *words = &client->invocation->operands;
    if (has_selection(client) == (words->count > 0)) {
        client_report(client, EXIT_USAGE,
                      "name apps, or else select them with --queue, --user or "
                      "--label");
        return NULL;
    }
    if (words->count == 0)
        return lookup_apps(client, states, NULL);
    json_t *apps = json_array();
    for (size_t i = 0; i < words->count; i++) {
        json_t *app = lookup_app(client, words->items[i]);
        if (!app || (json_array_append_new(apps, app) != 0 && !client_fail_memory(client))) {
            json_decref(apps);
            return NULL;
        }
    }
    return apps;
}

/* With `apps`, it is the request about all of them. */
static void write_request(const struct invocation *invocation, const json_t *apps,
                          struct buffer *body)
{
    put_object(body, NULL);
    if (apps) {
        put_array(body, "apps");
        for (size_t i = 0; i < json_array_size(apps); i++)
            put_text(body, NULL, text_at(json_array_get(apps, i), "id"));
        end_array(body);
    }
    if (invocation_flag(invocation, "reason"))
        put_text(body, "reason", invocation_flag(invocation, "reason"));
    if (invocation_flag(invocation, "owner"))
        put_text(body, "owner", invocation_flag(invocation, "owner"));
    if (invocation_flag(invocation, "force"))
        put_boolean(body, "force", true);
    end_object(body);
}

/* Replaces each app by its answer, and drops those that are refused: the rest still go ahead. */
static void change_apps(struct client *client, json_t *apps)
{
    struct buffer body = {0};
    write_request(client->invocation, NULL, &body);
    for (size_t i = 0; i < json_array_size(apps);) {
        const char *id = text_at(json_array_get(apps, i), "id");
        json_t *answer = NULL;
        client->subject = id;
        if (client->status != EXIT_UNREACHABLE)
            answer =
                client_call(client, "POST",
                            route_of("/v1/apps/*/*", id, client->invocation->command->name), &body);
        client->subject = NULL;
        if (answer)
            json_array_set_new(apps, i++, answer);
        else
            json_array_remove(apps, i);
    }
    buffer_clear(&body);
}

/* Adds the answers to `resumed`. A refusal is asked for again alone, for its exit status. */
static void resume_batch(struct client *client, const json_t *batch, json_t *resumed)
{
    struct buffer body = {0};
    write_request(client->invocation, batch, &body);
    json_t *answer = client_call(client, "POST", route_of("/v1/resume"), &body);
    json_t *refused = json_array(), *app;
    size_t i;
    json_array_foreach (batch, i, app)
        if (json_object_get(json_object_get(answer, "refused"), text_at(app, "id")))
            json_array_append(refused, app);
    change_apps(client, refused);
    json_array_extend(resumed, json_object_get(answer, "apps"));
    json_array_extend(resumed, refused);
    json_decref(refused);
    json_decref(answer);
    buffer_clear(&body);
}

/* Apps that are resumed at one moment share the free room, so none starts executors that it must
 * give up to the next. */
static void resume_apps(struct client *client, json_t *apps)
{
    json_t *resumed = json_array(), *batch = json_array(), *app;
    size_t i;
    json_array_foreach (apps, i, app) {
        json_array_append(batch, app);
        if (json_array_size(batch) < RESUMED_AT_ONCE && i + 1 < json_array_size(apps))
            continue;
        resume_batch(client, batch, resumed);
        json_array_clear(batch);
    }
    json_array_clear(apps);
    json_array_extend(apps, resumed);
    json_decref(resumed);
    json_decref(batch);
}

static void print_apps(struct client *client, json_t *apps)
{
    size_t i;
    json_t *app;
    if (wants_json(client))
        print_answer(client, json_pack("{s:O}", "apps", apps), NULL);
    else
        json_array_foreach (apps, i, app)
            print_standing(client, app);
}

/* ---- Waiting for the drain ---- */

static int executors_left(const json_t *app)
{
    return json_array_size(json_object_get(app, "holds")) ? app_total(app, "live") : 0;
}

static int all_executors_left(const json_t *apps)
{
    int left = 0;
    for (size_t i = 0; i < json_array_size(apps); i++)
        left += executors_left(json_array_get(apps, i));
    return left;
}

/* With plain GETs: a long poll would count as contact from the driver. */
static bool refresh_apps(struct client *client, json_t *apps)
{
    for (size_t i = 0; i < json_array_size(apps); i++) {
        json_t *app = json_array_get(apps, i);
        if (executors_left(app) == 0)
            continue;
        app = client_call(client, "GET", route_of("/v1/apps/*", text_at(app, "id")), NULL);
        if (!app)
            return false;
        json_array_set_new(apps, i, app);
        if (!json_array_size(json_object_get(app, "holds")) && !number_at(app, "ended"))
            client_report(client, EXIT_FAILED, "%s was resumed before it had drained",
                          text_at(app, "id"));
    }
    return true;
}

/* On a terminal the cursor goes back to the start, and whatever comes next overwrites the line. */
static void show_progress(int left, int total)
{
    if (terminal_is_capable(stderr))
        fprintf(stderr, "\033[K%s %d of %d executors left\r",
                show_bar(1 - (double)left / total, -1, BAR_COLUMNS).text, left, total);
    else
        fprintf(stderr, "draining: %d of %d executors left\n", left, total);
}

static void await_drain(struct client *client, json_t *apps, int64_t timeout_ms)
{
    uint64_t start_ns = uv_hrtime();
    int total = 0, left;
    for (int shown = 0; (left = all_executors_left(apps)) > 0; shown = left) {
        total = left > total ? left : total;
        if (left != shown)
            show_progress(left, total);
        if (timeout_ms >= 0 && (int64_t)((uv_hrtime() - start_ns) / 1000000) >= timeout_ms)
            break;
        uv_sleep(POLL_MS);
        if (!refresh_apps(client, apps))
            return;
    }
    if (terminal_is_capable(stderr))
        fputs("\033[K", stderr);
    if (left > 0)
        client_report(client, EXIT_FAILED, "the drain is not over after %s; the hold stays",
                      duration_format(timeout_ms).text);
}

/* ---- The commands ---- */

static void ask_change(struct client *client, const char *states,
                       void (*change)(struct client *client, json_t *apps))
{
    const char *timeout = invocation_flag(client->invocation, "timeout");
    int64_t timeout_ms = -1;
    struct error error;
    if (timeout && !duration_parse(timeout, &timeout_ms, &error)) {
        client_report(client, EXIT_USAGE, "--timeout: %s", error.message);
        return;
    }
    json_t *apps = choose_apps(client, states);
    if (!apps)
        return;
    if (json_array_size(apps) == 0)
        fprintf(stderr, "No app to %s.\n", client->invocation->command->name);
    change(client, apps);
    if (timeout || invocation_flag(client->invocation, "wait"))
        await_drain(client, apps, timeout_ms);
    print_apps(client, apps);
    json_decref(apps);
}

static void ask_hold(struct client *client)
{
    ask_change(client, UNENDED_STATES, change_apps);
}

/* An app that waits or is lost may have a hold too. */
static void ask_resume(struct client *client)
{
    ask_change(client, "waiting,draining,held,lost", resume_apps);
}

const struct command hold_command = {
    .name = "hold",
    .operands = "[APP...]",
    .summary = "Take an application's executors away until it is resumed",
    .details =
        "Executors finish their tasks and then exit. The driver stays, and keeps its demand. "
        "A selection covers the apps that exist now.\n"
        "  damper hold nightly --reason \"disk swap\" --wait\n"
        "  damper hold --queue ml --label tier=dev",
    .max_operands = -1,
    .flags =
        (const struct flag[]){
            SELECTION_FLAGS,
            {"reason", 'r', "TEXT", "why, for whoever asks"},
            {"force", 0, NULL,
             "also if shuffle or pinned data is lost; tasks are killed at drain_timeout"},
            {"wait", 'w', NULL, "show the drain's progress until it is over"},
            {"timeout", 0, "DURATION", "wait, but fail after this long"},
            OWNER_FLAG,
            OUTPUT_FLAG,
            {0},
        },
    .is_client = true,
    .ask = ask_hold,
};

const struct command resume_command = {
    .name = "resume",
    .operands = "[APP...]",
    .summary = "Lift a hold",
    .details = "An app runs once no one holds it. Any other holds that it has are shown.",
    .max_operands = -1,
    .flags =
        (const struct flag[]){
            SELECTION_FLAGS,
            {"reason", 'r', "TEXT", "why, for the record"},
            OWNER_FLAG,
            OUTPUT_FLAG,
            {0},
        },
    .is_client = true,
    .ask = ask_resume,
};
