/* /v1/sign-in: a Unix user trades a MUNGE credential for a short-lived bearer token.
 *
 * munged and the directory of users are asked on threads. Credentials take turns by the client's
 * address, and look-ups by uid, each with a bound. A token holds what was found, signed with a key
 * that lasts as long as this process, so the server keeps nothing for each. */
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>

#include "base/os/munge.h"
#include "base/os/tasks.h"
#include "base/os/user.h"
#include "base/text_table.h"
#include "base/units.h"
#include "sources/http/internal.h"

/* Then a MAC in hex, and in base64 the text that it signs: a line for each of the next. */
#define TOKEN_PREFIX "person-"
enum { LINE_EXPIRY, LINE_USER, LINE_TENANT, LINE_GROUP, LINES };

enum {
    THREADS = 8,
    FLOW_WAITING_MAX = 256,
    WAITING_MAX = 2048,
    MAC_LENGTH = 64,
    TOKEN_LIFETIME_DEFAULT_MS = 10 * MINUTE_MS,
};

struct sign_ins {
    struct api *api;
    struct tasks tasks;
    GHashTable *waiting; /* how many sign-ins each flow has */
    size_t count;
    unsigned char key[32];
};

struct sign_in {
    struct task task;
    struct sign_ins *all;
    struct api_call *call; /* NULL once its client has gone */
    char flow[INET6_ADDRSTRLEN];

    /* While the task is under way, the rest belongs to its thread. */
    char *socket, *credential;
    struct munge_sender sender;
    char user[USER_NAME_SIZE];
    struct names groups;
    struct error error;
};

static const json_t *munge_options(const struct host *host)
{
    return config_value(host_config(host), "munge", NULL);
}

static bool is_offered(const struct host *host)
{
    return tenant_listing(host_config(host), "unix_groups", NULL);
}

/* NULL without TLS. */
static const char *own_key(const struct host *host, char out[HTTP_PIN_SIZE])
{
    if (!host_tls(host))
        return NULL;
    http_tls_pin(host_tls(host), out);
    return out;
}

bool answer_sign_in_methods(struct api_call *call, GString *out, G_GNUC_UNUSED struct error *error)
{
    char key[HTTP_PIN_SIZE];
    put_object(out, NULL);
    put_boolean(out, "munge", is_offered(call->host));
    put_text_or_null(out, "key", own_key(call->host, key));
    end_object(out);
    return true;
}

/* ---- Tokens ---- */

static char *mac_of(const struct sign_ins *all, const char *text)
{
    return g_compute_hmac_for_string(G_CHECKSUM_SHA256, all->key, sizeof all->key, text, -1);
}

static int64_t token_lifetime_ms(const struct host *host)
{
    return option_integer(munge_options(host), "token_lifetime", TOKEN_LIFETIME_DEFAULT_MS);
}

static char *token_make(const struct sign_ins *all, const char *user, const char *tenant,
                        const char *group)
{
    int64_t expiry_ms = g_get_monotonic_time() / 1000 + token_lifetime_ms(all->api->host);
    g_autofree char *lines =
        g_strdup_printf("%" PRId64 "\n%s\n%s\n%s", expiry_ms, user, tenant, group);
    g_autofree char *text = g_base64_encode((const guchar *)lines, strlen(lines));
    g_autofree char *mac = mac_of(all, text);
    return g_strconcat(TOKEN_PREFIX, mac, text, NULL);
}

bool sign_in_find_caller(const struct api *api, const char *token, struct caller *caller)
{
    if (!api->sign_ins || !g_str_has_prefix(token, TOKEN_PREFIX) ||
        strlen(token) <= strlen(TOKEN_PREFIX) + MAC_LENGTH)
        return false;
    const char *claimed_mac = token + strlen(TOKEN_PREFIX), *text = claimed_mac + MAC_LENGTH;
    g_autofree char *mac = mac_of(api->sign_ins, text);
    if (CRYPTO_memcmp(mac, claimed_mac, MAC_LENGTH) != 0)
        return false;

    gsize size;
    g_autofree guchar *bytes = g_base64_decode(text, &size);
    g_autofree char *joined = g_strndup((const char *)bytes, size);
    g_auto(GStrv) lines = g_strsplit(joined, "\n", -1);
    if (g_strv_length(lines) != LINES ||
        g_ascii_strtoll(lines[LINE_EXPIRY], NULL, 10) <= g_get_monotonic_time() / 1000)
        return false;
    const char *tenant = tenant_listing(host_config(api->host), "unix_groups", lines[LINE_GROUP]);
    if (!text_equal(tenant, lines[LINE_TENANT])) /* a reload has taken the group from it */
        return false;
    *caller = (struct caller){.role = ROLE_TENANT, .is_person = true};
    text_copy(caller->user, sizeof caller->user, lines[LINE_USER]);
    text_copy(caller->tenant, sizeof caller->tenant, tenant);
    return true;
}

bool answer_sign_in(struct api_call *call, GString *out, G_GNUC_UNUSED struct error *error)
{
    put_object(out, NULL);
    put_text(out, "token", call->input.value);
    put_time(out, "expires", host_now_ms() + token_lifetime_ms(call->host));
    end_object(out);
    return true;
}

/* ---- Who gets in ---- */

/* A server with no TLS that other machines can reach is told from others only by its port. */
static bool is_for_this_server(const struct host *host, const char *payload)
{
    char key[HTTP_PIN_SIZE], expected[MUNGE_PAYLOAD_SIZE];
    munge_payload(own_key(host, key), host_port(host), expected);
    if (host_tls(host) || host_config(host)->listen.is_loopback)
        return text_equal(payload, expected);
    strrchr(expected, ' ')[1] = '\0'; /* the calling machine's name */
    return g_str_has_prefix(payload, expected);
}

static bool check_sender(const struct host *host, const struct munge_sender *sender,
                         struct error *error)
{
    if (!is_for_this_server(host, sender->payload))
        return fail(error, ERROR_UNAUTHORIZED,
                    "the MUNGE credential was made for another service or server: call this one "
                    "directly, with no proxy or forwarded port between");
    if (sender->uid == 0)
        return fail(error, ERROR_FORBIDDEN,
                    "root may not sign in with MUNGE: be an ordinary user, or name the admin's "
                    "token with --token-file or DAMPER_TOKEN_FILE");
    return true;
}

/* The entry of unix_groups that lets the user in, or NULL. The caller's present group wins, so that
 * newgrp chooses between tenants. Then comes the first tenant by name, and last the one with "*".
 */
static const char *choose_group(const struct config *config, const struct names *groups)
{
    const char *chosen = NULL, *its_tenant = NULL;
    for (size_t i = 0; i < groups->count; i++) {
        const char *tenant = tenant_listing(config, "unix_groups", groups->items[i]);
        if (tenant && i == 0)
            return groups->items[0];
        if (tenant && (!chosen || strcmp(tenant, its_tenant) < 0)) {
            chosen = groups->items[i];
            its_tenant = tenant;
        }
    }
    return !chosen && tenant_listing(config, "unix_groups", "*") ? "*" : chosen;
}

/* Leaves the token in the call, for answer_sign_in(). */
static bool admit(const struct sign_in *sign_in, struct error *error)
{
    struct api_call *call = sign_in->call;
    const struct config *config = host_config(call->host);
    const char *user = sign_in->user, *group = choose_group(config, &sign_in->groups);
    if (!group)
        return fail(error, ERROR_FORBIDDEN,
                    "%s is in no group that may use Damper: have one added to a tenant's "
                    "unix_groups",
                    user);
    if (!g_utf8_validate(user, -1, NULL))
        return fail(error, ERROR_FORBIDDEN, "the name of uid %u is not UTF-8: have it changed",
                    (unsigned)sign_in->sender.uid);
    const char *tenant = tenant_listing(config, "unix_groups", group);
    if (text_equal(user, tenant) && (config_value(config, "tenants", tenant, "token_file", NULL) ||
                                     config_value(config, "tenants", tenant, "namespaces", NULL)))
        return fail(error, ERROR_FORBIDDEN,
                    "%s would pass for the owner of the apps that tenant %s runs in its own name: "
                    "have the tenant renamed",
                    user, tenant);
    call->input.value = token_make(sign_in->all, user, tenant, group);
    call->input.free = g_free;
    return true;
}

/* ---- The two steps ---- */

static size_t count_waiting(const struct sign_ins *all, const char *flow)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(all->waiting, flow));
}

static void set_waiting(struct sign_ins *all, const char *flow, size_t count)
{
    all->count = all->count - count_waiting(all, flow) + count;
    if (count)
        g_hash_table_insert(all->waiting, g_strdup(flow), GSIZE_TO_POINTER(count));
    else
        g_hash_table_remove(all->waiting, flow);
}

/* Answers the call, with the error if there is one, and frees the sign-in. */
static void finish(struct sign_in *sign_in)
{
    struct api_call *call = sign_in->call;
    if (call) {
        http_request_on_abandon(call->request, NULL, NULL);
        if (!sign_in->error.kind && admit(sign_in, &sign_in->error))
            call_respond(call);
        else
            call_fail(call, &sign_in->error);
    }
    g_free(sign_in->socket);
    g_free(sign_in->credential);
    names_clear(&sign_in->groups);
    g_free(sign_in);
}

static bool is_awaited(struct task *task)
{
    return container_of(task, struct sign_in, task)->call;
}

static void begin_step(struct sign_in *sign_in, void (*work)(struct task *task),
                       void (*end)(struct task *task))
{
    struct sign_ins *all = sign_in->all;
    size_t waiting = count_waiting(all, sign_in->flow);
    if (waiting >= FLOW_WAITING_MAX || all->count >= WAITING_MAX) {
        error_set(&sign_in->error, ERROR_BUSY,
                  "too many sign-ins are under way: try again shortly");
        finish(sign_in);
        return;
    }
    set_waiting(all, sign_in->flow, waiting + 1);
    sign_in->task = (struct task){.begin = is_awaited, .work = work, .end = end};
    tasks_add(&all->tasks, sign_in->flow, &sign_in->task);
}

static struct sign_in *end_step(struct task *task)
{
    struct sign_in *sign_in = container_of(task, struct sign_in, task);
    set_waiting(sign_in->all, sign_in->flow, count_waiting(sign_in->all, sign_in->flow) - 1);
    if (!task->worked)
        error_set(&sign_in->error, ERROR_UNAVAILABLE, "the server is stopping");
    return sign_in;
}

static void look_up(struct task *task)
{
    struct sign_in *sign_in = container_of(task, struct sign_in, task);
    if (user_name_of(sign_in->sender.uid, sign_in->user, &sign_in->error))
        user_list_groups(sign_in->user, sign_in->sender.gid, &sign_in->groups, &sign_in->error);
    if (sign_in->error.kind == ERROR_NOT_FOUND) /* a driver would take a 404 for its app's end */
        sign_in->error.kind = ERROR_FORBIDDEN;
}

static void on_looked_up(struct task *task)
{
    finish(end_step(task));
}

static void decode(struct task *task)
{
    struct sign_in *sign_in = container_of(task, struct sign_in, task);
    munge_credential_read(sign_in->socket, sign_in->credential, &sign_in->sender, &sign_in->error);
}

static void on_decoded(struct task *task)
{
    struct sign_in *sign_in = end_step(task);
    if (!sign_in->call || sign_in->error.kind ||
        !check_sender(sign_in->call->host, &sign_in->sender, &sign_in->error)) {
        finish(sign_in);
        return;
    }
    text_format(sign_in->flow, sizeof sign_in->flow, "uid %u", (unsigned)sign_in->sender.uid);
    begin_step(sign_in, look_up, on_looked_up);
}

static void on_abandoned(void *context)
{
    struct sign_in *sign_in = context;
    call_destroy(g_steal_pointer(&sign_in->call));
}

/* ---- Opening and closing ---- */

static bool sign_ins_open(struct api *api, struct error *error)
{
    g_autofree struct sign_ins *all = g_new0(struct sign_ins, 1);
    if (RAND_bytes(all->key, sizeof all->key) != 1)
        return fail(error, ERROR_UNAVAILABLE, "the system gave no random bytes");
    if (!tasks_open(&all->tasks, host_loop(api->host), THREADS, error))
        return false;
    all->api = api;
    all->waiting = text_table_create(g_free, NULL);
    api->open_handles++;
    api->sign_ins = g_steal_pointer(&all);
    return true;
}

bool start_sign_in(struct api_call *call, struct error *error)
{
    static const char scheme[] = "MUNGE ";
    const char *header = text_or_empty(http_request_header(call->request, "authorization"));
    if (g_ascii_strncasecmp(header, scheme, strlen(scheme)) != 0)
        return fail(error, ERROR_UNAUTHORIZED,
                    "send a credential as \"Authorization: MUNGE CREDENTIAL\"");
    if (!is_offered(call->host))
        return fail(error, ERROR_FORBIDDEN,
                    "no tenant has unix_groups, so nobody may sign in with MUNGE: use a token");
    if (host_is_standby(call->host)) {
        forward_call(call); /* only the leader's key counts */
        return true;
    }
    if (!call->api->sign_ins && !sign_ins_open(call->api, error))
        return false;
    struct sign_in *sign_in = g_new0(struct sign_in, 1);
    sign_in->all = call->api->sign_ins;
    sign_in->call = call;
    sign_in->socket = g_strdup(option_text(munge_options(call->host), "socket", NULL));
    sign_in->credential = g_strdup(header + strlen(scheme));
    http_request_address(call->request, sign_in->flow);
    http_request_on_abandon(call->request, on_abandoned, sign_in);
    begin_step(sign_in, decode, on_decoded);
    return true;
}

static void on_tasks_closed(struct tasks *tasks)
{
    g_autofree struct sign_ins *all = container_of(tasks, struct sign_ins, tasks);
    g_hash_table_unref(all->waiting);
    api_release(all->api);
}

void sign_ins_close(struct api *api)
{
    struct sign_ins *all = g_steal_pointer(&api->sign_ins);
    if (!all)
        return;
    tasks_stop(&all->tasks);
    tasks_close(&all->tasks, on_tasks_closed);
}
