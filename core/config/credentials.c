/* Lists who may call, and checks the token files that the config names. The server reads the tokens
 * that count into its keyring. */
#include <stdlib.h>

#include "base/os/file.h"
#include "base/text.h"
#include "config/loader.h"

static const char *const sections[] = {
    [ROLE_TENANT] = "tenants", [ROLE_VIEWER] = "viewers", [ROLE_FACT_WRITER] = "fact_writers"};

/* `owners` gives each token so far the name of its credential. */
static bool check_token(const struct loader *loader, const struct place *place,
                        const struct credential *credential, struct pairs *owners)
{
    struct buffer token = {0};
    if (!loader_watch(loader, credential->file))
        return false;
    if (!OLD_file_read_token(credential->file, &token, loader->error))
        return fail_here(loader, place);
    const char *other = pairs_get(owners, token.data);
    bool ok = other ? fail_at(loader, place, "%s has the same token: give each its own", other)
                    : pairs_set(owners, token.data, text_or_empty(credential->name)) ||
                          fail_memory(loader->error);
    buffer_clear(&token);
    return ok;
}

static bool add_credential(const struct loader *loader, const struct place *place, json_t *file,
                           enum role role, const char *name, struct pairs *owners)
{
    struct config *config = loader->config;
    if (!file)
        return true;
    struct credential *credential = &config->credentials[config->credential_count++];
    credential->role = role;
    if (!text_set(&credential->name, name) || !text_set(&credential->file, json_string_value(file)))
        return fail_memory(loader->error);
    return check_token(loader, place, credential, owners);
}

static bool load_admin(const struct loader *loader, struct pairs *owners)
{
    struct config *config = loader->config;
    json_t *file = config_value(config, "admin_token_file", NULL);
    if (file)
        return add_credential(loader, KEY_AT(NULL, "admin_token_file"), file, ROLE_ADMIN, "admin",
                              owners);
    struct credential *admin = &config->credentials[config->credential_count++];
    *admin = (struct credential){.role = ROLE_ADMIN,
                                 .file = path_from(config->state_dir, "admin.token"),
                                 .is_generated = true};
    return (admin->file && text_set(&admin->name, "admin")) || fail_memory(loader->error);
}

static bool load_section(const struct loader *loader, enum role role, struct pairs *owners)
{
    const char *name;
    json_t *table;
    json_object_foreach (config_value(loader->config, sections[role], NULL), name, table)
        if (!add_credential(loader,
                            KEY_AT(KEY_AT(KEY_AT(NULL, sections[role]), name), "token_file"),
                            json_object_get(table, "token_file"), role, name, owners))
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
    struct pairs owners = {0};
    bool ok = load_admin(loader, &owners);
    for (enum role role = ROLE_TENANT; ok && role <= ROLE_FACT_WRITER; role++)
        ok = load_section(loader, role, &owners);
    pairs_clear(&owners);
    return ok;
}
