/* Every key of a match must hold. A key takes one value or a list of them, in which * stands for
 * any text; a queue includes the queues below it. */
#include "bindings/lua/match.h"

#include <fnmatch.h>

#include "base/text.h"

static const struct {
    const char *name;
    size_t offset;
} text_keys[] = {
    {"user", offsetof(struct app, user)},           {"tenant", offsetof(struct app, tenant)},
    {"namespace", offsetof(struct app, namespace)}, {"allocator", offsetof(struct app, allocator)},
    {"name", offsetof(struct app, name)},
};

static bool is_choice(const json_t *value)
{
    size_t index;
    json_t *item;
    json_array_foreach (value, index, item)
        if (!json_is_string(item))
            return false;
    return json_is_string(value) || json_array_size(value) > 0;
}

static bool check_labels(json_t *labels, struct error *error)
{
    const char *label;
    json_t *value;
    if (!json_is_object(labels))
        return fail(error, ERROR_INVALID, "match.labels must be a table such as { team = \"ml\" }");
    json_object_foreach (labels, label, value)
        if (!is_choice(value))
            return fail(error, ERROR_INVALID,
                        "match.labels.%s must be a string or a list of strings", label);
    return true;
}

static bool check_key(const char *key, json_t *value, struct error *error)
{
    if (text_equal(key, "labels"))
        return check_labels(value, error);
    struct suggestion suggestion = {.word = key};
    suggestion_offer(&suggestion, "labels");
    suggestion_offer(&suggestion, "queue");
    for (size_t i = 0; i < G_N_ELEMENTS(text_keys); i++)
        suggestion_offer(&suggestion, text_keys[i].name);
    if (!text_equal(suggestion.best, key) || !suggestion.best)
        return fail(error, ERROR_INVALID, "unknown key \"%s\" in match%s", key,
                    suggestion.best
                        ? suggestion_hint(&suggestion)
                        : "; it can have queue, user, tenant, namespace, allocator, name, labels");
    return is_choice(value) ||
           fail(error, ERROR_INVALID, "match.%s must be a string or a list of strings", key);
}

static bool fits_text(const char *text, const char *wanted)
{
    return text_equal(text, wanted) || fnmatch(wanted, text, FNM_NOESCAPE) == 0;
}

static bool fits_queue(const char *queue, const char *wanted)
{
    return queue_name_within(queue, wanted) || fits_text(queue, wanted);
}

const char *configured_name(const struct settings *settings, const char *kind, size_t index)
{
    if (text_equal(kind, "tenant"))
        return index < settings->tenant_count ? settings->tenants[index].name : NULL;
    if (text_equal(kind, "allocator"))
        return index < settings->allocator_count ? settings->allocators[index].name : NULL;
    if (settings->queue_count == 0)
        return index == 0 ? "default" : NULL;
    return index < settings->queue_count ? settings->queues[index].name : NULL;
}

/* A name that the config does not have matches no app, so its typo would turn the policy off. */
static bool check_name(const struct settings *settings, const char *key, const char *wanted,
                       struct error *error)
{
    struct suggestion suggestion = {.word = wanted};
    const char *name;
    for (size_t i = 0; (name = configured_name(settings, key, i)); i++) {
        if (fits_text(name, wanted))
            return true;
        suggestion_offer(&suggestion, name);
    }
    return fail(error, ERROR_INVALID, "there is no %s \"%s\" to match%s", key, wanted,
                suggestion.best ? suggestion_hint(&suggestion) : ": name one that the config has");
}

static bool check_names(const struct settings *settings, const char *key, const json_t *choice,
                        struct error *error)
{
    if (!text_equal(key, "queue") && !text_equal(key, "tenant") && !text_equal(key, "allocator"))
        return true;
    if (json_is_string(choice))
        return check_name(settings, key, json_string_value(choice), error);
    size_t index;
    json_t *wanted;
    json_array_foreach (choice, index, wanted)
        if (!check_name(settings, key, json_string_value(wanted), error))
            return false;
    return true;
}

bool match_check(const struct policy_spec *spec, struct error *error)
{
    const char *key;
    json_t *value;
    char path[REASON_SIZE];
    json_object_foreach (spec->match, key, value)
        if (!check_key(key, value, error) || !check_names(spec->settings, key, value, error))
            return spec_fail_at(spec, text_format(path, sizeof path, "match.%s", key), error);
    return true;
}

static bool fits_any(const char *text, const json_t *choice,
                     bool (*fits)(const char *text, const char *wanted))
{
    size_t index;
    json_t *wanted;
    if (!text)
        return false;
    json_array_foreach (choice, index, wanted)
        if (fits(text, json_string_value(wanted)))
            return true;
    return json_is_string(choice) && fits(text, json_string_value(choice));
}

static bool labels_fit(const struct pairs *labels, json_t *wanted)
{
    const char *label;
    json_t *choice;
    json_object_foreach (wanted, label, choice)
        if (!fits_any(pairs_get(labels, label), choice, fits_text))
            return false;
    return true;
}

static bool key_holds(const char *key, json_t *value, const struct question *question)
{
    const char *app = (const char *)question->app;
    if (text_equal(key, "queue"))
        return fits_any(question->queue, value, fits_queue);
    for (size_t i = 0; i < G_N_ELEMENTS(text_keys); i++)
        if (text_equal(key, text_keys[i].name))
            return fits_any(*(char *const *)(app + text_keys[i].offset), value, fits_text);
    return labels_fit(&question->app->labels, value);
}

bool match_accepts(json_t *match, const struct question *question)
{
    const char *key;
    json_t *value;
    json_object_foreach (match, key, value)
        if (!key_holds(key, value, question))
            return false;
    return true;
}
