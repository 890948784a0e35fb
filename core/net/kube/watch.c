/* List and watch. It remembers each object's name and UID, so that after a gap a new listing can
 * tell what was deleted or replaced in between. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "net/kube/client.h"
#include <jansson.h>

#define PAGE_OBJECTS "200" /* a page is parsed on the loop */

enum {
    EVENT_MAX = 16 << 20,
    RESUME_MS = 50,
    PAUSE_MAX_MS = 5000,
    SILENCE_GRACE_MS = 2000, /* past the time at which the server should have ended the watch */
};

struct known {
    struct node node;
    uint64_t listing; /* the last one that it was seen in or after */
    char uid[64];
    char key[]; /* NAMESPACE/NAME */
};

struct kube_watch {
    struct kube *kube;
    struct kube_watcher watcher; /* less its strings */
    char path[KUBE_PATH_MAX];    /* with the selector */
    uv_timer_t timer;
    struct kube_call *call;
    bool stopped;

    struct tree known;
    uint64_t listing;
    char version[64];   /* to watch from; "" when a listing is due */
    struct buffer line; /* the start of an event */
    int64_t pause_ms;   /* after the last failure; 0 while all is well */
    bool complained;
};

static void on_timer(uv_timer_t *timer);

/* ---- What exists ---- */

static int compare_key(const void *key, const struct node *node)
{
    return strcmp(key, container_of(node, struct known, node)->key);
}

static void known_destroy(struct known *known)
{
    tree_remove(&known->node);
    g_free(known);
}

static void notify(const struct kube_watch *watch, void (*hear)(void *, json_t *), json_t *object)
{
    if (hear && !watch->stopped)
        hear(watch->watcher.context, object);
}

/* This and the next two are false for want of memory. */
static bool tell_vanished(struct kube_watch *watch, struct known *known)
{
    const char *slash = strchr(known->key, '/');
    json_t *object = json_pack("{s{ss% ss ss}}", "metadata", "namespace", known->key,
                               (size_t)(slash - known->key), "name", slash + 1, "uid", known->uid);
    if (!object)
        return false;
    known_destroy(known);
    notify(watch, watch->watcher.deleted, object);
    json_decref(object);
    return true;
}

static bool remember(struct kube_watch *watch, struct known *known, const char *key,
                     const char *uid)
{
    if (!known) {
        known = calloc(1, sizeof *known + strlen(key) + 1);
        if (!known)
            return false;
        memcpy(known->key, key, strlen(key));
        text_format(known->uid, sizeof known->uid, "%s", uid);
        tree_insert(&watch->known, &known->node, key, compare_key);
    }
    known->listing = watch->listing;
    return true;
}

static bool tell(struct kube_watch *watch, json_t *object, bool deleted)
{
    char key[320];
    const char *uid = text_or_empty(kube_text(object, "metadata.uid"));
    text_format(key, sizeof key, "%s/%s", text_or_empty(kube_text(object, "metadata.namespace")),
                text_or_empty(kube_text(object, "metadata.name")));
    struct known *known = owner_of(tree_find(&watch->known, key, compare_key), struct known, node);
    if (known && !text_equal(known->uid, uid)) {
        if (!tell_vanished(watch, known))
            return false;
        known = NULL;
    }
    if (deleted && known)
        known_destroy(known);
    if (!deleted && !remember(watch, known, key, uid))
        return false;
    notify(watch, deleted ? watch->watcher.deleted : watch->watcher.changed, object);
    return true;
}

/* ---- Going on ---- */

static void resume_after(struct kube_watch *watch, int64_t pause_ms)
{
    kube_cancel(watch->call);
    watch->call = NULL;
    buffer_clear(&watch->line);
    uv_timer_start(&watch->timer, on_timer, (uint64_t)pause_ms, 0);
}

static void note_success(struct kube_watch *watch)
{
    if (watch->complained)
        log_info("kubernetes: following %.*s again", (int)strcspn(watch->path, "?"), watch->path);
    watch->complained = false;
    watch->pause_ms = 0;
}

static void note_failure(struct kube_watch *watch, const struct kube_reply *reply)
{
    bool expired = reply->status == 410; /* routine: the server keeps little history */
    watch->pause_ms = watch->pause_ms ? watch->pause_ms * 2 : RESUME_MS;
    if (watch->pause_ms > PAUSE_MAX_MS)
        watch->pause_ms = PAUSE_MAX_MS;
    resume_after(watch,
                 reply->retry_after_ms > watch->pause_ms ? reply->retry_after_ms : watch->pause_ms);
    if (expired || watch->stopped)
        return;
    if (!watch->complained)
        log_warn("kubernetes: cannot follow %.*s: %s", (int)strcspn(watch->path, "?"), watch->path,
                 reply->message);
    watch->complained = true;
    if (watch->watcher.failed)
        watch->watcher.failed(watch->watcher.context, reply);
}

static void list_anew(struct kube_watch *watch, int status, const char *why)
{
    watch->version[0] = '\0';
    note_failure(watch, &(struct kube_reply){.status = status, .message = text_or_empty(why)});
}

static void keep_version(struct kube_watch *watch, const json_t *object)
{
    text_format(watch->version, sizeof watch->version, "%s",
                text_or_empty(kube_text(object, "metadata.resourceVersion")));
}

/* ---- Watching ---- */

/* False if the stream is of no more use. */
static bool take_event(struct kube_watch *watch, const json_t *event)
{
    const char *type = kube_text(event, "type");
    json_t *object = json_object_get(event, "object");
    if (text_equal(type, "ERROR")) {
        list_anew(watch, (int)json_integer_value(json_object_get(object, "code")),
                  kube_text(object, "message"));
        return false;
    }
    if (!type || !kube_text(object, "metadata.resourceVersion") ||
        (!text_equal(type, "BOOKMARK") && !tell(watch, object, text_equal(type, "DELETED")))) {
        list_anew(watch, 0, "an event could not be read");
        return false;
    }
    note_success(watch);
    keep_version(watch, object);
    return !watch->stopped;
}

static void on_stream(void *context, const char *bytes, size_t size)
{
    struct kube_watch *watch = context;
    for (const char *end; (end = memchr(bytes, '\n', size)); bytes = end + 1) {
        size -= (size_t)(end + 1 - bytes);
        json_t *event = buffer_append(&watch->line, bytes, (size_t)(end - bytes))
                            ? json_loadb(watch->line.data, watch->line.size, JSON_ALLOW_NUL, NULL)
                            : NULL;
        buffer_clear(&watch->line);
        bool goes_on = take_event(watch, event);
        json_decref(event);
        if (!goes_on)
            return;
    }
    if (!buffer_append(&watch->line, bytes, size))
        list_anew(watch, 0, "an event is too large");
}

static void on_stream_ended(void *context, const struct kube_reply *reply)
{
    struct kube_watch *watch = context;
    bool was_cut = !reply->status && reply->uncertain; /* or fell silent */
    watch->call = NULL;
    if (reply->ok)
        note_success(watch);
    if (reply->ok || was_cut)
        resume_after(watch, RESUME_MS);
    else if (reply->status == 410 || reply->status == 504) /* too old, or too new */
        list_anew(watch, reply->status, reply->message);
    else
        note_failure(watch, reply);
}

static void stream_start(struct kube_watch *watch)
{
    int64_t seconds = (watch->kube->watch_timeout_ms + SECOND_MS - 1) / SECOND_MS;
    char path[KUBE_PATH_MAX], timeout[24];
    struct kube_request request = {
        .path = memcpy(path, watch->path, sizeof path),
        .tries = 1,
        .timeout_ms = seconds * SECOND_MS + SILENCE_GRACE_MS,
        .urgent = true,
        .done = on_stream_ended,
        .context = watch,
    };
    text_format(timeout, sizeof timeout, "%" PRId64, seconds);
    if (kube_path_query(path, "watch", "true") &&
        kube_path_query(path, "allowWatchBookmarks", "true") &&
        kube_path_query(path, "resourceVersion", watch->version) &&
        kube_path_query(path, "timeoutSeconds", timeout))
        watch->call = kube_stream(watch->kube, &request, on_stream);
    if (!watch->call)
        list_anew(watch, 0, "out of memory");
}

/* ---- Listing ---- */

static void request_page(struct kube_watch *watch, const char *token);

static bool tell_page(struct kube_watch *watch, const json_t *page, bool is_last)
{
    json_t *items = json_object_get(page, "items"), *item;
    size_t i;
    json_array_foreach (items, i, item)
        if (watch->stopped || !tell(watch, item, false))
            return false;
    if (!is_last)
        return true;
    tree_each (known, &watch->known, struct known, node)
        if (watch->stopped || (known->listing != watch->listing && !tell_vanished(watch, known)))
            return false;
    return true;
}

static void on_page(void *context, const struct kube_reply *reply)
{
    struct kube_watch *watch = context;
    const char *token = text_or_empty(kube_text(reply->body, "metadata.continue"));
    watch->call = NULL;
    if (!reply->ok) {
        note_failure(watch, reply);
    } else if (!kube_text(reply->body, "metadata.resourceVersion") ||
               !tell_page(watch, reply->body, !*token) || watch->stopped) {
        list_anew(watch, 0, "a listing could not be read");
    } else if (*token) {
        request_page(watch, token);
    } else {
        keep_version(watch, reply->body);
        resume_after(watch, 0);
        if (watch->watcher.listed)
            watch->watcher.listed(watch->watcher.context);
    }
}

static void request_page(struct kube_watch *watch, const char *token)
{
    char path[KUBE_PATH_MAX];
    struct kube_request request = {
        .path = memcpy(path, watch->path, sizeof path),
        .tries = token ? 0 : 1, /* a later page is worth more tries than starting again */
        .urgent = true,
        .done = on_page,
        .context = watch,
    };
    if (kube_path_query(path, "limit", PAGE_OBJECTS) && kube_path_query(path, "continue", token))
        watch->call = kube_send(watch->kube, &request);
    if (!watch->call)
        list_anew(watch, 0, "out of memory");
}

static void on_timer(uv_timer_t *timer)
{
    struct kube_watch *watch = container_of(timer, struct kube_watch, timer);
    if (watch->version[0]) {
        stream_start(watch);
    } else {
        watch->listing++;
        request_page(watch, NULL);
    }
}

struct kube_watch *kube_watch_start(struct kube *kube, const struct kube_watcher *watcher)
{
    struct kube_watch *watch = malloc(sizeof *watch);
    if (!watch)
        return NULL;
    *watch = (struct kube_watch){.kube = kube, .watcher = *watcher, .line.limit = EVENT_MAX};
    watch->watcher.path = watch->watcher.labels = NULL;
    text_format(watch->path, sizeof watch->path, "%s", watcher->path);
    if (!kube_path_query(watch->path, "labelSelector", watcher->labels)) {
        g_free(watch);
        return NULL;
    }
    uv_timer_init(kube->timer.loop, &watch->timer);
    resume_after(watch, 0);
    return watch;
}

static void on_closed(uv_handle_t *timer)
{
    struct kube_watch *watch = container_of(timer, struct kube_watch, timer);
    tree_each (known, &watch->known, struct known, node)
        known_destroy(known);
    buffer_clear(&watch->line);
    g_free(watch);
}

void kube_watch_stop(struct kube_watch *watch)
{
    if (!watch)
        return;
    watch->stopped = true;
    kube_cancel(watch->call);
    watch->call = NULL;
    uv_close((uv_handle_t *)&watch->timer, on_closed);
}
