/* damper executors */
#include "base/text.h"
#include "cli/lookup.h"
#include "cli/show.h"

static void add_memory(struct table *table, const json_t *executor)
{
    const json_t *resize_to = json_object_get(executor, "resize_to");
    bool grows = json_is_number(resize_to);
    table_cell(table, STYLE_PLAIN, "%s%s%s",
               show_amount("memory", json_object_get(executor, "memory")).text, grows ? " to " : "",
               grows ? show_amount("memory", resize_to).text : "");
    table_text(table, show_amount("memory", json_object_get(executor, "memory_used")).text);
}

static void add_gpus(struct table *table, const json_t *executor)
{
    struct buffer text = {0};
    size_t i;
    json_t *address;
    json_array_foreach (json_object_get(json_object_get(executor, "addresses"), "gpu"), i, address)
        buffer_printf(&text, "%s%s", i ? "," : "", text_or_empty(json_string_value(address)));
    table->failed |= text.failed;
    table_text(table, text.data ? text.data : "-");
    buffer_clear(&text);
}

static void print_executors(struct client *client, json_t *answer)
{
    json_t *executors = json_object_get(answer, "executors"), *executor;
    if (json_array_size(executors) == 0) {
        fputs("No executors; \"damper explain\" says why.\n", stderr);
        return;
    }
    struct table table = {0};
    table_columns(&table, "ID|PROFILE|STATE|HOST|>MEMORY|>USED|GPUS|>AGE|REASON");
    size_t i;
    json_array_foreach (executors, i, executor) {
        const char *state = text_at(executor, "state"), *reason = text_at(executor, "reason");
        bool idle = text_equal(state, "running") && json_is_true(json_object_get(executor, "idle"));
        table_text(&table, text_at(executor, "id"));
        table_text(&table, text_at(executor, "profile"));
        table_cell(&table, state_style(state), "%s%s", state, idle ? " (idle)" : "");
        table_text(&table, *text_at(executor, "host") ? text_at(executor, "host") : "-");
        add_memory(&table, executor);
        add_gpus(&table, executor);
        table_text(&table, show_age(json_object_get(executor, "created")).text);
        table_text(&table, *reason ? reason : text_at(executor, "resize_error"));
    }
    print_table(client, &table);
}

static void ask_executors(struct client *client)
{
    json_t *answer = call_for_app(client, "GET", "/v1/apps/*/executors", NULL);
    json_t *executors = json_object_get(answer, "executors");
    if (!invocation_flag(client->invocation, "all"))
        for (size_t i = json_array_size(executors); i-- > 0;)
            if (text_equal(text_at(json_array_get(executors, i), "state"), "gone"))
                json_array_remove(executors, i);
    print_answer(client, answer, print_executors);
}

const struct command executors_command = {
    .name = "executors",
    .operands = "APP",
    .summary = "List an application's executors",
    .min_operands = 1,
    .max_operands = 1,
    .flags =
        (const struct flag[]){
            {"all", 'a', NULL, "the latest that are gone too, and why"},
            OUTPUT_FLAG,
            {0},
        },
    .is_client = true,
    .ask = ask_executors,
};
