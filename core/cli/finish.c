/* damper finish */
#include "base/json/writer.h"
#include "cli/lookup.h"
#include "cli/show.h"

static void ask_finish(struct client *client)
{
    const char *reason = invocation_flag(client->invocation, "reason");
    struct buffer body = {0};
    put_object(&body, NULL);
    put_text_or_null(&body, "reason", reason);
    end_object(&body);
    print_answer(client, call_for_app(client, "DELETE", "/v1/apps/*", &body), print_standing);
    buffer_clear(&body);
}

const struct command finish_command = {
    .name = "finish",
    .operands = "APP",
    .summary = "End an application and remove its executors",
    .details = "Running tasks are killed, and the app cannot be resumed. To pause one, hold it.",
    .min_operands = 1,
    .max_operands = 1,
    .flags =
        (const struct flag[]){{"reason", 'r', "TEXT", "why, for its driver"}, OUTPUT_FLAG, {0}},
    .is_client = true,
    .ask = ask_finish,
};
