/* damper policies and damper reload */
#include "cli/show.h"

static void add_policy(struct table *table, const json_t *policy)
{
    bool suspended = number_at(policy, "suspended_until") > 0;
    bool dry_run = json_is_true(json_object_get(policy, "dry_run"));
    table_text(table, text_at(policy, "name"));
    if (suspended)
        table_cell(table, STYLE_BAD, "suspended");
    else
        table_cell(table, dry_run ? STYLE_DIM : STYLE_GOOD, dry_run ? "dry run" : "live");
    table_text(table, show_count(json_object_get(policy, "calls")).text);
    table_cell(table, number_at(policy, "errors") > 0 ? STYLE_BAD : STYLE_PLAIN, "%.0f",
               number_at(policy, "errors"));
    table_cell(table, STYLE_PLAIN, "%.3fs", number_at(policy, "seconds"));
    table_text(table, text_at(policy, "last_error"));
}

static void print_policies(struct client *client, json_t *answer)
{
    const json_t *policies = json_object_get(answer, "policies");
    const json_t *reload = json_object_get(answer, "reload");
    struct table table = {0};
    if (json_array_size(policies))
        table_columns(&table, "POLICY|STATE|>CALLS|>ERRORS|>TIME|LAST ERROR");
    for (size_t i = 0; i < json_array_size(policies); i++)
        add_policy(&table, json_array_get(policies, i));
    print_table(client, &table);
    printf("%sThe config in force was loaded at %s.\n",
           json_array_size(policies) ? "\n" : "No policies. ",
           show_time(json_object_get(reload, "loaded")).text);
    if (*text_at(reload, "error"))
        terminal_line(stdout, STYLE_BAD, "The last reload failed: %s", text_at(reload, "error"));
}

static void ask_policies(struct client *client)
{
    print_answer(client, client_call(client, "GET", route_of("/v1/policies"), NULL),
                 print_policies);
}

static void print_reloaded(struct client *client, json_t *answer)
{
    (void)client;
    size_t count = json_array_size(json_object_get(answer, "policies"));
    printf("Reloaded the config and %zu %s.\n", count, count == 1 ? "policy" : "policies");
}

static void ask_reload(struct client *client)
{
    print_answer(client, client_call(client, "POST", route_of("/v1/reload"), NULL), print_reloaded);
}

const struct command policies_command = {
    .name = "policies",
    .operands = "",
    .summary = "List the policies in force, with their calls and errors",
    .flags = (const struct flag[]){OUTPUT_FLAG, {0}},
    .is_client = true,
    .ask = ask_policies,
};

const struct command reload_command = {
    .name = "reload",
    .operands = "",
    .summary = "Have the server read its config and policies again",
    .details = "On any error the old ones stay in force, and the error is shown.",
    .flags = (const struct flag[]){OUTPUT_FLAG, {0}},
    .is_client = true,
    .ask = ask_reload,
};
