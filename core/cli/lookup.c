#include "cli/lookup.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/show.h"

enum { NAMESAKES_SHOWN = 5 };

static bool selects(const char *flag)
{
    return text_equal(flag, "queue") || text_equal(flag, "user") || text_equal(flag, "label");
}

bool has_selection(const struct client *client)
{
    for (size_t i = 0; i < client->invocation->flags.count; i++)
        if (selects(client->invocation->flags.items[i]))
            return true;
    return false;
}

/* Follows the pages to the last. Frees the route. */
static json_t *fetch_pages(struct client *client, struct route first)
{
    json_t *apps = json_array(), *page = NULL;
    bool ok = (apps && !first.text.failed) || client_fail_memory(client);
    for (const char *after = NULL; ok && (!page || after);) {
        struct route route = {0};
        buffer_append_text(&route.text, first.text.data);
        route_query(&route, "after", after);
        json_decref(page);
        page = client_call(client, "GET", route, NULL);
        ok = page && (json_array_extend(apps, json_object_get(page, "apps")) == 0 ||
                      client_fail(client, EXIT_FAILED, "cannot read the list of apps"));
        after = json_string_value(json_object_get(page, "next"));
    }
    json_decref(page);
    buffer_clear(&first.text);
    if (ok)
        return apps;
    json_decref(apps);
    return NULL;
}

static int compare_age(const void *a, const void *b)
{
    const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;
    double order = number_at(first, "created") - number_at(second, "created");
    return order != 0 ? (order > 0) - (order < 0)
                      : strcmp(text_at(first, "id"), text_at(second, "id"));
}

static json_t *fetch_apps(struct client *client, struct route route)
{
    route_query(&route, "limit", "1000");
    json_t *apps = fetch_pages(client, route);
    size_t count = json_array_size(apps);
    json_t **sorted = calloc(count + 1, sizeof(json_t *));
    if (!sorted) {
        (void)client_fail_memory(client);
        json_decref(apps);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_incref(json_array_get(apps, i));
    qsort(sorted, count, sizeof(json_t *), compare_age);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(apps, i, sorted[i]);
    g_free(sorted);
    return apps;
}

/* A misspelt queue would otherwise read as an empty one. */
static bool check_queue(struct client *client, const char *name)
{
    json_t *answer = client_call(client, "GET", route_of("/v1/queues"), NULL), *queue;
    struct suggestion suggestion = {.word = name};
    size_t i;
    json_array_foreach (json_object_get(answer, "queues"), i, queue)
        suggestion_offer(&suggestion, text_at(queue, "name"));
    bool ok = answer && ((suggestion.best && suggestion.distance == 0) ||
                         client_fail(client, EXIT_NOT_FOUND, "there is no queue \"%s\"%s", name,
                                     suggestion_hint(&suggestion)));
    json_decref(answer);
    return ok;
}

json_t *lookup_apps(struct client *client, const char *states, const char *search)
{
    const struct invocation *invocation = client->invocation;
    const char *queue = invocation_flag(invocation, "queue");
    for (size_t i = 0; i < invocation->flags.count; i++) {
        /* An unset shell variable must not select every app. */
        if (selects(invocation->flags.items[i]) && !*invocation->values.items[i]) {
            client_report(client, EXIT_USAGE, "--%s is empty", invocation->flags.items[i]);
            return NULL;
        }
    }
    struct route route = route_of("/v1/apps");
    route_query(&route, "state", states);
    route_query(&route, "search", search);
    route_query(&route, "queue", queue);
    route_query(&route, "user", invocation_flag(invocation, "user"));
    for (size_t i = 0; i < invocation->flags.count; i++)
        if (text_equal(invocation->flags.items[i], "label"))
            route_query(&route, "label", invocation->values.items[i]);
    json_t *apps = fetch_apps(client, route);
    if (!apps || json_array_size(apps) > 0 || !queue || check_queue(client, queue))
        return apps;
    json_decref(apps);
    return NULL;
}

static void report_missing(struct client *client, const char *word)
{
    struct route route = route_of("/v1/apps?limit=1000&state=*", UNENDED_STATES);
    json_t *page = client_call(client, "GET", route, NULL), *app;
    struct suggestion suggestion = {.word = word};
    size_t i;
    json_array_foreach (json_object_get(page, "apps"), i, app) {
        suggestion_offer(&suggestion, text_at(app, "id"));
        suggestion_offer(&suggestion, text_at(app, "name"));
    }
    if (page)
        client_report(client, EXIT_NOT_FOUND, "no app has the id or name \"%s\"%s", word,
                      suggestion.best ? suggestion_hint(&suggestion)
                                      : "; \"damper apps\" lists them");
    json_decref(page);
}

static json_t *choose_namesake(struct client *client, const char *name, json_t *apps)
{
    json_t *chosen = json_array_get(apps, json_array_size(apps) - 1), *app;
    char ids[512] = "";
    size_t i, unended = 0;
    json_array_foreach (apps, i, app) {
        if (json_is_number(json_object_get(app, "ended")))
            continue;
        chosen = app;
        if (++unended <= NAMESAKES_SHOWN)
            text_format(ids + strlen(ids), sizeof ids - strlen(ids), " %s", text_at(app, "id"));
    }
    if (unended <= 1)
        return json_incref(chosen);
    client_report(client, EXIT_FAILED, "%zu apps are named \"%s\"; give an id:%s%s", unended, name,
                  ids, unended > NAMESAKES_SHOWN ? " ..." : "");
    return NULL;
}

/* Spark's operators give every run the same spark.app.id, which the connector keeps in a label. */
static json_t *fetch_runs(struct client *client, const char *spark_id)
{
    return fetch_apps(client, route_of("/v1/apps?label=spark-app-id%3D*", spark_id));
}

/* An id that has ended may since have been Spark's id for a later run. Takes the app. */
static json_t *latest_run(struct client *client, json_t *app)
{
    const char *spark_id = text_at(app, "id");
    if (!json_is_number(json_object_get(app, "ended")))
        return app;
    json_t *runs = fetch_runs(client, spark_id);
    if (runs && json_array_size(runs) == 0)
        json_array_append(runs, app);
    json_t *chosen = runs ? choose_namesake(client, spark_id, runs) : NULL;
    json_decref(runs);
    json_decref(app);
    return chosen;
}

json_t *lookup_app(struct client *client, const char *word)
{
    if (!*word) {
        client_report(client, EXIT_USAGE, "the app's id or name is empty");
        return NULL;
    }
    json_t *app =
        text_is_dns_label(word) ? client_find(client, route_of("/v1/apps/*", word)) : json_null();
    if (!json_is_null(app))
        return app ? latest_run(client, app) : NULL;
    json_t *apps = fetch_apps(client, route_of("/v1/apps?name=*", word));
    if (apps && json_array_size(apps) == 0) {
        json_decref(apps);
        apps = fetch_runs(client, word);
    }
    app = json_array_size(apps) ? choose_namesake(client, word, apps) : NULL;
    if (apps && json_array_size(apps) == 0)
        report_missing(client, word);
    json_decref(apps);
    return app;
}

json_t *call_for_app(struct client *client, const char *method, const char *pattern,
                     const struct buffer *body)
{
    char **operands = client->invocation->operands.items;
    json_t *app = lookup_app(client, operands[0]), *answer = NULL;
    if (app)
        answer =
            client_call(client, method, route_of(pattern, text_at(app, "id"), operands[1]), body);
    json_decref(app);
    return answer;
}
