/* What the files of the client share. Others use kube.h. */
#pragma once

#include "base/tree.h"
#include "net/kube/credential.h"
#include "net/kube/kube.h"
#include "net/kube/transfer.h"

struct kube {
    uv_timer_t timer; /* sends what is due */
    struct transfers *transfers;
    struct credential *credential;
    int shares;
    void (*guard)(void *context);
    void *guard_context;

    char *namespace;
    struct names namespaces;
    double rate, burst; /* requests a second, and at once after a lull */
    size_t parallel;
    int64_t request_timeout_ms, watch_timeout_ms;

    /* Each call is in one of these. */
    struct list urgent, ordinary; /* ready */
    struct list sent, sent_urgent;
    struct tree paused; /* by the time of the next try */

    double allowance; /* requests that the rate limit lets through, as of allowance_ms */
    int64_t allowance_ms;
};

/* As kube_send(), but the body of a 200 goes to received(), piece by piece. */
struct kube_call *kube_stream(struct kube *kube, const struct kube_request *request,
                              void (*received)(void *context, const char *bytes, size_t size));

/* The credential's renewed(). */
void calls_credential_renewed(void *kube, const char *failure);

/* Drops every call, with no callback. */
void calls_drop(struct kube *kube);
