/* damper apps */
#include "cli/lookup.h"
#include "cli/show.h"

static void print_apps(struct client *client, json_t *answer)
{
    json_t *apps = json_object_get(answer, "apps"), *app;
    if (json_array_size(apps) == 0) {
        bool hides_ended = !invocation_flag(client->invocation, "all") &&
                           !invocation_flag(client->invocation, "state");
        fprintf(stderr, "No apps%s.\n", hides_ended ? "; --all shows those that have ended" : "");
        return;
    }
    struct table table = {.cuts = true};
    table_columns(&table, "ID|NAME|USER|QUEUE|STATE|>REQUESTED|>GRANTED|>RUNNING|>AGE|REASON");
    size_t i;
    json_array_foreach (apps, i, app) {
        table_text(&table, text_at(app, "id"));
        table_text(&table, text_at(app, "name"));
        table_text(&table, text_at(app, "user"));
        table_text(&table, text_at(app, "queue"));
        table_cell(&table, state_style(text_at(app, "state")), "%s", text_at(app, "state"));
        table_cell(&table, STYLE_PLAIN, "%d", app_total(app, "requested"));
        table_cell(&table, STYLE_PLAIN, "%d", app_total(app, "granted"));
        table_cell(&table, STYLE_PLAIN, "%d", app_total(app, "running"));
        table_text(&table, show_age(json_object_get(app, "created")).text);
        table_text(&table, app_main_reason(app));
    }
    print_table(client, &table);
}

static void ask_apps(struct client *client)
{
    const struct invocation *invocation = client->invocation;
    const char *states = invocation_flag(invocation, "state");
    if (!states && !invocation_flag(invocation, "all"))
        states = UNENDED_STATES;
    json_t *apps = lookup_apps(client, states,
                               invocation->operands.count ? invocation->operands.items[0] : NULL);
    json_t *answer = apps ? json_pack("{s:o}", "apps", apps) : NULL;
    if (apps && !answer)
        (void)client_fail_memory(client);
    print_answer(client, answer, print_apps);
}

const struct command apps_command = {
    .name = "apps",
    .operands = "[TEXT]",
    .summary = "List the applications",
    .details = "Lists those that have not ended, oldest first. With TEXT, only those that have it "
               "in their id, name, user, queue or a label.",
    .max_operands = 1,
    .flags =
        (const struct flag[]){
            {"all", 'a', NULL, "those that have ended too"},
            {"state", 's', "STATE,...",
             "waiting, running, draining, held, lost, rejected or finished"},
            SELECTION_FLAGS,
            OUTPUT_FLAG,
            {0},
        },
    .is_client = true,
    .ask = ask_apps,
};
