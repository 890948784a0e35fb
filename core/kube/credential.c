#include "kube/credential.h"

#include <stdlib.h>

#include "kube/plugin.h"
#include "os/log.h"
#include "util/list.h"
#include "util/units.h"

#define REREAD_MS MINUTE_MS
#define RETRY_MS (5 * SECOND_MS)
#define LIFETIME_MIN_MS SECOND_MS /* the plugin's clock may differ, and the API server decides */

struct credential {
    struct access access;
    struct credential_options options;
    struct secrets secrets;
    uint64_t serial;
    int64_t renew_ms, expires_ms; /* by the loop's clock */
    bool renewing, closed;
    struct plugin_run *plugin;

    struct { /* the thread's, while it runs */
        uv_work_t work;
        struct secrets secrets;
        struct error error;
        bool ok;
    } reading;
};

static int64_t now_ms(const struct credential *credential)
{
    return (int64_t)uv_now(credential->options.loop);
}

static bool has_plugin(const struct credential *credential)
{
    return credential->access.plugin.arguments.count > 0;
}

static void credential_free(struct credential *credential)
{
    access_clear(&credential->access);
    secrets_clear(&credential->secrets);
    secrets_clear(&credential->reading.secrets);
    free(credential);
}

/* Takes over the fresh secrets. */
static void credential_take(struct credential *credential, struct secrets *fresh,
                            int64_t lifetime_ms)
{
    secrets_clear(&credential->secrets);
    credential->secrets = *fresh;
    *fresh = (struct secrets){0};
    credential->serial++;
    if (lifetime_ms == INT64_MAX) {
        credential->expires_ms = INT64_MAX;
        credential->renew_ms = has_plugin(credential) ? INT64_MAX : now_ms(credential) + REREAD_MS;
        return;
    }
    lifetime_ms = lifetime_ms < LIFETIME_MIN_MS ? LIFETIME_MIN_MS : lifetime_ms;
    credential->expires_ms = now_ms(credential) + lifetime_ms;
    credential->renew_ms = credential->expires_ms - lifetime_ms / 5;
}

static void renewal_end(struct credential *credential, const char *failure)
{
    credential->renewing = false;
    if (failure)
        credential->renew_ms = now_ms(credential) + RETRY_MS;
    bool usable = now_ms(credential) < credential->expires_ms;
    credential->options.renewed(credential->options.context, usable ? NULL : failure);
}

static void on_plugin_done(void *context, struct plugin_answer *answer)
{
    struct credential *credential = context;
    credential->plugin = NULL;
    if (!answer->failure)
        credential_take(credential, &answer->secrets, answer->lifetime_ms);
    secrets_clear(&answer->secrets);
    renewal_end(credential, answer->failure);
}

static void read_files(uv_work_t *work)
{
    struct credential *credential = container_of(work, struct credential, reading.work);
    secrets_clear(&credential->reading.secrets);
    credential->reading.ok = access_read_secrets(&credential->access, &credential->reading.secrets,
                                                 &credential->reading.error);
}

static void on_files_read(uv_work_t *work, int status)
{
    (void)status;
    struct credential *credential = container_of(work, struct credential, reading.work);
    if (credential->closed) {
        credential_free(credential);
    } else if (credential->reading.ok) {
        credential_take(credential, &credential->reading.secrets, INT64_MAX);
        renewal_end(credential, NULL);
    } else {
        log_warn("kubernetes: %s", credential->reading.error.message);
        credential->expires_ms = INT64_MAX; /* the last good ones may still serve */
        renewal_end(credential, credential->reading.error.message);
    }
}

static void renewal_start(struct credential *credential)
{
    const struct credential_options *options = &credential->options;
    credential->renewing = true;
    if (!has_plugin(credential)) {
        uv_queue_work(options->loop, &credential->reading.work, read_files, on_files_read);
        return;
    }
    credential->plugin = plugin_start(options->loop, &credential->access.plugin,
                                      options->plugin_timeout_ms, on_plugin_done, credential);
    if (!credential->plugin)
        renewal_end(credential, "out of memory");
}

struct credential *credential_create(struct access *access,
                                     const struct credential_options *options, struct error *error)
{
    struct credential *credential = calloc(1, sizeof *credential);
    if (!credential) {
        (void)fail_memory(error);
        return NULL;
    }
    credential->access = *access;
    credential->options = *options;
    *access = (struct access){0};
    if (has_plugin(credential))
        return credential;
    if (!access_read_secrets(&credential->access, &credential->reading.secrets, error)) {
        credential_free(credential);
        return NULL;
    }
    credential_take(credential, &credential->reading.secrets, INT64_MAX);
    return credential;
}

void credential_close(struct credential *credential)
{
    if (!credential)
        return;
    credential->closed = true;
    plugin_cancel(credential->plugin);
    if (!credential->renewing || has_plugin(credential))
        credential_free(credential);
}

const struct access *credential_access(const struct credential *credential)
{
    return &credential->access;
}

const struct secrets *credential_get(struct credential *credential, uint64_t *serial)
{
    bool expired = now_ms(credential) >= credential->expires_ms;
    if (!credential->renewing && (expired || now_ms(credential) >= credential->renew_ms))
        renewal_start(credential);
    *serial = credential->serial;
    return expired ? NULL : &credential->secrets;
}

void credential_refused(struct credential *credential, uint64_t serial)
{
    if (serial == credential->serial)
        credential->expires_ms = 0;
}
