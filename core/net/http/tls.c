/* TLS with OpenSSL, which reads and writes through a BIO of ours, so that libuv keeps the socket.
 * A `struct http_tls` is an SSL_CTX under another name, which keeps OpenSSL out of the headers. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "net/http/internal.h"

struct tls_session {
    SSL *ssl;
    const char *incoming;
    size_t incoming_size;
    GString *outgoing;
};

/* ---- Certificates ---- */

static bool fail_openssl(struct error *error, const char *what, const char *file)
{
    unsigned long code = ERR_get_error();
    bool unreadable = ERR_SYSTEM_ERROR(code);
    const char *reason =
        unreadable ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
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
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context) {
        error_set(error, ERROR_UNAVAILABLE, "OpenSSL cannot set up TLS: check its configuration");
        return NULL;
    }
    if (load_files(context, cert_file, key_file, error))
        return (struct http_tls *)context;
    SSL_CTX_free(context);
    return NULL;
}

void http_tls_pin(const struct http_tls *tls, char out[HTTP_PIN_SIZE])
{
    unsigned char *key = NULL, hash[SHA256_DIGEST_LENGTH];
    int size =
        i2d_X509_PUBKEY(X509_get_X509_PUBKEY(SSL_CTX_get0_certificate((SSL_CTX *)tls)), &key);
    if (size <= 0 || !SHA256(key, (size_t)size, hash))
        g_error("OpenSSL is out of memory");
    OPENSSL_free(key);
    g_autofree char *base64 = g_base64_encode(hash, sizeof hash);
    g_snprintf(out, HTTP_PIN_SIZE, "sha256//%s", base64);
}

struct http_tls *http_tls_ref(const struct http_tls *tls)
{
    if (tls)
        SSL_CTX_up_ref((SSL_CTX *)tls);
    return (struct http_tls *)tls;
}

void http_tls_unref(struct http_tls *tls)
{
    SSL_CTX_free((SSL_CTX *)tls);
}

/* ---- A BIO over the session's buffers. OpenSSL's memory BIO would never shrink again. ---- */

static int bio_read(BIO *bio, char *out, size_t size, size_t *done)
{
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *done = MIN(size, session->incoming_size);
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
    bytes_append(&session->outgoing, bytes, size);
    *done = size;
    return 1;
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
    struct tls_session *session = g_new0(struct tls_session, 1);
    session->ssl = SSL_new((SSL_CTX *)tls);
    BIO *bio = BIO_new(bio_method());
    if (!session->ssl || !bio)
        g_error("OpenSSL is out of memory");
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
    bytes_clear(&session->outgoing);
    g_free(session);
}

bool tls_decrypt(struct tls_session *session, const char *bytes, size_t size, GString **plain)
{
    char record[16384];
    size_t length;
    session->incoming = bytes;
    session->incoming_size = size;
    ERR_clear_error();
    while (SSL_read_ex(session->ssl, record, sizeof record, &length) == 1)
        bytes_append(plain, record, length);
    bool open = SSL_get_error(session->ssl, 0) == SSL_ERROR_WANT_READ;
    session->incoming_size = 0;
    ERR_clear_error();
    return open;
}

bool tls_encrypt(struct tls_session *session, const char *bytes, size_t size)
{
    size_t written;
    if (SSL_write_ex(session->ssl, bytes, size, &written) == 1)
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

GString *tls_take_output(struct tls_session *session)
{
    return g_steal_pointer(&session->outgoing);
}
