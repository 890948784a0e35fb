/* damper fact */
#include <stdlib.h>
#include <string.h>

#include "base/json/fields.h"
#include "base/json/writer.h"
#include "cli/show.h"

static void add_fact(struct table *table, const json_t *fact)
{
    char *value = json_dumps(json_object_get(fact, "value"),
                             JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    table->failed |= !value;
    table_text(table, text_at(fact, "name"));
    table_text(table, show_age(json_object_get(fact, "updated")).text);
    table_text(table, show_time(json_object_get(fact, "expires")).text);
    table_text(table, value);
    g_free(value);
}

/* The answer is one fact, or a list of them. */
static void print_facts(struct client *client, json_t *answer)
{
    const json_t *facts = json_object_get(answer, "facts");
    if (facts && json_array_size(facts) == 0) {
        fputs("No facts.\n", stderr);
        return;
    }
    struct table table = {.cuts = facts};
    table_columns(&table, "NAME|>AGE|EXPIRES|VALUE");
    for (size_t i = 0; i < json_array_size(facts); i++)
        add_fact(&table, json_array_get(facts, i));
    if (!facts)
        add_fact(&table, answer);
    print_table(client, &table);
}

static void print_deleted(struct client *client, json_t *fact)
{
    (void)client;
    terminal_line(stdout, STYLE_PLAIN, "%s is deleted", text_at(fact, "name"));
}

/* A bare word is a string. What opens as JSON has to be JSON, so that a slip is not stored. */
static json_t *put_fact(struct client *client, const char *name, const char *text)
{
    struct error error;
    struct buffer body = {0};
    json_t *value = json_parse(text, strlen(text), &error);
    if (!value && strspn(text, "{[\"")) {
        client_report(client, EXIT_USAGE, "%s", error.message);
        return NULL;
    }
    if (value)
        buffer_append_text(&body, text);
    else
        put_text(&body, NULL, text);
    json_decref(value);
    struct route route = route_of("/v1/facts/*", name);
    route_query(&route, "ttl", invocation_flag(client->invocation, "ttl"));
    json_t *answer = client_call(client, "PUT", route, &body);
    buffer_clear(&body);
    return answer;
}

static void ask_fact(struct client *client)
{
    const struct names *operands = &client->invocation->operands;
    const char *name = operands->count ? operands->items[0] : "";
    bool deletes = invocation_flag(client->invocation, "delete");
    if (deletes && operands->count != 1)
        client_report(client, EXIT_USAGE, "--delete takes a fact's name, and no value");
    else if (invocation_flag(client->invocation, "ttl") && operands->count != 2)
        client_report(client, EXIT_USAGE, "--ttl takes a fact's name and its value");
    else if (operands->count == 2)
        print_answer(client, put_fact(client, name, operands->items[1]), print_facts);
    else
        print_answer(client,
                     client_call(client, deletes ? "DELETE" : "GET",
                                 route_of(*name ? "/v1/facts/*" : "/v1/facts", name), NULL),
                     deletes ? print_deleted : print_facts);
}

const struct command fact_command = {
    .name = "fact",
    .operands = "[NAME [VALUE]]",
    .summary = "List, show, set or delete the facts that policies see",
    .details = "VALUE is JSON; any other word is taken as a string.\n"
               "  damper fact spot_price 0.42 --ttl 15m\n"
               "  damper fact freeze --delete",
    .max_operands = 2,
    .flags =
        (const struct flag[]){
            {"ttl", 0, "DURATION", "it expires after this long"},
            {"delete", 0, NULL, "take the fact away"},
            OUTPUT_FLAG,
            {0},
        },
    .is_client = true,
    .ask = ask_fact,
};
