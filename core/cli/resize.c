/* damper resize */
#include "base/json/writer.h"
#include "cli/lookup.h"
#include "cli/show.h"

static void print_resized(struct client *client, json_t *app)
{
    char **operands = client->invocation->operands.items;
    terminal_line(stdout, STYLE_PLAIN,
                  "executor %s of %s is to have %s; \"damper executors %s\" shows when it has",
                  operands[1], text_at(app, "id"), operands[2], text_at(app, "id"));
}

static void ask_resize(struct client *client)
{
    struct buffer body = {0};
    put_object(&body, NULL);
    put_text(&body, "memory", client->invocation->operands.items[2]);
    end_object(&body);
    print_answer(client, call_for_app(client, "POST", "/v1/apps/*/executors/*/resize", &body),
                 print_resized);
    buffer_clear(&body);
}

const struct command resize_command = {
    .name = "resize",
    .operands = "APP EXECUTOR MEMORY",
    .summary = "Give a running executor more memory",
    .details = "The pod grows in place, which only the direct allocator can do.\n"
               "  damper resize nightly 3 12Gi",
    .min_operands = 3,
    .max_operands = 3,
    .flags = (const struct flag[]){OUTPUT_FLAG, {0}},
    .is_client = true,
    .ask = ask_resize,
};
