/* Lists who may call with a token. The token files are read here only so that a mistake in one is
 * reported with its line in the config; the tokens in force are in the host's keyring. */
#include "base/os/file.h"
#include "base/text_table.h"
#include "config/internal.h"

static const char *const sections[] = {
    [ROLE_TENANT] = "tenants", [ROLE_VIEWER] = "viewers", [ROLE_FACT_WRITER] = "fact_writers"};

/* `file` is NULL for a tenant with no token. `owners` maps each token so far to its owner. */
static bool add_credential(const struct loader *loader, const struct place *place, json_t *file,
                           enum role role, const char *name, GHashTable *owners)
{
    struct config *config = loader->config;
    const char *path = json_string_value(file);
    if (!path)
        return true;
    config->credentials[config->credential_count++] =
        (struct credential){.role = role, .name = g_strdup(name), .file = g_strdup(path)};
    loader_watch(loader, path);
    if (loader->source->is_serving && role != ROLE_ADMIN)
        return true; /* the keyring goes on without this token */
    g_autofree char *token = file_read_token(path, loader->error);
    if (!token)
        return fail_here(loader, place);
    const char *other = g_hash_table_lookup(owners, token);
    if (other)
        return fail_at(loader, place, "%s has the same token: give each its own", other);
    g_hash_table_insert(owners, g_steal_pointer(&token), (char *)name);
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
    config->credentials = g_new0(struct credential, count);
    g_autoptr(GHashTable) owners = text_table_create(g_free, NULL);

    json_t *file = config_value(config, "admin_token_file", NULL);
    if (!file)
        config->credentials[config->credential_count++] = (struct credential){
            ROLE_ADMIN, g_strdup("admin"), path_from(config->state_dir, "admin.token"), true};
    if (!add_credential(loader, KEY_AT(NULL, "admin_token_file"), file, ROLE_ADMIN, "admin",
                        owners))
        return false;

    for (enum role role = ROLE_TENANT; role <= ROLE_FACT_WRITER; role++) {
        const char *name;
        json_t *table;
        json_object_foreach (config_value(config, sections[role], NULL), name, table) {
            const struct place *owner = KEY_AT(KEY_AT(NULL, sections[role]), name);
            file = json_object_get(table, "token_file");
            if (!add_credential(loader, KEY_AT(owner, "token_file"), file, role, name, owners))
                return false;
        }
    }
    return true;
}
