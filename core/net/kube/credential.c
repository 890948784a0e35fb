#include "net/kube/credential.h"

#include <stdlib.h>

#include "base/list.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "net/kube/plugin.h"

#define REREAD_MS MINUTE_MS
#define REREAD_LEAST_MS SECOND_MS /* between two readings that failed connections ask for */
#define RETRY_MS (5 * SECOND_MS)
#define LIFETIME_MIN_MS SECOND_MS /* the plugin's clock may differ, and the API server decides */

/* Times are by the loop's clock. */
struct credential {
    struct access access;
    struct credential_options options;
    struct secrets secrets; /* the plugin's, if there is one */
    uint64_t serial;
    bool closed;

    int64_t renew_ms;   /* when to run the plugin again */
    int64_t expires_ms; /* 0 after a refusal */
    struct plugin_run *plugin;

    bool is_reading;
    int64_t read_ms;   /* when the files were last read */
    struct error told; /* the last trouble with them that was logged */
    struct {           /* the thread's, while it runs; it also reads `access` */
        uv_work_t work;
        struct access access;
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
    access_clear(&credential->reading.access);
    secrets_clear(&credential->secrets);
    g_free(credential);
}

static void renewal_end(struct credential *credential, const char *failure)
{
    bool usable = now_ms(credential) < credential->expires_ms;
    credential->options.renewed(credential->options.context, usable ? NULL : failure);
}

/* ---- The exec plugin ---- */

static void set_lifetime(struct credential *credential, int64_t lifetime_ms)
{
    if (lifetime_ms == INT64_MAX) {
        credential->expires_ms = credential->renew_ms = INT64_MAX;
        return;
    }
    lifetime_ms = lifetime_ms < LIFETIME_MIN_MS ? LIFETIME_MIN_MS : lifetime_ms;
    credential->expires_ms = now_ms(credential) + lifetime_ms;
    credential->renew_ms = credential->expires_ms - lifetime_ms / 5;
}

static void on_plugin_done(void *context, struct plugin_answer *answer)
{
    struct credential *credential = context;
    credential->plugin = NULL;
    if (answer->failure) {
        secrets_clear(&answer->secrets);
        credential->renew_ms = now_ms(credential) + RETRY_MS;
    } else {
        secrets_clear(&credential->secrets);
        credential->secrets = answer->secrets;
        answer->secrets = (struct secrets){0};
        credential->serial++;
        set_lifetime(credential, answer->lifetime_ms);
    }
    renewal_end(credential, answer->failure);
}

static void run_plugin(struct credential *credential)
{
    const struct credential_options *options = &credential->options;
    credential->plugin = plugin_start(options->loop, &credential->access.plugin,
                                      options->plugin_timeout_ms, on_plugin_done, credential);
    if (!credential->plugin)
        on_plugin_done(credential, &(struct plugin_answer){.failure = "out of memory"});
}

static bool same_plugin(const struct plugin_settings *a, const struct plugin_settings *b)
{
    if (a->arguments.count != b->arguments.count)
        return false;
    for (size_t i = 0; i < a->arguments.count; i++)
        if (!text_equal(a->arguments.items[i], b->arguments.items[i]))
            return false;
    return pairs_equal(&a->environment, &b->environment);
}

/* ---- The files ---- */

/* Takes over an access that was read again. */
static void take_access(struct credential *credential, struct access *fresh)
{
    if (!same_plugin(&credential->access.plugin, &fresh->plugin)) {
        plugin_cancel(credential->plugin);
        credential->plugin = NULL;
        credential->expires_ms = 0;
    }
    access_clear(&credential->access);
    credential->access = *fresh;
    *fresh = (struct access){0};
}

static void read_files(uv_work_t *work)
{
    struct credential *credential = container_of(work, struct credential, reading.work);
    access_clear(&credential->reading.access);
    credential->reading.ok = access_read_again(&credential->access, &credential->reading.access,
                                               &credential->reading.error);
}

static void on_files_read(uv_work_t *work, int status)
{
    (void)status;
    struct credential *credential = container_of(work, struct credential, reading.work);
    const struct error *trouble = &credential->reading.error;
    if (credential->closed) {
        credential_free(credential);
        return;
    }
    credential->is_reading = false;
    credential->read_ms = now_ms(credential);
    if (trouble->kind && !text_equal(trouble->message, credential->told.message))
        log_warn("kubernetes: %s; what was read before stays", trouble->message);
    credential->told = *trouble;
    if (credential->reading.ok)
        take_access(credential, &credential->reading.access);
    if (!has_plugin(credential)) {
        credential->serial++;
        credential->expires_ms = INT64_MAX; /* if nothing changed, the old ones get another try */
    }
    renewal_end(credential, NULL);
}

static void start_reading(struct credential *credential)
{
    if (credential->is_reading)
        return;
    credential->is_reading = true;
    uv_queue_work(credential->options.loop, &credential->reading.work, read_files, on_files_read);
}

/* ---- What the client calls ---- */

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
    if (!access_read_files(&credential->access, error)) {
        credential_free(credential);
        return NULL;
    }
    credential->read_ms = now_ms(credential);
    credential->expires_ms = has_plugin(credential) ? 0 : INT64_MAX;
    return credential;
}

void credential_close(struct credential *credential)
{
    if (!credential)
        return;
    credential->closed = true;
    plugin_cancel(credential->plugin);
    if (!credential->is_reading)
        credential_free(credential);
}

const struct access *credential_access(const struct credential *credential)
{
    return &credential->access;
}

const struct secrets *credential_get(struct credential *credential, uint64_t *serial)
{
    int64_t now = now_ms(credential);
    bool expired = now >= credential->expires_ms;
    if (now >= credential->read_ms + REREAD_MS || (expired && !has_plugin(credential)))
        start_reading(credential);
    if (has_plugin(credential) && !credential->plugin && (expired || now >= credential->renew_ms))
        run_plugin(credential);
    *serial = credential->serial;
    if (expired)
        return NULL;
    return has_plugin(credential) ? &credential->secrets : &credential->access.secrets;
}

void credential_doubt(struct credential *credential)
{
    if (now_ms(credential) >= credential->read_ms + REREAD_LEAST_MS)
        start_reading(credential);
}

void credential_refused(struct credential *credential, uint64_t serial)
{
    credential_doubt(credential);
    if (serial == credential->serial)
        credential->expires_ms = 0;
}
