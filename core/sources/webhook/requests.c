/* Takes the API server's AdmissionReviews and answers them.
 *
 * Parsing a pod and running the adapters happen on the loop, so they are rationed. Each stretch of
 * work is followed by a pause as long, and namespaces share the time by start-time fair queuing:
 * the one that has used least goes next. What cannot be served in time passes as it is. */
#include "base/json/writer.h"
#include "base/text_table.h"
#include "net/kube/parse.h"
#include "sources/webhook/internal.h"

enum {
    MILLISECOND_NS = 1000 * 1000,
    SLICE_NS = 2 * MILLISECOND_NS,
    WAIT_MAX_MS = 1000, /* the API server waits for two seconds */
    NAMESPACE_BYTES_MAX = 8 << 20,
    ENVELOPE_BYTES_MAX = 16 << 10,
};

struct waiting {
    struct link link;
    struct http_request *request;
    uint64_t since_ms;
    char *uid;
};

struct namespace_queue {
    struct list waiting; /* the oldest first */
    size_t bytes;
    uint64_t used_ns;
};

void requests_init(struct requests *requests)
{
    static const char *const names[OUTCOMES] = {
        [OUTCOME_GATED] = "gated",
        [OUTCOME_PASSED] = "passed",
        [OUTCOME_ADAPTER_FAILED] = "adapter_failed",
        [OUTCOME_UNREADABLE] = "unreadable",
        [OUTCOME_OVERLOADED] = "overloaded",
        [OUTCOME_PROBE] = "probe",
    };
    for (size_t i = 0; i < OUTCOMES; i++)
        requests->outcomes[i] =
            (struct metric_series){.name = "damper_webhook_reviews_total",
                                   .help = "Pods that the webhook was asked about.",
                                   .label = "outcome",
                                   .label_value = names[i]};
    requests->namespaces = text_table_create(g_free, g_free);
}

/* ---- Answering ---- */

static void put_response(GString *out, const char *uid, enum outcome outcome, const json_t *patch)
{
    put_object(out, "response");
    put_text(out, "uid", uid);
    put_boolean(out, "allowed", outcome != OUTCOME_PROBE);
    if (outcome == OUTCOME_PROBE) {
        put_object(out, "status");
        put_text(out, "message", PROBE_REPLY);
        end_object(out);
    }
    if (json_array_size(patch)) {
        g_autofree char *text = json_dumps(patch, JSON_COMPACT);
        g_autofree char *base64 = g_base64_encode((const guchar *)text, strlen(text));
        put_text(out, "patchType", "JSONPatch");
        put_text(out, "patch", base64);
    }
    end_object(out);
}

static void answer(struct webhook *webhook, struct http_request *request, const char *uid,
                   enum outcome outcome, const json_t *patch)
{
    /* While this replica stops, the API server should take its connections to another. */
    static const struct http_field leave[] = {{"Connection", "close"}, {0}};
    g_autoptr(GString) out = g_string_new("");
    put_object(out, NULL);
    put_text(out, "apiVersion", "admission.k8s.io/v1");
    put_text(out, "kind", "AdmissionReview");
    put_response(out, uid, outcome, patch);
    end_object(out);
    webhook->requests.outcomes[outcome].value++;
    http_respond(request, &(struct http_response){.status = 200,
                                                  .content_type = "application/json",
                                                  .headers = webhook->is_lingering ? leave : NULL,
                                                  .body = out->str,
                                                  .body_size = out->len});
}

static struct waiting *oldest_of(const struct namespace_queue *queue)
{
    return owner_of(queue->waiting.first, struct waiting, link);
}

static void answer_oldest(struct webhook *webhook, struct namespace_queue *queue,
                          enum outcome outcome, const json_t *patch)
{
    struct waiting *oldest = container_of(list_shift(&queue->waiting), struct waiting, link);
    queue->bytes -= oldest->request->body_size;
    answer(webhook, oldest->request, oldest->uid, outcome, patch);
    g_free(oldest->uid);
    g_free(oldest);
}

/* ---- Taking turns ---- */

/* On its way it lets pass what has waited too long, and forgets namespaces that owe no time. */
static struct namespace_queue *choose_next(struct webhook *webhook)
{
    struct requests *requests = &webhook->requests;
    uint64_t now_ms = uv_now(requests->timer.loop);
    struct namespace_queue *next = NULL;
    GHashTableIter iterator;
    void *value;
    g_hash_table_iter_init(&iterator, requests->namespaces);
    while (g_hash_table_iter_next(&iterator, NULL, &value)) {
        struct namespace_queue *queue = value;
        while (queue->waiting.count && now_ms - oldest_of(queue)->since_ms > WAIT_MAX_MS)
            answer_oldest(webhook, queue, OUTCOME_OVERLOADED, NULL);
        if (queue->waiting.count && (!next || queue->used_ns < next->used_ns))
            next = queue;
        else if (!queue->waiting.count && queue->used_ns <= requests->virtual_ns)
            g_hash_table_iter_remove(&iterator);
    }
    return next;
}

static void serve(struct webhook *webhook, struct namespace_queue *queue)
{
    uint64_t began_ns = uv_hrtime();
    const struct http_request *request = oldest_of(queue)->request;
    json_auto_t *patch = json_array();
    enum outcome outcome = review_pod(webhook, request->body, request->body_size, patch);
    answer_oldest(webhook, queue, outcome, patch);
    webhook->requests.virtual_ns = queue->used_ns;
    queue->used_ns += uv_hrtime() - began_ns;
}

static void on_turn(uv_timer_t *timer)
{
    struct webhook *webhook = timer->data;
    uint64_t began_ns = uv_hrtime(), spent_ns = 0;
    struct namespace_queue *queue;
    while (spent_ns < SLICE_NS && (queue = choose_next(webhook))) {
        serve(webhook, queue);
        spent_ns = uv_hrtime() - began_ns;
    }
    if (spent_ns < SLICE_NS) { /* nothing waits */
        g_hash_table_remove_all(webhook->requests.namespaces);
        return;
    }
    uv_update_time(timer->loop);
    uv_timer_start(timer, on_turn, spent_ns / MILLISECOND_NS, 0);
}

/* ---- Arriving ---- */

/* The review with a 0 for each object inside its request, such as the pod. That is far quicker to
 * read than the whole, and has the UID and the namespace. NULL if it is no JSON. */
static json_t *read_envelope(const struct http_request *request)
{
    struct list_reader reader;
    list_reader_init(&reader);
    for (size_t at = 0; at < request->body_size;)
        at += list_reader_feed(&reader, request->body + at, request->body_size - at);
    bool is_lossy;
    json_t *envelope = NULL;
    if (reader.envelope->len <= ENVELOPE_BYTES_MAX)
        envelope = kube_parse(reader.envelope->str, reader.envelope->len, &is_lossy);
    list_reader_clear(&reader);
    return envelope;
}

static struct namespace_queue *queue_of(struct requests *requests, const char *namespace)
{
    struct namespace_queue *queue = g_hash_table_lookup(requests->namespaces, namespace);
    if (!queue) {
        queue = g_new0(struct namespace_queue, 1);
        g_hash_table_insert(requests->namespaces, g_strdup(namespace), queue);
    }
    queue->used_ns = MAX(queue->used_ns, requests->virtual_ns);
    return queue;
}

void requests_handle(struct http_request *request, void *context)
{
    struct webhook *webhook = context;
    struct requests *requests = &webhook->requests;
    if (!text_equal(request->method, "POST")) {
        http_respond_failure(request, 404, "not_found",
                             "this is the port of Damper's admission webhook, not of its API",
                             NULL);
        return;
    }
    json_auto_t *envelope = read_envelope(request);
    const char *uid = kube_text(envelope, "request.uid");
    if (!uid) {
        answer(webhook, request, NULL, OUTCOME_UNREADABLE, NULL);
        return;
    }
    struct namespace_queue *queue =
        queue_of(requests, text_or_empty(kube_text(envelope, "request.namespace")));
    if (queue->bytes + request->body_size > NAMESPACE_BYTES_MAX) {
        answer(webhook, request, uid, OUTCOME_OVERLOADED, NULL);
        return;
    }
    struct waiting *waiting = g_new(struct waiting, 1);
    *waiting = (struct waiting){
        .request = request, .since_ms = uv_now(requests->timer.loop), .uid = g_strdup(uid)};
    list_append(&queue->waiting, &waiting->link);
    queue->bytes += request->body_size;
    if (!uv_is_active((uv_handle_t *)&requests->timer))
        uv_timer_start(&requests->timer, on_turn, 0, 0);
}
