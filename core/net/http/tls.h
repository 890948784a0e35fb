/* TLS for one connection, between buffers: it never touches the socket. */
#pragma once

#include "base/buffer.h"
#include "net/http/http.h"

/* Another reference, for http_tls_free(). Takes NULL. */
struct http_tls *tls_share(const struct http_tls *tls);

/* NULL for want of memory. */
struct tls_session *tls_session_create(const struct http_tls *tls);
void tls_session_destroy(struct tls_session *session);

/* Takes all the bytes, and appends what they held. False once the peer has ended the session or
 * broken it. */
bool tls_decrypt(struct tls_session *session, const char *bytes, size_t size, struct buffer *plain);

bool tls_encrypt(struct tls_session *session, const char *bytes, size_t size);

/* Tells the peer that nothing follows. */
void tls_end(struct tls_session *session);

/* What the calls above have left to be sent. The caller empties it. */
struct buffer *tls_wire(struct tls_session *session);
