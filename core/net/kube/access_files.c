/* Reads the files that an access names: the authority, the token, and the client's certificate with
 * its key. Each of the three is renewed on its own. */
#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/os/file.h"
#include "base/text.h"
#include "net/kube/access.h"

enum { PEM_MAX = 1 << 20 };

bool access_read_pem(char **slot, const char *path, struct error *error)
{
    if (!path)
        return true;
    g_autoptr(GString) text = file_read_text(path, PEM_MAX, error);
    if (!text)
        return false;
    if (!strstr(text->str, "-----END "))
        return fail(error, ERROR_INVALID, "%s holds no certificate or key in PEM form", path);
    text_set(slot, text->str);
    return true;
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
static bool read_certificate(struct kube_access *access, struct error *error)
{
    const struct kube_secrets *files = &access->files;
    struct kube_secrets *secrets = &access->secrets;
    if (!files->certificate && !files->key)
        return true;
    if (!access_read_pem(&secrets->certificate, files->certificate, error) ||
        !access_read_pem(&secrets->key, files->key, error))
        return false;
    if (!key_fits(secrets->certificate, secrets->key))
        return fail(error, ERROR_INVALID,
                    "%s: client-key must be unencrypted, and the key of client-certificate",
                    files->key ? files->key : files->certificate);
    return true;
}

static bool read_token(struct kube_access *access, struct error *error)
{
    if (!access->files.token)
        return true;
    g_free(access->secrets.token);
    access->secrets.token = file_read_token(access->files.token, error);
    return access->secrets.token != NULL;
}

bool access_read_files(struct kube_access *access, struct error *error)
{
    return access_read_pem(&access->authority, access->authority_file, error) &&
           read_token(access, error) && read_certificate(access, error);
}

static struct kube_secrets copy_secrets(const struct kube_secrets *from)
{
    return (struct kube_secrets){g_strdup(from->token), g_strdup(from->certificate),
                                 g_strdup(from->key)};
}

static void copy_access(struct kube_access *to, const struct kube_access *from)
{
    access_clear(to);
    to->kubeconfig = g_strdup(from->kubeconfig);
    to->context = g_strdup(from->context);
    to->server = g_strdup(from->server);
    to->authority = g_strdup(from->authority);
    to->authority_file = g_strdup(from->authority_file);
    to->server_name = g_strdup(from->server_name);
    to->proxy = g_strdup(from->proxy);
    to->unverified = from->unverified;
    to->namespace = g_strdup(from->namespace);
    to->secrets = copy_secrets(&from->secrets);
    to->files = copy_secrets(&from->files);
    to->plugin.install_hint = g_strdup(from->plugin.install_hint);
    pairs_copy(&to->plugin.environment, &from->plugin.environment);
    for (size_t i = 0; i < from->plugin.arguments.count; i++)
        names_add(&to->plugin.arguments, from->plugin.arguments.items[i]);
}

void access_read_again(const struct kube_access *old, struct kube_access *fresh,
                       struct error *problem)
{
    *problem = (struct error){0};
    /* It stays with the context of the start, and one server's secrets never go to another. */
    if (!old->kubeconfig ||
        !access_from_kubeconfig(fresh, old->kubeconfig, old->context, problem)) {
        copy_access(fresh, old);
    } else if (!text_equal(fresh->server, old->server)) {
        error_set(problem, ERROR_CONFLICT, "%s names another server, which needs a restart",
                  old->kubeconfig);
        copy_access(fresh, old);
    }
    if (!access_read_pem(&fresh->authority, fresh->authority_file, problem))
        text_set(&fresh->authority, old->authority);
    if (!read_token(fresh, problem))
        text_set(&fresh->secrets.token, old->secrets.token);
    if (!read_certificate(fresh, problem)) {
        text_set(&fresh->secrets.certificate, old->secrets.certificate);
        text_set(&fresh->secrets.key, old->secrets.key);
    }
}
