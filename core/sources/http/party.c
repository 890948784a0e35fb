/* What each caller has in use at the front door, and how often its limits have refused it. */
#include "base/text_table.h"
#include "sources/http/internal.h"

const char *const limit_names[] = {"apps",        "executors", "launches",        "bytes",
                                   "connections", "streams",   "pending_requests"};

/* Finds or adds it. */
static struct party *party_in(GHashTable *parties, const struct caller *caller)
{
    char name[PARTY_SIZE];
    struct party *party = g_hash_table_lookup(parties, caller_party(caller, name));
    if (party)
        return party;
    party = g_new0(struct party, 1);
    text_copy(party->name, sizeof party->name, name);
    party->tenant = caller->role == ROLE_TENANT ? g_strdup(caller->tenant) : NULL;
    party->account.name = party->name;
    party->account.is_admin = caller->role == ROLE_ADMIN;
    g_hash_table_insert(parties, party->name, party);
    return party;
}

static struct party *party_of_person(struct api *api, const struct caller *person)
{
    struct caller whole = *person;
    whole.is_person = false;
    struct party *tenant = party_in(api->parties, &whole);
    if (!tenant->people)
        tenant->people = text_table_create(NULL, party_free);
    struct party *party = party_in(tenant->people, person);
    party->of_tenant = tenant;
    return party;
}

size_t party_connections(const struct party *party)
{
    size_t count = party->account.connections.count;
    if (!party->people)
        return count;
    GHashTableIter each;
    g_hash_table_iter_init(&each, party->people);
    for (void *person; g_hash_table_iter_next(&each, NULL, &person);)
        count += party_connections(person);
    return count;
}

/* A tenant's people share its limit. Each may have half of what the others leave, so that none can
 * shut out the rest. */
static size_t most_connections(const struct party *party, size_t limit)
{
    const struct party *tenant = party->of_tenant ? party->of_tenant : party;
    size_t others = party_connections(tenant) - party->account.connections.count;
    size_t left = limit - MIN(others, limit);
    return party->of_tenant ? (left + 1) / 2 : left;
}

struct party *party_of(struct api *api, const struct caller *caller)
{
    struct party *party =
        caller->is_person ? party_of_person(api, caller) : party_in(api->parties, caller);
    const struct tenant_limits *limits = caller_limits(caller, host_config(api->host));
    party->account.max_connections =
        limits ? most_connections(party, limits->connections) : SIZE_MAX;
    return party;
}

void party_free(void *value)
{
    struct party *party = value;
    g_clear_pointer(&party->people, g_hash_table_destroy);
    g_free(party->tenant);
    g_free(party);
}

bool call_sign_in(struct api_call *call)
{
    struct party *party = call->party = party_of(call->api, &call->caller);
    enum http_admission admission = http_request_sign_in(call->request, &party->account);
    if (admission == HTTP_ACCOUNT_FULL) {
        struct error error;
        error_set(&error, ERROR_BUSY,
                  "%s has its %slimits.connections of %zu, and none is idle: try again shortly",
                  party->name, party->of_tenant || party->people ? "part of the tenant's " : "",
                  caller_limits(&call->caller, host_config(call->host))->connections);
        call_fail(call, &error);
    } else if (admission == HTTP_SERVER_FULL) {
        call->api->answers[5]++;
        http_respond_failure(call->request, 503, "too_many_connections",
                             "the server has no room for another connection "
                             "(http.max_connections, or its limit on open files); try again",
                             NULL);
        call_destroy(call);
    }
    return admission == HTTP_ADMITTED;
}

/* The engine, the inbox and this layer all name a limit in the same words. */
void party_count_refusal(struct party *party, const struct error *error)
{
    static const char prefix[] = " limits.";
    const char *named = strstr(error->message, prefix);
    if (!named || (error->kind != ERROR_BUSY && error->kind != ERROR_TOO_LARGE))
        return;
    uint64_t *refusals = party->of_tenant ? party->of_tenant->refusals : party->refusals;
    for (size_t i = 0; i < LIMIT_NAMES; i++)
        refusals[i] += g_str_has_prefix(named + strlen(prefix), limit_names[i]);
}
