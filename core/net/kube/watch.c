/* List and watch, as client-go's reflector does it. It remembers each object's name and UID, so
 * that after a gap a new listing can tell what was deleted or replaced in between. */
#include <inttypes.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "net/kube/client.h"
#include "net/kube/index.h"
#include "net/kube/kube.h"

#define PAGE_OBJECTS "200" /* a page is parsed on the loop */
#define NOT_SENT "too many requests wait, or the query is too long"

enum {
    EVENT_MAX = 16 << 20,
    RESUME_MS = 50,
    PAUSE_MAX_MS = 5000,
    SILENCE_GRACE_MS = 2000, /* past the time at which the server should have ended the watch */
};

struct watched_object {
    struct index_entry entry;
    uint64_t listing; /* the last one that it was seen in or after */
    char *namespace, *name, *uid;
};

struct kube_watch {
    struct kube *kube;
    struct kube_watcher watcher; /* less its strings */
    struct kube_path path;       /* with the selector */
    struct kube_watches *set;    /* that waits for its first listing, or NULL */
    uv_timer_t timer;
    struct kube_call *call;
    bool stopped;

    struct tree known;
    uint64_t listing;
    char version[64]; /* to watch from; "" when a listing is due */
    GString *line;    /* the start of an event */
    int64_t pause_ms; /* after the last failure; 0 while all is well */
    bool complained;
};

/* A watch for each namespace. */
struct kube_watches {
    GPtrArray *watches;
    size_t unlisted;
    void (*listed)(void *context);
};

static void on_timer(uv_timer_t *timer);

/* ---- What exists ---- */

static void known_destroy(struct watched_object *known)
{
    tree_remove(&known->entry.node);
    g_free(known->namespace);
    g_free(known->name);
    g_free(known->uid);
    g_free(known);
}

static void notify(const struct kube_watch *watch, void (*callback)(void *, json_t *),
                   json_t *object)
{
    if (callback && !watch->stopped)
        callback(watch->watcher.context, object);
}

/* For an object that went while the watch was broken. */
static void report_vanished(struct kube_watch *watch, struct watched_object *known)
{
    json_auto_t *object = json_pack("{s{ss ss ss}}", "metadata", "namespace", known->namespace,
                                    "name", known->name, "uid", known->uid);
    known_destroy(known);
    notify(watch, watch->watcher.deleted, object);
}

static void report(struct kube_watch *watch, json_t *object, bool deleted)
{
    const char *namespace = text_or_empty(kube_text(object, "metadata.namespace"));
    const char *name = text_or_empty(kube_text(object, "metadata.name"));
    const char *uid = text_or_empty(kube_text(object, "metadata.uid"));
    struct watched_object *known =
        owner_of(index_find(&watch->known, namespace, name), struct watched_object, entry);
    if (known && !text_equal(known->uid, uid)) {
        report_vanished(watch, known);
        known = NULL;
    }
    if (deleted) {
        if (known)
            known_destroy(known);
        notify(watch, watch->watcher.deleted, object);
        return;
    }
    if (!known) {
        known = g_new0(struct watched_object, 1);
        known->namespace = g_strdup(namespace);
        known->name = g_strdup(name);
        known->uid = g_strdup(uid);
        index_add(&watch->known, &known->entry, known->namespace, known->name);
    }
    known->listing = watch->listing;
    notify(watch, watch->watcher.changed, object);
}

/* ---- Resuming ---- */

static void resume_after(struct kube_watch *watch, int64_t pause_ms)
{
    g_clear_pointer(&watch->call, kube_cancel);
    g_string_truncate(watch->line, 0);
    uv_timer_start(&watch->timer, on_timer, (uint64_t)pause_ms, 0);
}

static void note_success(struct kube_watch *watch)
{
    if (watch->complained)
        log_info("kubernetes: following %.*s again", (int)strcspn(watch->path.text, "?"),
                 watch->path.text);
    watch->complained = false;
    watch->pause_ms = 0;
}

static void note_failure(struct kube_watch *watch, const struct kube_reply *reply)
{
    bool expired = reply->status == 410; /* routine: the server keeps little history */
    watch->pause_ms = CLAMP(watch->pause_ms * 2, RESUME_MS, PAUSE_MAX_MS);
    resume_after(watch, MAX(reply->retry_after_ms, watch->pause_ms));
    if (expired || watch->stopped)
        return;
    if (!watch->complained)
        log_warn("kubernetes: cannot follow %.*s: %s", (int)strcspn(watch->path.text, "?"),
                 watch->path.text, reply->message);
    watch->complained = true;
    if (watch->watcher.failed)
        watch->watcher.failed(watch->watcher.context, reply);
}

static void relist(struct kube_watch *watch, int status, const char *why)
{
    watch->version[0] = '\0';
    note_failure(watch, &(struct kube_reply){.status = status, .message = text_or_empty(why)});
}

static void keep_version(struct kube_watch *watch, const json_t *object)
{
    text_copy(watch->version, sizeof watch->version, kube_text(object, "metadata.resourceVersion"));
}

/* ---- Watching ---- */

/* False if the stream is of no more use. */
static bool take_event(struct kube_watch *watch, const json_t *event)
{
    const char *type = kube_text(event, "type");
    json_t *object = json_object_get(event, "object");
    if (text_equal(type, "ERROR")) {
        relist(watch, (int)kube_integer(object, "code"), kube_text(object, "message"));
        return false;
    }
    if (!type || !kube_text(object, "metadata.resourceVersion")) {
        relist(watch, 0, "an event could not be read");
        return false;
    }
    if (!text_equal(type, "BOOKMARK"))
        report(watch, object, text_equal(type, "DELETED"));
    note_success(watch);
    keep_version(watch, object);
    return !watch->stopped;
}

/* Each line is an event, and the pieces may end anywhere. */
static void on_stream(void *context, const char *bytes, size_t size)
{
    struct kube_watch *watch = context;
    for (;;) {
        const char *newline = memchr(bytes, '\n', size);
        size_t length = newline ? (size_t)(newline - bytes) : size;
        if (watch->line->len + length > EVENT_MAX) {
            relist(watch, 0, "an event is too large");
            return;
        }
        g_string_append_len(watch->line, bytes, (gssize)length);
        if (!newline)
            return;
        json_auto_t *event = json_loadb(watch->line->str, watch->line->len, JSON_ALLOW_NUL, NULL);
        g_string_truncate(watch->line, 0);
        if (!take_event(watch, event))
            return;
        bytes += length + 1;
        size -= length + 1;
    }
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
        relist(watch, reply->status, reply->message);
    else
        note_failure(watch, reply);
}

static void stream_start(struct kube_watch *watch)
{
    int64_t seconds = (watch->kube->watch_timeout_ms + SECOND_MS - 1) / SECOND_MS;
    char timeout[24];
    struct kube_path path = watch->path;
    struct kube_request request = {
        .path = path.text,
        .tries = 1,
        .timeout_ms = seconds * SECOND_MS + SILENCE_GRACE_MS,
        .urgent = true,
        .received = on_stream,
        .done = on_stream_ended,
        .context = watch,
    };
    text_format(timeout, sizeof timeout, "%" PRId64, seconds);
    if (kube_path_query(&path, "watch", "true") &&
        kube_path_query(&path, "allowWatchBookmarks", "true") &&
        kube_path_query(&path, "resourceVersion", watch->version) &&
        kube_path_query(&path, "timeoutSeconds", timeout))
        watch->call = kube_send(watch->kube, &request);
    if (!watch->call)
        relist(watch, 0, NOT_SENT);
}

/* ---- Listing ---- */

static void request_page(struct kube_watch *watch, const char *token);

/* What a whole listing did not have is gone. */
static void finish_listing(struct kube_watch *watch, const json_t *last_page)
{
    tree_each (known, &watch->known, struct watched_object, entry.node)
        if (known->listing != watch->listing)
            report_vanished(watch, known);
    if (watch->stopped)
        return;
    keep_version(watch, last_page);
    resume_after(watch, 0);
    struct kube_watches *set = g_steal_pointer(&watch->set);
    if (watch->watcher.listed)
        watch->watcher.listed(watch->watcher.context);
    else if (set && --set->unlisted == 0 && set->listed)
        set->listed(watch->watcher.context);
}

static void on_page(void *context, const struct kube_reply *reply)
{
    struct kube_watch *watch = context;
    watch->call = NULL;
    if (!reply->ok) {
        note_failure(watch, reply);
        return;
    }
    if (!kube_text(reply->body, "metadata.resourceVersion")) {
        relist(watch, 0, "a listing could not be read");
        return;
    }
    json_t *item;
    size_t i;
    json_array_foreach (json_object_get(reply->body, "items"), i, item)
        report(watch, item, false);
    const char *token = text_or_empty(kube_text(reply->body, "metadata.continue"));
    if (!*token)
        finish_listing(watch, reply->body);
    else if (!watch->stopped)
        request_page(watch, token);
}

static void request_page(struct kube_watch *watch, const char *token)
{
    struct kube_path path = watch->path;
    struct kube_request request = {
        .path = path.text,
        .tries = token ? 0 : 1, /* a later page is worth more tries than starting again */
        .urgent = true,
        .done = on_page,
        .context = watch,
    };
    if (kube_path_query(&path, "limit", PAGE_OBJECTS) && kube_path_query(&path, "continue", token))
        watch->call = kube_send(watch->kube, &request);
    if (!watch->call)
        relist(watch, 0, NOT_SENT);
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
    struct kube_watch *watch = g_new(struct kube_watch, 1);
    *watch = (struct kube_watch){.kube = kube, .watcher = *watcher, .line = g_string_new("")};
    watch->watcher.path = watch->watcher.labels = NULL;
    g_strlcpy(watch->path.text, watcher->path, sizeof watch->path.text);
    if (!kube_path_query(&watch->path, "labelSelector", watcher->labels))
        g_assert_not_reached(); /* the selectors are Damper's own, and short */
    uv_timer_init(kube->timer.loop, &watch->timer);
    resume_after(watch, 0);
    return watch;
}

static void on_closed(uv_handle_t *timer)
{
    struct kube_watch *watch = container_of(timer, struct kube_watch, timer);
    tree_each (known, &watch->known, struct watched_object, entry.node)
        known_destroy(known);
    g_string_free(watch->line, true);
    g_free(watch);
}

void kube_watch_stop(struct kube_watch *watch)
{
    if (!watch)
        return;
    watch->stopped = true;
    g_clear_pointer(&watch->call, kube_cancel);
    uv_close((uv_handle_t *)&watch->timer, on_closed);
}

/* ---- In several namespaces ---- */

static void add_watch(struct kube_watches *set, struct kube *kube,
                      struct kube_collection collection, const char *namespace,
                      struct kube_watcher watcher)
{
    struct kube_path path = kube_path(collection.api, namespace, collection.plural, NULL);
    watcher.path = path.text;
    watcher.listed = NULL;
    struct kube_watch *watch = kube_watch_start(kube, &watcher);
    watch->set = set;
    set->unlisted++;
    g_ptr_array_add(set->watches, watch);
}

struct kube_watches *kube_watches_start(struct kube *kube, struct kube_collection collection,
                                        const struct kube_watcher *watcher)
{
    struct kube_watches *set = g_new(struct kube_watches, 1);
    *set = (struct kube_watches){.watches = g_ptr_array_new(), .listed = watcher->listed};
    if (collection.scope == IN_OWN_NAMESPACE) {
        add_watch(set, kube, collection, kube->namespace, *watcher);
    } else if (collection.scope == IN_CLUSTER || !kube->namespaces.count) {
        add_watch(set, kube, collection, NULL, *watcher);
    } else {
        for (size_t i = 0; i < kube->namespaces.count; i++)
            add_watch(set, kube, collection, kube->namespaces.items[i], *watcher);
    }
    if (collection.scope == IN_WORKING_AND_OWN_NAMESPACES && !kube_works_in(kube, kube->namespace))
        add_watch(set, kube, collection, kube->namespace, *watcher);
    return set;
}

void kube_watches_stop(struct kube_watches *watches)
{
    if (!watches)
        return;
    for (guint i = 0; i < watches->watches->len; i++)
        kube_watch_stop(g_ptr_array_index(watches->watches, i));
    g_ptr_array_unref(watches->watches);
    g_free(watches);
}
