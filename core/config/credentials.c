/* Reads the token files that the config names. */
#include <stdlib.h>

#include "config/loader.h"
#include "os/file.h"
#include "util/text.h"

static const char *const sections[] = {
    [ROLE_TENANT] = "tenants", [ROLE_VIEWER] = "viewers", [ROLE_FACT_WRITER] = "fact_writers"};

static bool load_token(const struct loader *loader, const struct place *place, json_t *file,
                       enum role role, const char *name)
{
    struct config *config = loader->config;
    const char *path = json_string_value(file);
    struct buffer token = {0};
    if (!path)
        return true;
    if (!loader_watch(loader, path))
        return false;
    if (!file_read_token(path, &token, loader->error))
        return fail_here(loader, place);

    struct credential *credential = &config->credentials[config->credential_count++];
    *credential = (struct credential){.role = role, .token = token.data};
    for (const struct credential *other = config->credentials; other < credential; other++)
        if (text_equal(other->token, credential->token))
            return fail_at(loader, place, "%s has the same token: give each its own", other->name);
    return text_set(&credential->name, name) || fail_memory(loader->error);
}

static bool load_section(const struct loader *loader, enum role role)
{
    const char *name;
    json_t *table;
    json_object_foreach (config_value(loader->config, sections[role], NULL), name, table)
        if (!load_token(loader, KEY_AT(KEY_AT(KEY_AT(NULL, sections[role]), name), "token_file"),
                        json_object_get(table, "token_file"), role, name))
            return false;
    return true;
}

bool load_credentials(const struct loader *loader)
{
    struct config *config = loader->config;
    if (loader->source->offline)
        return true;
    size_t count = 1;
    for (enum role role = ROLE_TENANT; role <= ROLE_FACT_WRITER; role++)
        count += json_object_size(config_value(config, sections[role], NULL));
    config->credentials = calloc(count, sizeof *config->credentials);
    if (!config->credentials)
        return fail_memory(loader->error);
    return load_token(loader, KEY_AT(NULL, "admin_token_file"),
                      config_value(config, "admin_token_file", NULL), ROLE_ADMIN, "admin") &&
           load_section(loader, ROLE_TENANT) && load_section(loader, ROLE_VIEWER) &&
           load_section(loader, ROLE_FACT_WRITER);
}
