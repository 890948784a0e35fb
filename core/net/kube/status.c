#include "net/kube/status.h"

#include <string.h>

#include "base/text.h"
#include "net/kube/kube.h"

/* What follows the value in `Invalid value: "x": must be ...`, or "" if its end is not plain. */
static const char *skip_value(const char *value)
{
    const char *at = value;
    if (*at == '"') {
        for (at++; *at && *at != '"'; at++)
            at += at[0] == '\\' && at[1];
        at += *at == '"';
    } else {
        at += strspn(at, "-0123456789");
    }
    return text_starts_with(at, ": ") ? at : "";
}

static void describe_cause(char *out, size_t size, const json_t *cause)
{
    const char *field = text_or_empty(kube_text(cause, "field"));
    const char *message = text_or_empty(kube_text(cause, "message"));
    const char *colon = strstr(message, ": "), *rest = colon;
    if (!text_starts_with(message, "Required value") && !text_starts_with(message, "Forbidden"))
        rest = colon ? skip_value(colon + 2) : "";
    rest = text_or_empty(rest);
    text_format(out, size, "%s: %.*s%.*s", field, (int)strcspn(message, ":"), message,
                (int)strcspn(rest, "\n"), rest); /* further lines are a diff of the object */
}

static void describe_invalid(char *out, size_t size, const json_t *status)
{
    json_t *causes = kube_field(status, "details.causes"), *cause;
    size_t i;
    text_format(out, size, "%s \"%s\" is invalid", text_or_empty(kube_text(status, "details.kind")),
                text_or_empty(kube_text(status, "details.name")));
    json_array_foreach (causes, i, cause) {
        char text[384];
        size_t used = strlen(out);
        describe_cause(text, sizeof text, cause);
        text_format(out + used, size - used, "%s %s", i ? ";" : ":", text);
    }
}

char *status_describe(char *out, size_t size, const struct transfer_result *result,
                      const json_t *status)
{
    const char *message = kube_text(status, "message");
    if (!result->status)
        text_format(out, size, "no answer from the API server: %s", result->failure);
    else if (result->status == 401)
        text_format(out, size, "the API server does not accept Damper's credentials");
    else if (result->status == 422 && kube_field(status, "details.causes"))
        describe_invalid(out, size, status);
    else if (message)
        text_format(out, size, "%s", message);
    else
        text_format(out, size, "the API server answered %d%s%.*s", result->status,
                    result->body_size ? ": " : "", (int)strcspn(result->body, "\r\n"),
                    result->body);
    text_repair_utf8(out);
    return out;
}
