/* The config's `allocators`: which are on, each with the options that its type declares. */
#include <stdlib.h>

#include "allocators/allocator.h"
#include "config/loader.h"
#include "util/text.h"

static json_t *check_allocators(const struct loader *loader, json_t *given)
{
    size_t count = 0;
    while (allocator_types[count])
        count++;
    struct option_spec *specs = calloc(count + 1, sizeof *specs);
    if (!specs) {
        (void)fail_memory(loader->error);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        specs[i] = (struct option_spec){.name = allocator_types[i]->name,
                                        .type = OPTION_TABLE,
                                        .fields = allocator_types[i]->options};
    json_t *checked = options_check(loader, KEY_AT(NULL, "allocators"), specs, given);
    free(specs);
    return checked;
}

static json_t *default_allocators(const struct loader *loader)
{
    const char *const names[] = {"external", "process"};
    json_t *allocators = json_object();
    bool ok = allocators;
    for (size_t i = 0; ok && i < COUNT_OF(names); i++)
        if (allocator_type_find(names[i]))
            ok = json_object_set_new(allocators, names[i], json_object()) == 0;
    if (ok)
        return allocators;
    json_decref(allocators);
    (void)fail_memory(loader->error);
    return NULL;
}

bool load_allocators(const struct loader *loader)
{
    struct config *config = loader->config;
    json_t *given = config_value(config, "allocators", NULL);
    json_t *allocators = given ? check_allocators(loader, given) : default_allocators(loader);
    if (!allocators)
        return false;
    if (json_object_set_new(config->values, "allocators", allocators))
        return fail_memory(loader->error);
    if (given && json_object_size(allocators) == 0)
        return fail_at(loader, KEY_AT(NULL, "allocators"),
                       "name at least one, as in { external = {} }");

    struct settings *settings = &config->settings;
    settings->allocators = calloc(json_object_size(allocators) + 1, sizeof *settings->allocators);
    if (!settings->allocators)
        return fail_memory(loader->error);
    for (const struct allocator_type *const *type = allocator_types; *type; type++) {
        if (!json_object_get(allocators, (*type)->name))
            continue;
        struct allocator_settings *allocator = &settings->allocators[settings->allocator_count++];
        allocator->can = (*type)->can;
        if (!text_set(&allocator->name, (*type)->name))
            return fail_memory(loader->error);
    }
    return true;
}

bool check_allocator_names(const struct loader *loader, const struct place *place,
                           const struct names *names)
{
    const struct settings *settings = &loader->config->settings;
    for (size_t i = 0; i < names->count; i++) {
        struct suggestion suggestion = {.word = names->items[i]};
        if (text_equal(suggestion.word, "*") || settings_allocator(settings, suggestion.word))
            continue;
        for (size_t known = 0; known < settings->allocator_count; known++)
            suggestion_offer(&suggestion, settings->allocators[known].name);
        return fail_at(loader, ITEM_AT(place, i), "\"%s\" is not in the top-level allocators%s",
                       suggestion.word, suggestion_hint(&suggestion));
    }
    return true;
}
