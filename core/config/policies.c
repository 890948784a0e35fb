/* The config's `policies`, in the form that the chain loads. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/loader.h"

/* Notes the line of each key of a table, and of the keys in the tables and lists of tables that it
 * holds: "cap", "match.queue", "windows.2.from". */
static bool note_lines(const struct loader *loader, const struct place *place, json_t *table,
                       const char *prefix, json_t *lines)
{
    const char *key;
    json_t *value;
    json_object_foreach (table, key, value) {
        char path[128];
        text_format(path, sizeof path, "%s%s%s", prefix, *prefix ? "." : "", key);
        int line = lines_find(loader->lines, KEY_AT(place, key));
        if (line && json_object_set_new(lines, path, json_integer(line)))
            return fail_memory(loader->error);
        if (!*prefix && !note_lines(loader, KEY_AT(place, key), value, path, lines))
            return false;
        for (size_t i = 0; !*prefix && i < json_array_size(value); i++)
            if (!note_lines(loader, ITEM_AT(KEY_AT(place, key), i), json_array_get(value, i),
                            text_format(path, sizeof path, "%s.%zu", key, i + 1), lines))
                return false;
    }
    return true;
}

static bool load_source(const struct loader *loader, const char *source, struct policy_spec *policy)
{
    bool is_file = strchr(source, '/') || text_ends_with(source, ".lua");
    policy->source = is_file ? path_from(loader->config->folder, source) : g_strdup(source);
    if (!policy->source)
        return fail_memory(loader->error);
    return !is_file || loader_watch(loader, policy->source);
}

static bool load_options(const struct loader *loader, const struct place *place, json_t *entry,
                         struct policy_spec *policy)
{
    json_t *name = json_object_get(entry, "name"), *dry_run = json_object_get(entry, "dry_run");
    json_t *match = json_object_get(entry, "match");
    if (name && json_string_length(name) == 0)
        return fail_at(loader, KEY_AT(place, "name"), "expected a name in quotes");
    if (dry_run && !json_is_boolean(dry_run))
        return fail_at(loader, KEY_AT(place, "dry_run"), "expected true or false");
    if (match && !json_is_object(match))
        return fail_at(loader, KEY_AT(place, "match"), "expected a table, as { queue = \"etl\" }");
    policy->dry_run = json_is_true(dry_run);
    policy->match = json_incref(match);
    policy->options = json_copy(entry);
    policy->lines = json_object();
    /* json_copy() leaves out what it has no memory for. */
    if (json_object_size(policy->options) != json_object_size(entry) || !policy->lines ||
        !text_set(&policy->name, json_string_value(name)))
        return fail_memory(loader->error);
    const char *const own_keys[] = {"1", "name", "dry_run", "match"};
    for (size_t i = 0; i < G_N_ELEMENTS(own_keys); i++)
        json_object_del(policy->options, own_keys[i]);
    return note_lines(loader, place, entry, "", policy->lines);
}

static bool load_policy(const struct loader *loader, const struct place *place, json_t *entry,
                        struct policy_spec *policy)
{
    json_t *source = json_is_array(entry)    ? json_array_get(entry, 0)
                     : json_is_object(entry) ? json_object_get(entry, "1")
                                             : entry;
    if (json_string_length(source) == 0 || json_array_size(entry) > 1 ||
        json_object_get(entry, "2"))
        return fail_at(loader, place,
                       "expected one policy's name or path and then its options, as in "
                       "\"./mine.lua\" or { \"budget\", cpu_hours = 500 }");
    policy->settings = &loader->config->settings;
    policy->line = lines_find(loader->lines, place);
    if (!text_set(&policy->file, loader->source->file))
        return fail_memory(loader->error);
    return load_source(loader, json_string_value(source), policy) &&
           (!json_is_object(entry) || load_options(loader, place, entry, policy));
}

bool load_policies(const struct loader *loader)
{
    struct config *config = loader->config;
    const struct place *place = KEY_AT(NULL, "policies");
    json_t *list = config_value(config, "policies", NULL);
    if (json_array_size(list) > POLICIES_MAX)
        return fail_at(loader, place, "there may be at most %d", POLICIES_MAX);
    config->policies = calloc(json_array_size(list) + 1, sizeof *config->policies);
    if (!config->policies)
        return fail_memory(loader->error);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!load_policy(loader, ITEM_AT(place, i), json_array_get(list, i),
                         &config->policies[config->policy_count++]))
            return false;
    return true;
}
