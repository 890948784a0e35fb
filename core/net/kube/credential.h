/* The secrets to send and the authority to trust, as they are now. The kubeconfig and its files are
 * read again each minute and after a failure, on the thread pool. An exec plugin runs ahead of time
 * and after a refusal. So the loop never waits. */
#pragma once

#include <uv.h>

#include "net/kube/access.h"

struct credential_options {
    uv_loop_t *loop;
    int64_t plugin_timeout_ms;

    /* A renewal has ended. With a failure, there is still nothing to send. */
    void (*renewed)(void *context, const char *failure);
    void *context;
};

/* Takes over what `access` holds, and reads its files once. It blocks. */
struct credential *credential_create(struct access *access,
                                     const struct credential_options *options, struct error *error);

/* No callback follows. Takes NULL. */
void credential_close(struct credential *credential);

/* What it points to holds until the loop goes on. */
const struct access *credential_access(const struct credential *credential);

/* NULL means wait for renewed(), which may have been called already. The serial names these
 * secrets for credential_refused(). */
const struct secrets *credential_get(struct credential *credential, uint64_t *serial);

/* A request got no answer, perhaps because the server's certificate or the client's was renewed. */
void credential_doubt(struct credential *credential);

/* The API server answered 401 to these. */
void credential_refused(struct credential *credential, uint64_t serial);
