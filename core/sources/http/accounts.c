/* Callers that show a Kubernetes ServiceAccount's token. */
#include <string.h>

#include "base/text.h"
#include "sources/http/call.h"

/* The tenant that lists this entry, or with NULL any entry. */
static const char *tenant_listing(const struct config *config, const char *entry)
{
    const char *name;
    size_t index;
    json_t *tenant, *account;
    json_object_foreach (config_value(config, "tenants", NULL), name, tenant)
        json_array_foreach (json_object_get(tenant, "service_accounts"), index, account)
            if (!entry || text_equal(json_string_value(account), entry))
                return name;
    return NULL;
}

bool accounts_may_know(const struct host *host, const char *token)
{
    return host_kube(host) && token_is_reviewable(token) && tenant_listing(host_config(host), NULL);
}

static bool caller_from_account(const struct config *config, const char *account,
                                struct caller *caller, struct error *error)
{
    if (!*account)
        return fail(
            error, ERROR_UNAUTHORIZED,
            "Kubernetes does not know the token as a ServiceAccount's; it may have expired");
    char any[USER_SIZE];
    text_format(any, sizeof any, "%.*s/*", (int)strcspn(account, "/"), account);
    const char *tenant = tenant_listing(config, account);
    if (!tenant && !(tenant = tenant_listing(config, any)))
        return fail(error, ERROR_FORBIDDEN,
                    "no tenant has the ServiceAccount %s: add it to one's service_accounts",
                    account);
    caller->role = ROLE_TENANT;
    caller->is_account = true;
    text_format(caller->user, sizeof caller->user, "%s", account);
    text_format(caller->tenant, sizeof caller->tenant, "%s", tenant);
    return true;
}

static void on_abandoned(void *context)
{
    struct call *call = context;
    list_remove(&call->review.link);
    call_destroy(call);
}

static void on_reviewed(struct review_waiter *waiter, const struct error *error)
{
    struct call *call = container_of(waiter, struct call, review);
    http_request_on_abandon(call->request, NULL, NULL);
    if (error)
        call_fail(call, error);
    else
        accounts_authenticate(call);
}

void accounts_authenticate(struct call *call)
{
    struct api *api = call->api;
    struct host *host = call->host;
    const char *token = bearer_token(call->request);
    struct error error;
    if (!api->reviews && !(api->reviews = reviews_create(host_loop(host), host_kube(host)))) {
        (void)fail_memory(&error);
        call_fail(call, &error);
        return;
    }
    const char *account = reviews_account(api->reviews, token);
    call->review.done = on_reviewed;
    if (!account && reviews_ask(api->reviews, token, &call->review, &error))
        http_request_on_abandon(call->request, on_abandoned, call);
    else if (account && caller_from_account(host_config(host), account, &call->caller, &error))
        call_proceed(call);
    else
        call_fail(call, &error);
}
