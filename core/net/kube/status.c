/* The API server's refusals, in words that are safe to store, log and show. The API server quotes
 * the values that it refuses, and an admission webhook may quote anything. A pod's values may be
 * secret, so both are left out. */
#include "base/text.h"
#include "net/kube/client.h"

const char *kube_admission_detail(const char *message)
{
    static const struct {
        const char *judge, *verdict;
    } forms[] = {{"admission webhook \"", "\" denied the request: "},
                 {"ValidatingAdmissionPolicy '", "' denied request: "}};
    const char *detail = NULL;
    for (size_t i = 0; message && i < G_N_ELEMENTS(forms); i++) {
        const char *judge = strstr(message, forms[i].judge);
        const char *verdict = judge ? strstr(judge, forms[i].verdict) : NULL;
        if (verdict && (!detail || verdict < detail))
            detail = verdict + strlen(forms[i].verdict);
    }
    return detail;
}

char *kube_redact_admission(char *out, size_t size, const char *message)
{
    const char *detail = kube_admission_detail(message);
    if (!detail)
        return text_copy(out, size, message);
    return text_format(out, size, "%.*s", (int)(detail - strlen(": ") - message), message);
}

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
    return g_str_has_prefix(at, ": ") ? at : "";
}

/* Of each cause it keeps the field, the kind of fault and the rule that was broken. */
static void describe_invalid(char *out, size_t size, const json_t *status)
{
    json_t *cause;
    size_t i;
    text_format(out, size, "%s \"%s\" is invalid", text_or_empty(kube_text(status, "details.kind")),
                text_or_empty(kube_text(status, "details.name")));
    json_array_foreach (kube_field(status, "details.causes"), i, cause) {
        const char *message = text_or_empty(kube_text(cause, "message"));
        const char *rule = text_or_empty(strstr(message, ": "));
        if (*rule && !g_str_has_prefix(message, "Required value") &&
            !g_str_has_prefix(message, "Forbidden"))
            rule = skip_value(rule + strlen(": "));
        size_t used = strlen(out);
        text_format(out + used, size - used, "%s %s: %.*s%.*s", i ? ";" : ":",
                    text_or_empty(kube_text(cause, "field")), (int)strcspn(message, ":"), message,
                    (int)strcspn(rule, "\n"), rule); /* further lines are a diff of the object */
    }
}

char *status_describe(char *out, size_t size, const struct transfer_result *result,
                      const json_t *status)
{
    const char *message = kube_text(status, "message");
    bool denied = kube_admission_detail(message); /* a webhook may choose any status */
    if (!result->status)
        text_format(out, size, "no answer from the API server: %s", result->failure);
    else if (!denied && result->status == 401)
        text_format(out, size, "the API server does not accept Damper's credentials");
    else if (!denied && result->status == 422 && kube_field(status, "details.causes"))
        describe_invalid(out, size, status);
    else if (message)
        kube_redact_admission(out, size, message);
    else
        text_format(out, size, "the API server answered %d%s%.*s", result->status,
                    result->body_size ? ": " : "", (int)strcspn(result->body, "\r\n"),
                    result->body);
    text_repair_utf8(out);
    return out;
}
