/* damper scale */
#include <stdlib.h>
#include <string.h>

#include "base/json/writer.h"
#include "base/text.h"
#include "cli/lookup.h"
#include "cli/show.h"

static void print_counts(struct client *client, json_t *app)
{
    print_standing(client, app);
    const char *id;
    json_t *profile;
    json_object_foreach (json_object_get(app, "profiles"), id, profile) {
        bool overridden = json_is_number(json_object_get(profile, "override"));
        const char *reason = text_at(profile, "reason");
        terminal_line(stdout, STYLE_PLAIN, "  profile %s: %.0f requested by %s, %.0f granted%s%s",
                      id, number_at(profile, "requested"), overridden ? "override" : "its driver",
                      number_at(profile, "granted"), *reason ? ": " : "", reason);
    }
}

static void ask_scale(struct client *client)
{
    const char *count = client->invocation->operands.items[1];
    const char *profile = invocation_flag(client->invocation, "profile");
    bool automatic = text_equal(count, "auto");
    if (!automatic && (!*count || count[strspn(count, "0123456789")])) {
        client_report(client, EXIT_USAGE, "expected a number from 0 or \"auto\", not \"%s\"",
                      count);
        return;
    }
    struct buffer body = {0};
    put_object(&body, NULL);
    put_object(&body, "executors");
    put_count(&body, profile ? profile : "0", automatic ? -1 : strtoll(count, NULL, 10));
    end_object(&body);
    end_object(&body);
    bool clears_all = automatic && !profile;
    print_answer(client,
                 call_for_app(client, clears_all ? "DELETE" : "PUT", "/v1/apps/*/override",
                              clears_all ? NULL : &body),
                 print_counts);
    buffer_clear(&body);
}

const struct command scale_command = {
    .name = "scale",
    .operands = "APP COUNT|auto",
    .summary = "Set an application's number of executors, or hand it back",
    .details =
        "COUNT stands in for what the driver asks for, until \"auto\" takes it away. Policies "
        "and quotas still apply.",
    .min_operands = 2,
    .max_operands = 2,
    .flags =
        (const struct flag[]){
            {"profile", 'p', "ID", "the resource profile (default: 0, and for auto all)"},
            OUTPUT_FLAG,
            {0},
        },
    .is_client = true,
    .ask = ask_scale,
};
