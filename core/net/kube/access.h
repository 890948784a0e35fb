/* Where the API server is and how to prove oneself to it: from a kubeconfig, or from the pod. */
#pragma once

#include "base/error.h"
#include "base/names.h"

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
    char *kubeconfig, *context; /* where it came from; NULL in a pod */
    char *server;               /* a URL with no slash at its end */
    char *authority;            /* PEM: from the kubeconfig itself, or from authority_file */
    char *authority_file, *server_name, *proxy;
    bool unverified;
    char *namespace;

    struct secrets secrets; /* from the kubeconfig itself, or from the files, which win */
    struct secrets files;   /* their paths */
    struct plugin_settings plugin;
};

/* These fill a zeroed struct, which the caller clears also after a failure. They block. A NULL
 * context is the file's current one. */
bool access_from_kubeconfig(struct access *access, const char *path, const char *context,
                            struct error *error);
bool access_from_pod(struct access *access, struct error *error);

/* Reads the files that it names into it. These three block too. */
bool access_read_files(struct access *access, struct error *error);

/* Fills a zeroed access from the kubeconfig and the files as they are now. For one that cannot be
 * used it takes what `old` has, and says why in `trouble`. False for want of memory. */
bool access_read_again(const struct access *old, struct access *fresh, struct error *trouble);

/* Replaces *slot with a token, or with PEM text. A NULL path leaves it alone. */
bool access_read_file(char **slot, const char *path, bool is_token, struct error *error);

/* Whether the text can stand in a header. */
bool token_is_valid(const char *token);

void secrets_clear(struct secrets *secrets);
void access_clear(struct access *access);
