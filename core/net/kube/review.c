/* A token's user comes from a TokenReview, or from the request of a sign-in. Its rights come from
 * SubjectAccessReviews, and are asked for only when they are needed, which a driver's are not.
 *
 * A review is asked for, and then kept as good or as bad until it expires or is pushed out. A
 * good one that has expired is remembered a while, so that its renewal need not wait in one line
 * with tokens that anybody can make up. */
#include "net/kube/review.h"

#include "base/text.h"
#include "base/text_table.h"
#include "base/units.h"
#include "net/kube/flows.h"
#include "net/kube/sign_in.h"

/* Reviews under way: of new tokens, for one client and for all; and renewals. A bad token counts
 * for its client for as long as it is kept. Reviews are outside the rate limit, so made-up tokens
 * would otherwise use up Damper's share of the API server, which its Lease and commits need. */
enum { CLIENT_ASKED_MAX = 64, ASKED_MAX = 192, RENEWED_MAX = 192 };
enum { GOOD_MAX = 16384, BAD_MAX = 1024, TOKEN_MAX = 8192 };

#define GOOD_MS MINUTE_MS
#define RIGHTS_MS (10 * SECOND_MS)
#define REMEMBERED_MS (60 * MINUTE_MS)
#define BAD_MS (10 * SECOND_MS)

struct review {
    struct reviews *reviews;
    struct link link;
    char *hash;
    struct kube_call *call;
    struct flow_ticket ticket;
    struct list waiters;
    int64_t expires_ms;
    struct identity identity;
    json_t *subject;    /* the user, groups, uid and extra, as a SubjectAccessReview takes them */
    enum rights asking; /* what the SubjectAccessReview under way would prove */
};

struct reviews {
    uv_loop_t *loop;
    struct kube *kube;
    GHashTable *by_hash;
    struct flows by_client; /* counts those in `asked` and `bad` */

    /* Each has the oldest first. They are apart, so that bad tokens push out no good one. */
    struct list asked, renewed, good, bad;
};

/* The table calls it for each review that leaves. */
static void review_free(void *value)
{
    struct review *review = value;
    while (list_shift(&review->waiters))
        continue;
    kube_cancel(review->call);
    ticket_drop(&review->ticket);
    list_remove(&review->link);
    g_free(review->identity.user);
    g_free(review->identity.account);
    json_decref(review->subject);
    g_free(review->hash);
    g_free(review);
}

struct reviews *reviews_create(uv_loop_t *loop, struct kube *kube)
{
    struct reviews *reviews = g_new(struct reviews, 1);
    *reviews = (struct reviews){.loop = loop, .kube = kube};
    reviews->by_hash = text_table_create(NULL, review_free);
    return reviews;
}

void reviews_destroy(struct reviews *reviews)
{
    if (reviews)
        g_hash_table_destroy(reviews->by_hash);
    g_free(reviews);
}

bool token_is_web_token(const char *token)
{
    size_t size = strspn(token, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-_.");
    return g_str_has_prefix(token, "ey") && !token[size] && size <= TOKEN_MAX &&
           strchr(token, '.') != strrchr(token, '.');
}

static void prune(const struct reviews *reviews, struct list *answers, size_t most,
                  int64_t expired_by_ms)
{
    list_each (review, answers, struct review, link) {
        if (answers->count <= most && review->expires_ms > expired_by_ms)
            return;
        g_hash_table_remove(reviews->by_hash, review->hash);
    }
}

static int64_t loop_now_ms(const struct reviews *reviews)
{
    return (int64_t)uv_now(reviews->loop);
}

static struct review *review_find(struct reviews *reviews, const char *token)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, token, -1);
    prune(reviews, &reviews->good, GOOD_MAX, loop_now_ms(reviews) - REMEMBERED_MS);
    prune(reviews, &reviews->bad, BAD_MAX, loop_now_ms(reviews));
    return g_hash_table_lookup(reviews->by_hash, hash);
}

static bool is_fresh(const struct review *review)
{
    return review->expires_ms > loop_now_ms(review->reviews);
}

const struct identity *reviews_find(struct reviews *reviews, const char *token)
{
    const struct review *review = review_find(reviews, token);
    return review && is_fresh(review) ? &review->identity : NULL;
}

/* ---- Ending a review ---- */

/* `failure` is NULL if the identity is now up to date. */
static void review_end(struct review *review, const char *failure)
{
    struct reviews *reviews = review->reviews;
    const struct identity *identity = &review->identity;
    struct list waiters = {0};
    struct error error;
    while (review->waiters.first)
        list_append(&waiters, review->waiters.first);
    if (failure) {
        error_set(&error, ERROR_UNAVAILABLE, "Kubernetes could not check the token: %s", failure);
        g_hash_table_remove(reviews->by_hash, review->hash);
    } else if (identity->user) {
        ticket_drop(&review->ticket);
        review->expires_ms = loop_now_ms(reviews) + (identity->rights ? RIGHTS_MS : GOOD_MS);
        list_append(&reviews->good, &review->link);
    } else {
        review->expires_ms = loop_now_ms(reviews) + BAD_MS;
        list_append(&reviews->bad, &review->link);
    }
    for (struct link *link; (link = list_shift(&waiters));) {
        struct review_waiter *waiter = container_of(link, struct review_waiter, link);
        waiter->done(waiter, failure ? &error : NULL);
    }
}

/* A GET, or with a body a create. False when too many requests wait. */
static bool review_call(struct review *review, const char *path, const json_t *body,
                        void (*done)(void *context, const struct kube_reply *reply))
{
    const struct kube_request request = {.verb = body ? KUBE_CREATE : KUBE_GET,
                                         .path = path,
                                         .body = body,
                                         .tries = 2,
                                         .urgent = true,
                                         .done = done,
                                         .context = review};
    review->call = kube_send(review->reviews->kube, &request);
    return review->call;
}

/* ---- What the user may do ---- */

static void on_rights(void *context, const struct kube_reply *reply);

static bool ask_rights(struct review *review, enum rights rights)
{
    const char *own = kube_namespace(review->reviews->kube);
    json_t *spec = json_copy(review->subject);
    json_object_set_new(spec, "resourceAttributes",
                        json_pack("{ss ss ss ss ss}", "group", "damper.dev", "resource", "servers",
                                  "namespace", own, "name", own, "verb",
                                  rights == RIGHTS_ADMIN ? "admin" : "view"));
    json_auto_t *body = json_pack("{so}", "spec", spec);
    review->asking = rights;
    return review_call(review, "/apis/authorization.k8s.io/v1/subjectaccessreviews", body,
                       on_rights);
}

static void go_on_with_rights(struct review *review, enum rights rights)
{
    if (!ask_rights(review, rights))
        review_end(review, "too many requests wait for the API server");
}

static void on_rights(void *context, const struct kube_reply *reply)
{
    struct review *review = context;
    bool is_allowed = json_is_true(kube_field(reply->body, "status.allowed"));
    review->call = NULL;
    if (!reply->ok) {
        review_end(review, reply->message);
    } else if (!is_allowed && review->asking == RIGHTS_ADMIN) {
        go_on_with_rights(review, RIGHTS_VIEWER);
    } else {
        review->identity.rights = is_allowed ? review->asking : RIGHTS_NONE;
        review_end(review, NULL);
    }
}

/* ---- Who the user is ---- */

/* "NAMESPACE/NAME", to be freed; or NULL. */
static char *account_of(const char *user)
{
    static const char prefix[] = "system:serviceaccount:";
    if (!user || !g_str_has_prefix(user, prefix) || !strchr(user + strlen(prefix), ':'))
        return NULL;
    char *account = g_strdup(user + strlen(prefix));
    *strchr(account, ':') = '/';
    return account;
}

/* `user` is the API's UserInfo, or NULL for a bad token. A renewal renews the rights too. */
static void take_user(struct review *review, const json_t *user)
{
    struct identity *identity = &review->identity;
    text_set(&identity->user, kube_text(user, "username"));
    g_free(identity->account);
    identity->account = account_of(identity->user);
    json_decref(review->subject);
    review->subject =
        json_pack("{ss* sO* sO* sO*}", "user", identity->user, "groups", kube_field(user, "groups"),
                  "uid", kube_field(user, "uid"), "extra", kube_field(user, "extra"));
    if (identity->user && identity->rights)
        go_on_with_rights(review, RIGHTS_ADMIN);
    else
        review_end(review, NULL);
}

/* A bad token is answered with 201 too. */
static void on_token_reviewed(void *context, const struct kube_reply *reply)
{
    struct review *review = context;
    bool is_good = json_is_true(kube_field(reply->body, "status.authenticated"));
    review->call = NULL;
    if (reply->ok)
        take_user(review, is_good ? kube_field(reply->body, "status.user") : NULL);
    else
        review_end(review, reply->message);
}

static void on_sign_in_read(void *context, const struct kube_reply *reply)
{
    struct review *review = context;
    bool is_good = reply->ok && sign_in_holds(reply->body, g_get_real_time() / 1000);
    review->call = NULL;
    if (reply->ok || reply_says_missing(reply))
        take_user(review, is_good ? kube_field(reply->body, "spec") : NULL);
    else
        review_end(review, reply->message);
}

static bool ask_user(struct review *review, const char *token)
{
    if (token_is_sign_in(token)) {
        g_autofree char *name = sign_in_name(token, kube_namespace(review->reviews->kube));
        g_autofree char *path = g_strconcat(SIGN_IN_PATH "/", name, NULL);
        return review_call(review, path, NULL, on_sign_in_read);
    }
    json_auto_t *body = json_pack("{s:{s:s}}", "spec", "token", token);
    return review_call(review, "/apis/authentication.k8s.io/v1/tokenreviews", body,
                       on_token_reviewed);
}

/* ---- Starting a review ---- */

/* False when too many reviews or requests wait. Only a new review needs its client. */
static bool review_start(struct review *review, const char *token, const char *client)
{
    struct reviews *reviews = review->reviews;
    bool is_new = !review->identity.user;
    struct list *line = is_new ? &reviews->asked : &reviews->renewed;
    if (line->count >= (is_new ? ASKED_MAX : RENEWED_MAX) ||
        (is_new && flows_count(&reviews->by_client, client) >= CLIENT_ASKED_MAX))
        return false;
    bool knows_user = !is_new && is_fresh(review);
    if (!(knows_user ? ask_rights(review, RIGHTS_ADMIN) : ask_user(review, token)))
        return false;
    list_append(line, &review->link);
    if (is_new)
        flows_start(&reviews->by_client, client, &review->ticket);
    return true;
}

const struct identity *reviews_recall(struct reviews *reviews, const char *token)
{
    struct review *review = review_find(reviews, token);
    if (!review || !review->identity.user)
        return NULL;
    if (!review->call && !is_fresh(review))
        review_start(review, token, NULL); /* if it cannot, the next call tries again */
    return &review->identity;
}

bool reviews_ask(struct reviews *reviews, const char *token, const char *client,
                 struct review_waiter *waiter, struct error *error)
{
    struct review *review = review_find(reviews, token);
    if (!review) {
        review = g_new0(struct review, 1);
        review->reviews = reviews;
        review->hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, token, -1);
        g_hash_table_insert(reviews->by_hash, review->hash, review);
    }
    if (!review->call && !review_start(review, token, client)) {
        if (!review->identity.user)
            g_hash_table_remove(reviews->by_hash, review->hash);
        return fail(error, ERROR_BUSY, "too many tokens are bad or wait to be checked; try again");
    }
    list_append(&review->waiters, &waiter->link);
    return true;
}
