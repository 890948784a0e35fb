#include "net/http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct http_tls {
    SSL_CTX *context;
    atomic_int references;
};

struct tls_session {
    SSL *ssl;
    const char *incoming;
    size_t incoming_size;
    struct buffer wire;
};

/* ---- Certificates ---- */

static bool fail_openssl(struct error *error, const char *what, const char *file)
{
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    bool unreadable = ERR_SYSTEM_ERROR(code);
    ERR_clear_error();
    return fail(error, ERROR_INVALID, "cannot use %s as the TLS %s: %s%s", file, what,
                reason ? reason : "unknown cause",
                unreadable ? ""
                           : "; it must be PEM, and the key unencrypted and the certificate's");
}

static bool load_files(SSL_CTX *context, const char *cert_file, const char *key_file,
                       struct error *error)
{
    /* Without a passphrase of ours, OpenSSL would ask for one on the terminal. */
    static char no_passphrase[] = "";
    SSL_CTX_set_default_passwd_cb_userdata(context, no_passphrase);
    ERR_clear_error();
    if (SSL_CTX_use_certificate_chain_file(context, cert_file) != 1)
        return fail_openssl(error, "certificate", cert_file);
    if (SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return fail_openssl(error, "key", key_file);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    return true;
}

struct http_tls *http_tls_load(const char *cert_file, const char *key_file, struct error *error)
{
    struct http_tls *tls = calloc(1, sizeof *tls);
    if (tls) {
        tls->context = SSL_CTX_new(TLS_server_method());
        atomic_init(&tls->references, 1);
    }
    if (tls && tls->context ? load_files(tls->context, cert_file, key_file, error)
                            : fail_memory(error))
        return tls;
    http_tls_free(tls);
    return NULL;
}

bool http_tls_pin(const struct http_tls *tls, char out[HTTP_PIN_SIZE])
{
    unsigned char *key = NULL, hash[SHA256_DIGEST_LENGTH];
    int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(SSL_CTX_get0_certificate(tls->context)), &key);
    bool ok = size > 0 && SHA256(key, (size_t)size, hash);
    OPENSSL_free(key);
    if (ok)
        EVP_EncodeBlock((unsigned char *)stpcpy(out, "sha256//"), hash, sizeof hash);
    return ok;
}

struct http_tls *tls_share(const struct http_tls *tls)
{
    struct http_tls *shared = (struct http_tls *)tls;
    if (shared)
        shared->references++;
    return shared;
}

void http_tls_free(struct http_tls *tls)
{
    if (!tls || --tls->references > 0)
        return;
    SSL_CTX_free(tls->context);
    g_free(tls);
}

/* ---- A BIO over the session's buffers. OpenSSL's memory BIO would never shrink again. ---- */

static int bio_read(BIO *bio, char *out, size_t size, size_t *done)
{
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *done = size < session->incoming_size ? size : session->incoming_size;
    if (*done == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, session->incoming, *done);
    session->incoming += *done;
    session->incoming_size -= *done;
    return 1;
}

static int bio_write(BIO *bio, const char *bytes, size_t size, size_t *done)
{
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *done = buffer_append(&session->wire, bytes, size) ? size : 0;
    return *done == size;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Lasts as long as the process. */
static BIO_METHOD *bio_method(void)
{
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "connection"))) {
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    return method;
}

/* ---- Sessions. Each leaves the thread's error queue empty, since libcurl shares it. ---- */

struct tls_session *tls_session_create(const struct http_tls *tls)
{
    struct tls_session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    session->ssl = SSL_new(tls->context);
    BIO *bio = session->ssl && bio_method() ? BIO_new(bio_method()) : NULL;
    if (!bio) {
        ERR_clear_error();
        tls_session_destroy(session);
        return NULL;
    }
    BIO_set_data(bio, session);
    BIO_set_init(bio, 1);
    SSL_set_bio(session->ssl, bio, bio);
    SSL_set_accept_state(session->ssl);
    return session;
}

void tls_session_destroy(struct tls_session *session)
{
    if (!session)
        return;
    SSL_free(session->ssl);
    buffer_clear(&session->wire);
    g_free(session);
}

bool tls_decrypt(struct tls_session *session, const char *bytes, size_t size, struct buffer *plain)
{
    char record[16384];
    size_t length;
    session->incoming = bytes;
    session->incoming_size = size;
    ERR_clear_error();
    while (SSL_read_ex(session->ssl, record, sizeof record, &length) == 1)
        buffer_append(plain, record, length);
    bool open = SSL_get_error(session->ssl, 0) == SSL_ERROR_WANT_READ;
    session->incoming_size = 0;
    ERR_clear_error();
    return open;
}

bool tls_encrypt(struct tls_session *session, const char *bytes, size_t size)
{
    size_t written;
    if (size == 0 || SSL_write_ex(session->ssl, bytes, size, &written) == 1)
        return true;
    ERR_clear_error();
    return false;
}

void tls_end(struct tls_session *session)
{
    if (SSL_is_init_finished(session->ssl) && !(SSL_get_shutdown(session->ssl) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(session->ssl);
    ERR_clear_error();
}

struct buffer *tls_wire(struct tls_session *session)
{
    return &session->wire;
}
