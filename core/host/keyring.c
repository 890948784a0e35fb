#include "host/keyring.h"

#include <openssl/rand.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "net/http/tls.h"

enum { TOKEN_BYTES = 24 };

struct reading {
    struct keyring *keyring;
    const struct config *config;
    const struct keyring *old; /* or NULL */
    struct error *error;
};

void keyring_clear(struct keyring *keyring)
{
    names_clear(&keyring->tokens);
    names_clear(&keyring->watched.files);
    http_tls_free(keyring->tls);
    *keyring = (struct keyring){0};
}

/* After a failure: whether the old keyring can stand in. */
static bool may_keep_old(const struct reading *reading, const char *what)
{
    if (reading->old)
        log_error("%s; the last good %s stays", reading->error->message, what);
    return reading->old;
}

static bool write_token(const char *path, struct error *error)
{
    unsigned char random[TOKEN_BYTES];
    char text[2 * TOKEN_BYTES + 1];
    if (RAND_bytes(random, sizeof random) != 1)
        return fail(error, ERROR_UNAVAILABLE, "the system gave no random bytes for %s", path);
    for (size_t i = 0; i < sizeof random; i++)
        text_format(text + 2 * i, 3, "%02x", random[i]);
    text[sizeof text - 1] = '\n';
    if (!file_write(path, text, sizeof text, 0600, error))
        return false;
    log_info("wrote the admin's token to %s", path);
    return true;
}

static bool make_admin_token(const struct reading *reading)
{
    const struct credential *admin = &reading->config->credentials[0];
    if (!admin->is_generated || access(admin->file, F_OK) == 0)
        return true;
    return write_token(admin->file, reading->error) || may_keep_old(reading, "token");
}

/* The stamp is taken before the files are read, so that a change meanwhile is noticed later. */
static bool watch_files(const struct reading *reading)
{
    const struct config *config = reading->config;
    struct watched *watched = &reading->keyring->watched;
    for (size_t i = 0; i < config->credential_count; i++)
        if (!names_add(&watched->files, config->credentials[i].file))
            return fail_memory(reading->error);
    if (config->cert_file && !(names_add(&watched->files, config->cert_file) &&
                               names_add(&watched->files, config->key_file)))
        return fail_memory(reading->error);
    watched->stamp = files_stamp(&watched->files);
    return true;
}

static bool read_tokens(const struct reading *reading)
{
    for (size_t i = 0; i < reading->config->credential_count; i++) {
        struct buffer text = {0};
        bool is_read =
            OLD_file_read_token(reading->config->credentials[i].file, &text, reading->error);
        if (!is_read && !may_keep_old(reading, "token"))
            return false;
        const char *token = is_read ? text.data : reading->old->tokens.items[i];
        bool is_added = names_add(&reading->keyring->tokens, token);
        buffer_clear(&text);
        if (!is_added)
            return fail_memory(reading->error);
    }
    return true;
}

/* Finds a token that is new and that another credential has too. */
static bool find_duplicate(const struct reading *reading, size_t *changed, size_t *other)
{
    const struct names *tokens = &reading->keyring->tokens;
    for (*changed = 0; *changed < tokens->count; ++*changed) {
        const char *token = tokens->items[*changed];
        if (reading->old && text_equal(token, reading->old->tokens.items[*changed]))
            continue;
        for (*other = 0; *other < tokens->count; ++*other)
            if (*other != *changed && text_equal(token, tokens->items[*other]))
                return true;
    }
    return false;
}

/* A token must name one caller. Going back to an old one can make another duplicate, so it looks
 * again each time. That ends, since the old tokens all differ. */
static bool refuse_duplicates(const struct reading *reading)
{
    const struct credential *credentials = reading->config->credentials;
    size_t changed, other;
    while (find_duplicate(reading, &changed, &other)) {
        error_set(reading->error, ERROR_INVALID, "%s and %s hold the same token: give each its own",
                  credentials[changed].file, credentials[other].file);
        if (!may_keep_old(reading, "token"))
            return false;
        if (!text_set(&reading->keyring->tokens.items[changed],
                      reading->old->tokens.items[changed]))
            return fail_memory(reading->error);
    }
    return true;
}

static bool read_certificate(const struct reading *reading)
{
    const struct config *config = reading->config;
    if (!config->cert_file)
        return true;
    reading->keyring->tls = http_tls_load(config->cert_file, config->key_file, reading->error);
    if (reading->keyring->tls)
        return true;
    if (!may_keep_old(reading, "certificate"))
        return false;
    reading->keyring->tls = tls_share(reading->old->tls);
    return true;
}

static bool read_all(const struct reading *reading)
{
    *reading->keyring = (struct keyring){0};
    if (make_admin_token(reading) && watch_files(reading) && read_tokens(reading) &&
        refuse_duplicates(reading) && read_certificate(reading))
        return true;
    keyring_clear(reading->keyring);
    return false;
}

bool keyring_load(struct keyring *keyring, const struct config *config, struct error *error)
{
    return read_all(&(struct reading){keyring, config, NULL, error});
}

bool keyring_renew(struct keyring *keyring, const struct config *config, const struct keyring *old)
{
    struct error error;
    return read_all(&(struct reading){keyring, config, old, &error});
}
