#include "allocators/launch/outcome.h"

#include <ctype.h>
#include <signal.h>
#include <string.h>

#include "allocators/launch/values.h"
#include "base/text.h"
#include <jansson.h>

enum { LAST_LINES = 3, SECRET_SIZE_MIN = 8 };

struct line {
    const char *text;
    int size;
};

static bool line_has(struct line line, const char *word)
{
    return memmem(line.text, (size_t)line.size, word, strlen(word)) != NULL;
}

/* Appends the line that best says what went wrong, or else the last lines. */
static void outcome_find_cause(const char *log, struct buffer *cause)
{
    struct line last[LAST_LINES] = {0}, telling = {0};
    for (log += strspn(log, "\r\n"); *log; log += strspn(log, "\r\n")) {
        struct line line = {log, (int)strcspn(log, "\r\n")};
        log += line.size;
        if (isspace((unsigned char)line.text[0])) /* a frame of a stack trace */
            continue;
        /* In a Java stack trace the root cause comes last. */
        if (line_has(line, "ERROR") || line_has(line, "Exception") || line_has(line, "Caused by"))
            telling = line;
        memmove(last, last + 1, sizeof last - sizeof *last);
        last[LAST_LINES - 1] = line;
    }
    if (telling.text)
        buffer_append(cause, telling.text, (size_t)telling.size);
    for (size_t i = 0; !telling.text && i < LAST_LINES; i++)
        if (last[i].text)
            buffer_printf(cause, "%.*s%s", last[i].size, last[i].text,
                          i + 1 < LAST_LINES ? "; " : "");
}

static void mask(char *log, const char *secret)
{
    size_t size = strlen(secret);
    for (char *at = log; size > 0 && (at = strstr(at, secret)); at += size)
        memset(at, '*', size);
}

/* A short value such as "1" would mask half of any message, so it takes a name that says secret. */
static void mask_variables(char *log, json_t *env, size_t size_min)
{
    const char *name;
    const json_t *value;
    json_object_foreach (env, name, value)
        if (values_name_is_secret(name) || json_string_length(value) >= size_min)
            mask(log, text_or_empty(json_string_value(value)));
}

static bool mask_secrets(char *log, const struct profile *profile, const json_t *options)
{
    json_t *values = json_loads(profile->launch, 0, NULL);
    if (!values)
        return false;
    mask(log, option_text(values, "secret", ""));
    mask_variables(log, json_object_get(values, "env"), SECRET_SIZE_MIN);
    mask_variables(log, json_object_get(options, "env"), SIZE_MAX);
    json_decref(values);
    return true;
}

static void describe_status(struct buffer *message, int status, const char *remark)
{
    buffer_append_text(message, remark);
    if (status != STATUS_UNKNOWN)
        buffer_printf(message, "%sexited with status %d", *remark ? "; " : "", status);
    if (status == 0)
        buffer_append_text(message, " before it joined its driver");
    if (status == 128 + SIGKILL)
        buffer_append_text(message, " (killed, perhaps for its memory)");
}

static bool left_in_order(const struct executor *executor, int status)
{
    return status == 0 && (executor->registered || executor->state >= EXECUTOR_DRAINING);
}

void outcome_report_taken(struct allocator *allocator, const struct executor_name *name,
                          const char *by, const char *message)
{
    executor_observe(
        allocator, name,
        (struct observation){.kind = OBSERVED_EXITED, .taken_by = by, .message = message});
}

void outcome_report(struct allocator *allocator, const json_t *options,
                    const struct executor_name *name, struct outcome *outcome, bool was_removed,
                    const char *remark)
{
    const struct executor *executor = executor_find(allocator, name);
    if (was_removed || (executor ? left_in_order(executor, outcome->status) : !outcome->status)) {
        executor_observe(allocator, name, (struct observation){.kind = OBSERVED_EXITED});
        return;
    }
    /* It ran, although no listing showed it. Drivers tell a crash from a refused launch by that. */
    if (executor && !executor->started_ms && outcome->status != STATUS_UNKNOWN)
        executor_observe(allocator, name, (struct observation){.kind = OBSERVED_STARTED});
    struct buffer message = {0}, cause = {0};
    char *log = outcome->log_end.data, shown[512];
    if (executor && log && mask_secrets(log, executor->profile, options))
        outcome_find_cause(log, &cause);
    describe_status(&message, outcome->status, remark);
    text_format(shown, sizeof shown, "%s", text_or_empty(cause.data));
    executor_observe(
        allocator, name,
        (struct observation){.kind = OBSERVED_FAILED, .message = message.data, .log = shown});
    buffer_clear(&message);
    buffer_clear(&cause);
}
