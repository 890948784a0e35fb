/* One run of a kubeconfig's exec plugin. */
#pragma once

#include <uv.h>

#include "net/kube/access.h"

struct plugin_answer {
    const char *failure;    /* or NULL; it quotes nothing that the plugin printed */
    struct secrets secrets; /* the callback's to keep or clear */
    int64_t lifetime_ms;    /* from now; INT64_MAX if it has no end */
};

typedef void plugin_done(void *context, struct plugin_answer *answer);

/* Calls done() once, and later. NULL for want of memory. The settings must outlive the run. */
struct plugin_run *plugin_start(uv_loop_t *loop, const struct plugin_settings *settings,
                                int64_t timeout_ms, plugin_done *done, void *context);

/* Kills the plugin. No callback follows. Takes NULL. */
void plugin_cancel(struct plugin_run *run);
