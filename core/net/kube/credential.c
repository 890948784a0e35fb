/* The secrets to send and the authority to trust, as they are now. The kubeconfig and its files are
 * read again each minute and after a failure. An exec plugin runs before its credential expires and
 * after a 401. Both happen on the thread pool, so the loop never waits. */
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "net/kube/client.h"

#define REREAD_MS MINUTE_MS
#define REREAD_LEAST_MS SECOND_MS /* between two readings that failed connections ask for */
#define RETRY_MS (5 * SECOND_MS)
#define LIFETIME_MIN_MS SECOND_MS /* the plugin's clock may differ, and the API server decides */

/* Times are by the loop's clock. */
struct kube_credential {
    struct kube *kube; /* NULL once closed */
    struct kube_access access;
    struct kube_secrets secrets; /* the plugin's, if there is one */
    uint64_t serial;

    int64_t renew_ms;   /* when to run the plugin again */
    int64_t expires_ms; /* 0 after a refusal */
    struct exec_run *plugin;

    bool is_reading;
    int64_t read_ms;     /* when the files were last read */
    struct error logged; /* the last problem with them */
    struct {             /* the thread's, while it runs; it also reads `access` */
        uv_work_t work;
        struct kube_access access;
        struct error problem;
    } reading;
};

static bool has_plugin(const struct kube_credential *credential)
{
    return credential->access.plugin.arguments.count > 0;
}

static void credential_free(struct kube_credential *credential)
{
    access_clear(&credential->access);
    access_clear(&credential->reading.access);
    secrets_clear(&credential->secrets);
    g_free(credential);
}

static void on_plugin_done(void *context, struct exec_answer *answer)
{
    struct kube_credential *credential = context;
    int64_t now_ms = kube_now_ms(credential->kube);
    credential->plugin = NULL;
    if (*answer->failure) {
        bool old_one_serves = now_ms < credential->expires_ms;
        credential->renew_ms = now_ms + RETRY_MS;
        calls_credential_renewed(credential->kube, old_one_serves ? NULL : answer->failure);
        return;
    }
    secrets_clear(&credential->secrets);
    credential->secrets = answer->secrets;
    answer->secrets = (struct kube_secrets){0};
    credential->serial++;
    int64_t lifetime_ms = CLAMP(answer->lifetime_ms, LIFETIME_MIN_MS, INT64_MAX - now_ms);
    credential->expires_ms = now_ms + lifetime_ms;
    credential->renew_ms = credential->expires_ms - lifetime_ms / 5;
    calls_credential_renewed(credential->kube, NULL);
}

static bool same_plugin(const struct exec_plugin *a, const struct exec_plugin *b)
{
    if (a->arguments.count != b->arguments.count)
        return false;
    for (size_t i = 0; i < a->arguments.count; i++)
        if (!text_equal(a->arguments.items[i], b->arguments.items[i]))
            return false;
    return pairs_equal(&a->environment, &b->environment);
}

static void read_in_worker(uv_work_t *work)
{
    struct kube_credential *credential = container_of(work, struct kube_credential, reading.work);
    access_read_again(&credential->access, &credential->reading.access,
                      &credential->reading.problem);
}

static void on_files_read(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct kube_credential *credential = container_of(work, struct kube_credential, reading.work);
    const struct error *problem = &credential->reading.problem;
    struct kube_access *fresh = &credential->reading.access;
    if (!credential->kube) {
        credential_free(credential);
        return;
    }
    credential->is_reading = false;
    credential->read_ms = kube_now_ms(credential->kube);
    if (problem->kind && !text_equal(problem->message, credential->logged.message))
        log_warn("kubernetes: %s; what was read before stays", problem->message);
    credential->logged = *problem;

    if (!same_plugin(&credential->access.plugin, &fresh->plugin)) {
        g_clear_pointer(&credential->plugin, exec_plugin_cancel);
        credential->expires_ms = 0;
    }
    access_clear(&credential->access);
    credential->access = *fresh;
    *fresh = (struct kube_access){0};
    if (!has_plugin(credential)) {
        credential->serial++;
        credential->expires_ms = INT64_MAX; /* if nothing changed, the old ones get another try */
    }
    calls_credential_renewed(credential->kube, NULL);
}

static void start_reading(struct kube_credential *credential)
{
    if (credential->is_reading)
        return;
    credential->is_reading = true;
    uv_queue_work(credential->kube->timer.loop, &credential->reading.work, read_in_worker,
                  on_files_read);
}

/* ---- What the client calls ---- */

struct kube_credential *credential_create(struct kube *kube, struct kube_access *access)
{
    struct kube_credential *credential = g_new0(struct kube_credential, 1);
    credential->kube = kube;
    credential->access = *access;
    *access = (struct kube_access){0};
    credential->read_ms = kube_now_ms(kube);
    credential->expires_ms = has_plugin(credential) ? 0 : INT64_MAX;
    return credential;
}

void credential_close(struct kube_credential *credential)
{
    if (!credential)
        return;
    credential->kube = NULL;
    exec_plugin_cancel(credential->plugin);
    if (!credential->is_reading)
        credential_free(credential);
}

const struct kube_access *credential_access(const struct kube_credential *credential)
{
    return &credential->access;
}

const struct kube_secrets *credential_get(struct kube_credential *credential, uint64_t *serial)
{
    const struct kube *kube = credential->kube;
    int64_t now = kube_now_ms(kube);
    bool expired = now >= credential->expires_ms;
    if (now >= credential->read_ms + REREAD_MS || (expired && !has_plugin(credential)))
        start_reading(credential);
    if (has_plugin(credential) && !credential->plugin && (expired || now >= credential->renew_ms))
        credential->plugin = exec_plugin_start(kube->timer.loop, &credential->access.plugin,
                                               kube->exec_timeout_ms, on_plugin_done, credential);
    *serial = credential->serial;
    if (expired)
        return NULL;
    return has_plugin(credential) ? &credential->secrets : &credential->access.secrets;
}

void credential_reread(struct kube_credential *credential)
{
    if (kube_now_ms(credential->kube) >= credential->read_ms + REREAD_LEAST_MS)
        start_reading(credential);
}

void credential_refused(struct kube_credential *credential, uint64_t serial)
{
    credential_reread(credential);
    if (serial == credential->serial)
        credential->expires_ms = 0;
}
