/* damper app */
#include "cli/lookup.h"
#include "cli/show.h"

static void add_field(struct table *table, const char *title, const char *value)
{
    if (!*value)
        return;
    table_cell(table, STYLE_DIM, "%s", title);
    table_text(table, value);
}

static void add_time(struct table *table, const char *title, const json_t *time)
{
    if (!json_is_number(time))
        return;
    table_cell(table, STYLE_DIM, "%s", title);
    table_cell(table, STYLE_PLAIN, "%s (%s ago)", show_time(time).text, show_age(time).text);
}

static void print_fields(struct client *client, json_t *app)
{
    json_t *rank = json_object_get(app, "rank"), *features = json_object_get(app, "features");
    struct table table = {0};
    table_columns(&table, "|");
    add_field(&table, "Queue", text_at(app, "queue"));
    add_field(&table, "User", text_at(app, "user"));
    add_field(&table, "Tenant", text_at(app, "tenant"));
    add_field(&table, "Allocator", text_at(app, "allocator"));
    add_field(&table, "Namespace", text_at(app, "namespace"));
    table_cell(&table, STYLE_DIM, "Rank");
    table_cell(&table, STYLE_PLAIN, "priority %.0f, weight %g%s", number_at(rank, "priority"),
               number_at(rank, "weight"),
               json_is_true(json_object_get(rank, "protect")) ? ", protected" : "");
    table_cell(&table, STYLE_DIM, "Features");
    table_cell(&table, STYLE_PLAIN, "%sdecommission, %s shuffle",
               json_is_true(json_object_get(features, "decommission")) ? "" : "no ",
               text_at(features, "shuffle"));
    add_time(&table, "Created", json_object_get(app, "created"));
    add_time(&table, "Idle since", json_object_get(app, "idle_since"));
    add_time(&table, "Ended", json_object_get(app, "ended"));
    const char *key, *title = "Labels";
    json_t *labels = json_object_get(app, "labels"), *value;
    json_object_foreach (labels, key, value) {
        table_cell(&table, STYLE_DIM, "%s", title);
        table_cell(&table, STYLE_PLAIN, "%s=%s", key, text_at(labels, key));
        title = "";
    }
    print_table(client, &table);
}

static void print_profile(struct client *client, const char *id, json_t *profile)
{
    static const char *const counts[] = {"inferred", "explicit", "override", "floor",
                                         "cap",      "target",   "granted",  "launching",
                                         "running",  "draining"};
    putchar('\n');
    terminal_line(stdout, STYLE_PLAIN, "Profile %s: %s; min %s, max %s", id,
                  show_amounts(json_object_get(profile, "resources")).text,
                  show_count(json_object_get(profile, "min")).text,
                  show_count(json_object_get(profile, "max")).text);
    struct table table = {0};
    table_columns(&table, ">INFERRED|>EXPLICIT|>OVERRIDE|>FLOOR|>CAP|>TARGET|>GRANTED|>LAUNCHING|"
                          ">RUNNING|>DRAINING");
    for (size_t i = 0; i < table.columns; i++)
        table_text(&table, show_count(json_object_get(profile, counts[i])).text);
    print_table(client, &table);
    if (*text_at(profile, "reason"))
        terminal_line(stdout, STYLE_PLAIN, "Reason: %s", text_at(profile, "reason"));
    if (*text_at(profile, "last_error"))
        terminal_line(stdout, STYLE_BAD, "Last error: %s", text_at(profile, "last_error"));
}

static void print_app(struct client *client, json_t *app)
{
    print_standing(client, app);
    putchar('\n');
    print_fields(client, app);
    const char *id;
    json_t *profile;
    json_object_foreach (json_object_get(app, "profiles"), id, profile)
        print_profile(client, id, profile);
}

static void ask_app(struct client *client)
{
    print_answer(client, lookup_app(client, client->invocation->operands.items[0]), print_app);
}

const struct command app_command = {
    .name = "app",
    .operands = "APP",
    .summary = "Show one application in full",
    .details = "APP is an id or a name, here and in every other command.",
    .min_operands = 1,
    .max_operands = 1,
    .flags = (const struct flag[]){OUTPUT_FLAG, {0}},
    .is_client = true,
    .ask = ask_app,
};
