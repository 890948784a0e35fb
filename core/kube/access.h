/* Where the API server is and how to prove oneself to it: from a kubeconfig, or from the pod. */
#pragma once

#include "util/error.h"
#include "util/names.h"

/* Each may be NULL. */
struct secrets {
    char *token;
    char *certificate, *key; /* PEM */
};

struct plugin_settings {
    struct names arguments;   /* the command first; empty if there is no plugin */
    struct pairs environment; /* on top of Damper's own */
    char *install_hint;
};

struct access {
    char *server; /* a URL with no slash at its end */
    char *authority, *server_name, *proxy;
    bool unverified;
    char *namespace;

    struct secrets given; /* in the kubeconfig itself */
    struct secrets files; /* paths of what may rotate; these win */
    struct plugin_settings plugin;
};

/* These fill a zeroed struct, which the caller clears also after a failure. They block. A NULL
 * context is the file's current one. */
bool access_from_kubeconfig(struct access *access, const char *path, const char *context,
                            struct error *error);
bool access_from_pod(struct access *access, struct error *error);

/* Fills zeroed secrets with what is given and what the files hold now. It blocks. */
bool access_read_secrets(const struct access *access, struct secrets *secrets, struct error *error);

/* Whether the text can stand in a header. */
bool token_is_valid(const char *token);

void secrets_clear(struct secrets *secrets);
void access_clear(struct access *access);
