#include "api/caller.h"

#include <openssl/crypto.h>
#include <string.h>
#include <strings.h>

#include "server/server.h"
#include "util/text.h"

const char *const role_names[] = {"admin", "tenant", "viewer", "fact_writer"};

const char *bearer_token(const struct http_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *value = http_request_header(request, "authorization");
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

static bool same_token(const char *given, const char *known)
{
    size_t size = strlen(known);
    return strlen(given) == size && CRYPTO_memcmp(given, known, size) == 0;
}

bool caller_from_token(const struct server *server, const char *token, struct caller *caller)
{
    const struct config *config = server->setup.config;
    const struct credential *found = NULL;
    for (size_t i = 0; i < config->credential_count; i++)
        if (same_token(token, server->keyring.tokens.items[i]))
            found = &config->credentials[i];
    if (!found)
        return false;
    caller->role = found->role;
    text_format(caller->user, sizeof caller->user, "%s", found->name);
    text_format(caller->tenant, sizeof caller->tenant, "%s",
                found->role == ROLE_TENANT ? found->name : "");
    return true;
}

bool caller_sees(const struct caller *caller, const char *tenant)
{
    if (caller->role == ROLE_TENANT)
        return tenant && text_equal(caller->tenant, tenant);
    return caller->role != ROLE_FACT_WRITER;
}

bool caller_sees_logs(const struct caller *caller)
{
    return caller->role == ROLE_ADMIN || caller->role == ROLE_TENANT;
}

struct app *caller_find_app(const struct caller *caller, const struct engine *engine,
                            const char *id, struct error *error)
{
    struct app *app = engine_app(engine, id);
    if (app && caller_sees(caller, app->tenant))
        return app;
    error_set(error, ERROR_NOT_FOUND, "there is no app %s: register it, or look in GET /v1/apps",
              id);
    return NULL;
}

bool caller_sees_queue(const struct caller *caller, const struct engine *engine, const char *queue)
{
    if (caller->role != ROLE_TENANT)
        return true;
    const struct tenant_settings *tenant = settings_tenant(engine_settings(engine), caller->tenant);
    return tenant && queue && *queue && tenant_may_use_queue(tenant, queue);
}
