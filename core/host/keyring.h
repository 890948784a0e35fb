/* The tokens that the server accepts and the certificate that it shows, as their files last stood.
 *
 * They are kept apart from the config and the policies, so that a mistake in one file holds back
 * neither a renewed certificate nor a replaced token. Reading blocks, and may run on any thread. */
#pragma once

#include "base/os/file.h"
#include "host/config.h"

struct keyring {
    struct names tokens;  /* one for each of the config's credentials, in their order */
    struct http_tls *tls; /* or NULL */
    struct watched watched;
};

/* Reads all of the config's files, and makes state_dir/admin.token if that is wanted and missing.
 * After a failure the keyring is empty. */
bool keyring_load(struct keyring *keyring, const struct config *config, struct error *error);

/* The same, but where a file cannot be used it takes what `old`, a keyring of this config, has for
 * it, and logs why. False for want of memory. */
bool keyring_renew(struct keyring *keyring, const struct config *config, const struct keyring *old);

void keyring_clear(struct keyring *keyring);
