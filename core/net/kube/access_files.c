/* Reads the files that an access names: the authority, the token, and the client's certificate with
 * its key. Each of the three is renewed on its own. */
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "base/text.h"
#include "net/kube/access.h"

enum { PEM_MAX = 1 << 20 };

bool access_read_file(char **slot, const char *path, bool is_token, struct error *error)
{
    if (!path)
        return true;
    struct buffer text = {0};
    bool ok = is_token ? OLD_file_read_token(path, &text, error)
                       : OLD_file_read_text(path, PEM_MAX, &text, error);
    if (ok && !is_token && !strstr(text.data, "-----END "))
        ok = fail(error, ERROR_INVALID, "%s holds no certificate or key in PEM form", path);
    if (ok && !text_set(slot, text.data))
        ok = fail_memory(error);
    buffer_clear(&text);
    return ok;
}

static bool key_fits(const char *certificate_pem, const char *key_pem)
{
    static char no_passphrase[] = ""; /* or OpenSSL would ask for one on the terminal */
    BIO *certificate_text = BIO_new_mem_buf(certificate_pem, -1);
    BIO *key_text = BIO_new_mem_buf(key_pem, -1);
    X509 *certificate = PEM_read_bio_X509(certificate_text, NULL, NULL, no_passphrase);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(key_text, NULL, NULL, no_passphrase);
    bool fits = certificate && key && X509_check_private_key(certificate, key) == 1;
    EVP_PKEY_free(key);
    X509_free(certificate);
    BIO_free(key_text);
    BIO_free(certificate_text);
    ERR_clear_error();
    return fits;
}

/* The two files are not replaced at the same moment, so a pair may be half new. */
static bool read_certificate(struct access *access, struct error *error)
{
    const struct secrets *files = &access->files;
    struct secrets *secrets = &access->secrets;
    if (!files->certificate && !files->key)
        return true;
    if (!access_read_file(&secrets->certificate, files->certificate, false, error) ||
        !access_read_file(&secrets->key, files->key, false, error))
        return false;
    return key_fits(secrets->certificate, secrets->key) ||
           fail(error, ERROR_INVALID,
                "%s: client-key must be unencrypted, and the key of client-certificate",
                files->key ? files->key : files->certificate);
}

static bool read_authority(struct access *access, struct error *error)
{
    return access_read_file(&access->authority, access->authority_file, false, error);
}

static bool read_token(struct access *access, struct error *error)
{
    return access_read_file(&access->secrets.token, access->files.token, true, error);
}

bool access_read_files(struct access *access, struct error *error)
{
    return read_authority(access, error) && read_token(access, error) &&
           read_certificate(access, error);
}

static bool copy_secrets(struct secrets *to, const struct secrets *from)
{
    return text_set(&to->token, from->token) && text_set(&to->certificate, from->certificate) &&
           text_set(&to->key, from->key);
}

static bool copy_access(struct access *to, const struct access *from)
{
    to->unverified = from->unverified;
    for (size_t i = 0; i < from->plugin.arguments.count; i++)
        if (!names_add(&to->plugin.arguments, from->plugin.arguments.items[i]))
            return false;
    return text_set(&to->kubeconfig, from->kubeconfig) && text_set(&to->context, from->context) &&
           text_set(&to->server, from->server) && text_set(&to->authority, from->authority) &&
           text_set(&to->authority_file, from->authority_file) &&
           text_set(&to->server_name, from->server_name) && text_set(&to->proxy, from->proxy) &&
           text_set(&to->namespace, from->namespace) &&
           copy_secrets(&to->secrets, &from->secrets) && copy_secrets(&to->files, &from->files) &&
           pairs_copy(&to->plugin.environment, &from->plugin.environment) &&
           text_set(&to->plugin.install_hint, from->plugin.install_hint);
}

/* It stays with the context of the start, and one server's secrets never go to another. */
static bool read_kubeconfig_again(const struct access *old, struct access *fresh,
                                  struct error *error)
{
    if (!access_from_kubeconfig(fresh, old->kubeconfig, old->context, error))
        return false;
    return text_equal(fresh->server, old->server) ||
           fail(error, ERROR_CONFLICT, "%s names another server, which needs a restart",
                old->kubeconfig);
}

bool access_read_again(const struct access *old, struct access *fresh, struct error *trouble)
{
    *trouble = (struct error){0};
    bool ok = true;
    if (!old->kubeconfig || !read_kubeconfig_again(old, fresh, trouble)) {
        access_clear(fresh);
        ok = copy_access(fresh, old);
    }
    if (ok && !read_authority(fresh, trouble))
        ok = text_set(&fresh->authority, old->authority);
    if (ok && !read_token(fresh, trouble))
        ok = text_set(&fresh->secrets.token, old->secrets.token);
    if (ok && !read_certificate(fresh, trouble))
        ok = text_set(&fresh->secrets.certificate, old->secrets.certificate) &&
             text_set(&fresh->secrets.key, old->secrets.key);
    return ok || fail_memory(trouble);
}
