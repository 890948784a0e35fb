/* The secrets to send now. They are renewed ahead of time and after a refusal, from files on the
 * thread pool or by the exec plugin, so the loop never waits. */
#pragma once

#include <uv.h>

#include "kube/access.h"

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

const struct access *credential_access(const struct credential *credential);

/* NULL means wait for renewed(), which may have been called already. The serial names these
 * secrets for credential_refused(). */
const struct secrets *credential_get(struct credential *credential, uint64_t *serial);

/* The API server answered 401 to these. */
void credential_refused(struct credential *credential, uint64_t serial);
