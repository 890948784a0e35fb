/* The keyring: the tokens that the server accepts and the certificate that it shows.
 *
 * It is read apart from the config and the policies, so that a mistake in one of those holds back
 * neither a renewed certificate nor a replaced or revoked token. Only the admin's token and the
 * certificate must be there: any other token that cannot be read locks out its own caller alone. */
#include "host/keyring.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text_table.h"
#include "host/internal.h"

/* A token outlives its file by the grace period, because an editor's save or the update of a
 * mounted Secret can leave the file missing or empty for a moment. */
enum { GRACE_SECONDS = 5, TOKEN_BYTES = 24, TOKEN_FILE_MAX = 16384 };

void keyring_free(struct keyring *keyring)
{
    if (!keyring)
        return;
    for (size_t i = 0; i < keyring->count; i++)
        g_free(keyring->tokens[i].text);
    g_free(keyring->tokens);
    g_hash_table_unref(keyring->by_file);
    g_hash_table_unref(keyring->by_digest);
    g_hash_table_unref(keyring->locked_out);
    names_clear(&keyring->watched.files);
    http_tls_unref(keyring->tls);
    g_free(keyring);
}

/* Tokens are looked up by digest, so the time that it takes says nothing about their text. */
static void digest_token(const char *token, unsigned char digest[SHA256_DIGEST_LENGTH])
{
    static EVP_MD *sha256; /* fetching it takes longer than the digest */
    if (g_once_init_enter(&sha256))
        g_once_init_leave(&sha256, EVP_MD_fetch(NULL, "SHA256", NULL));
    if (!EVP_Digest(token, strlen(token), digest, NULL, sha256, NULL))
        g_error("OpenSSL cannot work out a SHA-256");
}

static guint hash_digest(const void *digest)
{
    guint hash;
    memcpy(&hash, digest, sizeof hash);
    return hash;
}

static gboolean digests_equal(const void *a, const void *b)
{
    return memcmp(a, b, SHA256_DIGEST_LENGTH) == 0;
}

const struct credential *keyring_find(const struct keyring *keyring, const struct config *config,
                                      const char *token)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    digest_token(token, digest);
    const struct keyring_token *found = g_hash_table_lookup(keyring->by_digest, digest);
    return found ? &config->credentials[found - keyring->tokens] : NULL;
}

/* After a failure: true if there is an old keyring to fall back on, and then it logs the error. */
static bool keep_old(const struct keyring *old, const char *what, const struct error *error)
{
    if (old)
        log_error("%s; the last good %s stays", error->message, what);
    return old;
}

static bool generate_token(const char *path, struct error *error)
{
    unsigned char random[TOKEN_BYTES];
    if (RAND_bytes(random, sizeof random) != 1)
        return fail(error, ERROR_UNAVAILABLE, "the system gave no random bytes for %s", path);
    g_autoptr(GString) text = g_string_new("");
    for (size_t i = 0; i < sizeof random; i++)
        g_string_append_printf(text, "%02x", random[i]);
    g_string_append_c(text, '\n');
    if (!file_write(path, text->str, text->len, 0600, error))
        return false;
    log_info("wrote the admin's token to %s", path);
    return true;
}

/* A file that cannot be opened just now, as when no descriptor is left, is neither. */
static bool is_missing_or_empty(const char *path)
{
    struct stat file;
    struct error ignored;
    if (stat(path, &file) != 0)
        return errno == ENOENT || errno == ENOTDIR;
    g_autoptr(GString) text = file_read_text(path, TOKEN_FILE_MAX, &ignored);
    return file.st_size == 0 || (text && !*g_strstrip(text->str));
}

static bool is_due(const struct keyring_token *token)
{
    return token->revoke_at_us && token->revoke_at_us <= g_get_monotonic_time();
}

bool keyring_is_due(const struct keyring *keyring)
{
    for (size_t i = 0; i < keyring->count; i++)
        if (is_due(&keyring->tokens[i]))
            return true;
    return false;
}

/* The token that the file gave to an earlier keyring, which may be NULL. */
static const struct keyring_token *find_token(const struct keyring *keyring, const char *path)
{
    static const struct keyring_token none;
    const struct keyring_token *token =
        keyring ? g_hash_table_lookup(keyring->by_file, path) : NULL;
    return token ? token : &none;
}

/* What becomes of a token whose file cannot be used, for the reason in `error`. */
static struct keyring_token keep_or_revoke(const struct keyring_token *old,
                                           const struct credential *credential,
                                           const struct error *error)
{
    const char *path = credential->file;
    if (!old->text) {
        log_warn("%s; %s cannot sign in until that is mended", error->message, credential->name);
        return *old;
    }
    if (is_due(old)) {
        log_warn("%s; its token is revoked", error->message);
        return (struct keyring_token){0};
    }
    struct keyring_token kept = {.text = g_strdup(old->text), .revoke_at_us = old->revoke_at_us};
    if (!kept.revoke_at_us && is_missing_or_empty(path))
        kept.revoke_at_us = g_get_monotonic_time() + (int64_t)GRACE_SECONDS * G_USEC_PER_SEC;
    log_error("%s; the last good token stays%s", error->message,
              kept.revoke_at_us ? " for a few seconds, and is then revoked" : "");
    return kept;
}

/* Opening a pipe would hold up every reload, and the file may be a tenant's to replace. */
static char *read_token(const struct credential *credential, struct error *error)
{
    struct stat file;
    if (credential->role != ROLE_ADMIN && stat(credential->file, &file) == 0 &&
        !S_ISREG(file.st_mode)) {
        error_set(error, ERROR_INVALID, "%s is not a regular file", credential->file);
        return NULL;
    }
    return file_read_token(credential->file, error);
}

/* Finds the first credential whose token an earlier one has too, and that earlier one. */
static bool find_duplicate(const struct keyring *keyring, size_t pair[2])
{
    g_autoptr(GHashTable) seen = text_table_create(NULL, NULL);
    for (size_t i = 0; i < keyring->count; i++) {
        struct keyring_token *token = &keyring->tokens[i];
        if (!token->text)
            continue;
        const struct keyring_token *earlier = g_hash_table_lookup(seen, token->text);
        if (earlier) {
            pair[0] = (size_t)(earlier - keyring->tokens);
            pair[1] = i;
            return true;
        }
        g_hash_table_insert(seen, token->text, token);
    }
    return false;
}

/* A token must name one caller. Each file that holds a shared token goes back to its last one, and
 * if it has none, or is itself shared, it has no token. All holders go back together, since one
 * that was left over would let the others' clients act as it. Going back can make another
 * duplicate, so this searches again each time. It ends, since the earlier tokens all differ. */
static bool drop_duplicates(struct keyring *keyring, const struct config *config,
                            const struct keyring *before, bool is_renewal, struct error *error)
{
    for (size_t pair[2]; find_duplicate(keyring, pair);) {
        g_autofree char *shared = g_strdup(keyring->tokens[pair[0]].text);
        const char *first = config->credentials[pair[0]].file;
        bool first_is_shared = text_equal(first, config->credentials[pair[1]].file);
        for (size_t i = pair[0]; i < keyring->count; i++) {
            const char *file = config->credentials[i].file;
            if (!text_equal(keyring->tokens[i].text, shared))
                continue;
            bool has_last = !first_is_shared || !text_equal(file, first);
            text_set(&keyring->tokens[i].text, has_last ? find_token(before, file)->text : NULL);
            if (i == pair[0])
                continue;
            error_set(error, ERROR_INVALID, "%s and %s hold the same token: give each its own",
                      first, file);
            if (!is_renewal && pair[0] == 0) /* the admin's */
                return false;
            keyring->unusable++;
            log_error("%s; the last good token of each stays, if it has one", error->message);
        }
    }
    return true;
}

static void index_tokens(struct keyring *keyring, const struct config *config)
{
    for (size_t i = 0; i < keyring->count; i++) {
        struct keyring_token *token = &keyring->tokens[i];
        if (token->text) {
            digest_token(token->text, token->digest);
            g_hash_table_insert(keyring->by_digest, token->digest, token);
            g_hash_table_insert(keyring->by_file, keyring->watched.files.items[i], token);
        } else if (config->credentials[i].role == ROLE_TENANT) {
            g_hash_table_add(keyring->locked_out, g_strdup(config->credentials[i].name));
        }
    }
}

/* `old` is `before` if that is of the same config, and otherwise NULL. */
static bool read_files(struct keyring *keyring, const struct config *config,
                       const struct keyring *before, const struct keyring *old, struct error *error)
{
    for (size_t i = 0; i < keyring->count; i++) {
        const struct credential *credential = &config->credentials[i];
        keyring->tokens[i].text = read_token(credential, error);
        if (keyring->tokens[i].text)
            continue;
        if (!old && credential->role == ROLE_ADMIN)
            return false;
        keyring->unusable++;
        keyring->tokens[i] =
            keep_or_revoke(find_token(before, credential->file), credential, error);
    }
    if (!drop_duplicates(keyring, config, before, old != NULL, error))
        return false;
    index_tokens(keyring, config);

    if (!config->cert_file)
        return true;
    keyring->tls = http_tls_load(config->cert_file, config->key_file, error);
    keyring->unusable += !keyring->tls;
    if (!keyring->tls && keep_old(old, "certificate", error))
        keyring->tls = http_tls_ref(old->tls);
    return keyring->tls;
}

static struct keyring *load(const struct config *config, const struct keyring *before,
                            const struct keyring *old, struct error *error)
{
    const struct credential *admin = &config->credentials[0];
    bool needs_token = admin->is_generated && access(admin->file, F_OK) != 0;
    if (needs_token && !generate_token(admin->file, error) && !keep_old(old, "token", error))
        return NULL;

    struct keyring *keyring = g_new0(struct keyring, 1);
    keyring->count = config->credential_count;
    keyring->tokens = g_new0(struct keyring_token, keyring->count);
    keyring->by_file = text_table_create(NULL, NULL);
    keyring->by_digest = g_hash_table_new(hash_digest, digests_equal);
    keyring->locked_out = text_table_create(g_free, NULL);
    for (size_t i = 0; i < keyring->count; i++)
        names_add(&keyring->watched.files, config->credentials[i].file);
    if (config->cert_file) {
        names_add(&keyring->watched.files, config->cert_file);
        names_add(&keyring->watched.files, config->key_file);
    }
    /* The stamp is taken before the files are read, so that a change meanwhile is noticed later. */
    keyring->watched.stamp = files_stamp(&keyring->watched.files);
    struct error cause;
    if (read_files(keyring, config, before, old, &cause))
        return keyring;
    *error = cause;
    keyring_free(keyring);
    return NULL;
}

struct keyring *keyring_load(const struct config *config, const struct keyring *old,
                             struct error *error)
{
    return load(config, old, old, error);
}

struct keyring *keyring_load_next(const struct config *config, const struct keyring *before,
                                  struct error *error)
{
    return load(config, before, NULL, error);
}

size_t keyring_count_unusable(const struct host *host)
{
    return host->keyring->unusable;
}

bool keyring_lacks_token(const struct host *host, const char *tenant)
{
    return g_hash_table_contains(host->keyring->locked_out, text_or_empty(tenant));
}
