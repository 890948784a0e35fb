#include "net/kube/review.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

enum { ASKED_MAX = 64, GOOD_MAX = 16384, BAD_MAX = 1024, TOKEN_MAX = 8192 };

#define GOOD_MS MINUTE_MS
#define BAD_MS (10 * SECOND_MS)

struct review {
    struct reviews *reviews;
    struct node by_hash;
    struct link link;
    unsigned char hash[SHA256_DIGEST_LENGTH];
    struct kube_call *call;
    struct list waiters;
    int64_t expires_ms;
    char *account;
};

struct reviews {
    uv_loop_t *loop;
    struct kube *kube;
    struct tree by_hash;
    struct list asked, good, bad; /* oldest first; apart, so that bad tokens push out no good one */
};

struct reviews *reviews_create(uv_loop_t *loop, struct kube *kube)
{
    struct reviews *reviews = malloc(sizeof *reviews);
    if (reviews)
        *reviews = (struct reviews){.loop = loop, .kube = kube};
    return reviews;
}

static void review_destroy(struct review *review)
{
    while (list_shift(&review->waiters))
        continue;
    kube_cancel(review->call);
    tree_remove(&review->by_hash);
    list_remove(&review->link);
    g_free(review->account);
    g_free(review);
}

void reviews_destroy(struct reviews *reviews)
{
    if (!reviews)
        return;
    tree_each (review, &reviews->by_hash, struct review, by_hash)
        review_destroy(review);
    g_free(reviews);
}

bool token_is_reviewable(const char *token)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.";
    size_t size = strspn(token, alphabet);
    return text_starts_with(token, "ey") && !token[size] && size <= TOKEN_MAX &&
           strchr(token, '.') != strrchr(token, '.');
}

static int compare_hash(const void *hash, const struct node *node)
{
    return memcmp(hash, container_of(node, struct review, by_hash)->hash, SHA256_DIGEST_LENGTH);
}

static struct review *review_find(const struct reviews *reviews, const char *token,
                                  unsigned char hash[SHA256_DIGEST_LENGTH])
{
    SHA256((const unsigned char *)token, strlen(token), hash);
    return owner_of(tree_find(&reviews->by_hash, hash, compare_hash), struct review, by_hash);
}

static void prune(const struct reviews *reviews, struct list *answers, size_t most)
{
    list_each (review, answers, struct review, link) {
        if (answers->count <= most && review->expires_ms > (int64_t)uv_now(reviews->loop))
            return;
        review_destroy(review);
    }
}

const char *reviews_account(struct reviews *reviews, const char *token)
{
    unsigned char hash[SHA256_DIGEST_LENGTH];
    prune(reviews, &reviews->good, GOOD_MAX);
    prune(reviews, &reviews->bad, BAD_MAX);
    const struct review *review = review_find(reviews, token, hash);
    return review && !review->call ? text_or_empty(review->account) : NULL;
}

/* A bad token is answered with 201 too. */
static bool keep_account(struct review *review, const json_t *answer)
{
    static const char prefix[] = "system:serviceaccount:";
    const char *user = kube_text(answer, "status.user.username");
    if (!json_is_true(kube_field(answer, "status.authenticated")) ||
        !text_starts_with(user, prefix) || !strchr(user + strlen(prefix), ':'))
        return true;
    if (!text_set(&review->account, user + strlen(prefix)))
        return false;
    *strchr(review->account, ':') = '/';
    return true;
}

static void on_reviewed(void *context, const struct kube_reply *reply)
{
    struct review *review = context;
    struct reviews *reviews = review->reviews;
    struct list waiters = {0};
    struct error error;
    review->call = NULL;
    while (review->waiters.first)
        list_append(&waiters, review->waiters.first);
    bool ok = (reply->ok || fail(&error, ERROR_UNAVAILABLE,
                                 "Kubernetes could not check the token: %s", reply->message)) &&
              (keep_account(review, reply->body) || fail_memory(&error));
    if (ok) {
        review->expires_ms = (int64_t)uv_now(reviews->loop) + (review->account ? GOOD_MS : BAD_MS);
        list_append(review->account ? &reviews->good : &reviews->bad, &review->link);
    } else {
        review_destroy(review);
    }
    for (struct link *link; (link = list_shift(&waiters));) {
        struct review_waiter *waiter = container_of(link, struct review_waiter, link);
        waiter->done(waiter, ok ? NULL : &error);
    }
}

static struct review *review_start(struct reviews *reviews, const char *token,
                                   const unsigned char *hash)
{
    struct review *review = calloc(1, sizeof *review);
    json_t *body = json_pack("{s:{s:s}}", "spec", "token", token);
    struct kube_request request = {.verb = KUBE_CREATE,
                                   .path = "/apis/authentication.k8s.io/v1/tokenreviews",
                                   .body = body,
                                   .tries = 2,
                                   .urgent = true,
                                   .done = on_reviewed,
                                   .context = review};
    struct kube_call *call = review && body ? kube_send(reviews->kube, &request) : NULL;
    json_decref(body);
    if (!call) {
        g_free(review);
        return NULL;
    }
    *review = (struct review){.reviews = reviews, .call = call};
    memcpy(review->hash, hash, sizeof review->hash);
    tree_insert(&reviews->by_hash, &review->by_hash, hash, compare_hash);
    list_append(&reviews->asked, &review->link);
    return review;
}

bool reviews_ask(struct reviews *reviews, const char *token, struct review_waiter *waiter,
                 struct error *error)
{
    unsigned char hash[SHA256_DIGEST_LENGTH];
    struct review *review = review_find(reviews, token, hash);
    if (!review && reviews->asked.count >= ASKED_MAX)
        return fail(error, ERROR_BUSY, "too many tokens wait to be checked; try again");
    if (!review && !(review = review_start(reviews, token, hash)))
        return fail_memory(error);
    list_append(&review->waiters, &waiter->link);
    return true;
}
