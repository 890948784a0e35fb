/* damper usage */
#include <string.h>

#include "base/text.h"
#include "cli/show.h"

static const char *const measures[] = {"cpu_hours", "memory_gib_hours", "gpu_hours"};

/* The keys that name a row, which end with NULL. */
static const char *const *row_keys(const json_t *answer)
{
    static const char *const keys[][4] = {{"queue"}, {"user"}, {"app", "queue", "user"}};
    const char *by = text_at(answer, "by");
    return keys[text_equal(by, "app") ? 2 : text_equal(by, "user")];
}

/* Later pages keep to the period of the first, which may have been given as "7d ago". */
static json_t *fetch_page(struct client *client, const json_t *first, const char *after)
{
    const char *const filters[] = {"by", "queue", "user"}, *const ends[] = {"since", "until"};
    struct route route = route_of("/v1/usage");
    for (size_t i = 0; i < G_N_ELEMENTS(filters); i++)
        route_query(&route, filters[i], invocation_flag(client->invocation, filters[i]));
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        char time[32];
        route_query(&route, ends[i],
                    first ? text_format(time, sizeof time, "%.3f", number_at(first, ends[i]))
                          : invocation_flag(client->invocation, ends[i]));
    }
    route_query(&route, "after", after);
    return client_call(client, "GET", route, NULL);
}

static json_t *fetch_usage(struct client *client)
{
    json_t *all = fetch_page(client, NULL, NULL), *page = json_incref(all);
    while (*text_at(page, "next")) {
        json_t *next = fetch_page(client, all, text_at(page, "next"));
        json_decref(page);
        page = next;
        if (page &&
            json_array_extend(json_object_get(all, "usage"), json_object_get(page, "usage")))
            (void)client_fail_memory(client);
    }
    json_decref(page);
    json_object_del(all, "next");
    if (client->status == EXIT_OK)
        return all;
    json_decref(all);
    return NULL;
}

static void print_usage(struct client *client, json_t *answer)
{
    const char *by = text_at(answer, "by");
    json_t *rows = json_object_get(answer, "usage"), *row;
    struct table table = {0};
    if (json_array_size(rows)) {
        table_columns(&table, text_equal(by, "app")    ? "APP|QUEUE|USER"
                              : text_equal(by, "user") ? "USER"
                                                       : "QUEUE");
        table_columns(&table, ">CPU-HOURS|>GIB-HOURS|>GPU-HOURS");
    }
    size_t i;
    json_array_foreach (rows, i, row) {
        for (const char *const *key = row_keys(answer); *key; key++)
            table_text(&table, *text_at(row, *key) ? text_at(row, *key) : "(all)");
        for (size_t m = 0; m < G_N_ELEMENTS(measures); m++)
            table_cell(&table, STYLE_PLAIN, "%.2f", number_at(row, measures[m]));
    }
    print_table(client, &table);
    fflush(stdout);
    fprintf(stderr, "%s %s to %s.\n", json_array_size(rows) ? "From" : "Nothing was used from",
            show_time(json_object_get(answer, "since")).text,
            show_time(json_object_get(answer, "until")).text);
}

/* A spreadsheet would run a cell that opens with one of =+-@, unless a quote comes first. */
static bool print_csv_text(const char *text)
{
    struct buffer cell = {0};
    const char *quote = strpbrk(text, ",\";") ? "\"" : "";
    buffer_printf(&cell, "%s%s", quote, strspn(text, "=+-@") ? "'" : "");
    for (; *text; text++)
        buffer_append(&cell, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1);
    bool ok = buffer_printf(&cell, "%s,", quote);
    terminal_write(stdout, STYLE_PLAIN, cell.data);
    buffer_clear(&cell);
    return ok;
}

static void print_csv(struct client *client, json_t *answer)
{
    for (const char *const *key = row_keys(answer); *key; key++)
        printf("%s,", *key);
    printf("%s,%s,%s\n", measures[0], measures[1], measures[2]);
    size_t i;
    json_t *row;
    json_array_foreach (json_object_get(answer, "usage"), i, row) {
        for (const char *const *key = row_keys(answer); *key; key++)
            if (!print_csv_text(text_at(row, *key)))
                (void)client_fail_memory(client);
        printf("%.6f,%.6f,%.6f\n", number_at(row, measures[0]), number_at(row, measures[1]),
               number_at(row, measures[2]));
    }
}

static void ask_usage(struct client *client)
{
    bool as_csv = text_equal(invocation_flag(client->invocation, "output"), "csv");
    print_answer(client, fetch_usage(client), as_csv ? print_csv : print_usage);
}

const struct command usage_command = {
    .name = "usage",
    .operands = "",
    .summary = "Report the resource-hours of queues, users or apps",
    .details =
        "A TIME is a duration ago, a UTC date, an RFC 3339 time or seconds since 1970. A queue "
        "includes those below it.\n"
        "  damper usage --by user --since 7d\n"
        "  damper usage --since 2027-01-01 --until 2027-02-01 -o csv",
    .flags =
        (const struct flag[]){
            {"by", 0, "queue|user|app", "a row for each of these (default: queue)"},
            {"since", 0, "TIME", "the start (default: as far back as is kept)"},
            {"until", 0, "TIME", "the end (default: now)"},
            {"queue", 'q', "QUEUE", "only this queue and those below it"},
            {"user", 'u', "USER", "only this user"},
            {"output", 'o', "table|json|csv", "for people (the default), scripts or spreadsheets"},
            {0},
        },
    .is_client = true,
    .ask = ask_usage,
};
