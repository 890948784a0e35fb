/* The latest events, which the API's streams read, within max_events_size.
 *
 * Events lie one after another in blocks, in order of id. They repeat each other, so a full block
 * is compressed to about a tenth. Each event also belongs to a lane of its tenant's. When too many
 * are kept, the largest lane gives up its part of its oldest block. Those events stay in the block,
 * and are skipped, until half of the block is given up. */
#include <zstd.h>

#include "base/text_table.h"
#include "host/internal.h"

enum { BLOCK_BYTES = 32 << 10, COMPRESSION_LEVEL = 1 };

/* Events that are dropped oldest first. */
struct event_lane {
    const char *tenant;  /* or NULL */
    struct list parts;   /* of blocks, oldest first */
    size_t bytes;        /* of those */
    struct node by_size; /* while it has any */
    int64_t trimmed_id;  /* its events up to this one are no longer kept */
    int64_t dropped_id;  /* the highest that it has lost, also one that was never kept */
    uint64_t drops;      /* ids.drops at that time */
};

/* One hold can drain thousands of executors. Their events have a lane of their own, so that they
 * push out neither the hold nor another tenant's events. */
struct tenant_events {
    struct event_lane of_apps, of_executors;
    char tenant[]; /* "" for events of no tenant */
};

struct block {
    int64_t last_id;
    struct node by_id;
    void *compressed;
    size_t compressed_size, size;
    size_t kept_size; /* of the events that have not been dropped */
};

/* The events of one lane in one block. */
struct block_part {
    struct link link;
    struct block *block;
    size_t size;
    int64_t last_id;
};

/* In a block this is followed by the event's app, user and frame, each with a zero after it. */
struct event_header {
    int64_t id;
    struct event_lane *lane;
    size_t size; /* with itself */
};

struct event_cursor {
    struct event event;
    const struct event_log *log;
    const struct block *block; /* NULL for the open one */
    GString *text;             /* that block, decompressed */
    size_t at;                 /* the next event */
};

static struct event_header header_at(const GString *text, size_t at)
{
    struct event_header header;
    memcpy(&header, text->str + at, sizeof header); /* it is not aligned */
    return header;
}

static bool is_kept(struct event_header header)
{
    return header.id > header.lane->trimmed_id;
}

/* ---- Lanes ---- */

struct event_lane *event_lane_of(struct event_log *log, const char *tenant, bool is_of_executor)
{
    struct tenant_events *events = g_hash_table_lookup(log->kept.tenants, text_or_empty(tenant));
    if (!events) {
        events = g_malloc0(sizeof *events + strlen(text_or_empty(tenant)) + 1);
        stpcpy(events->tenant, text_or_empty(tenant));
        events->of_apps.tenant = events->of_executors.tenant = tenant ? events->tenant : NULL;
        g_hash_table_insert(log->kept.tenants, events->tenant, events);
    }
    return is_of_executor ? &events->of_executors : &events->of_apps;
}

void event_note_dropped(struct event_log *log, struct event_lane *lane, int64_t id)
{
    lane->dropped_id = MAX(lane->dropped_id, id);
    lane->drops = ++log->ids.drops;
    log->kept.last_dropped_id = MAX(log->kept.last_dropped_id, id);
}

static bool has_missed(const struct tenant_events *events, int64_t id, uint64_t drops)
{
    return (events->of_apps.dropped_id >= id && events->of_apps.drops > drops) ||
           (events->of_executors.dropped_id >= id && events->of_executors.drops > drops);
}

bool host_events_missed(const struct host *host, const struct caller *caller, int64_t id,
                        uint64_t drops)
{
    const struct event_log *log = &host->events;
    if (log->kept.last_dropped_id < id || log->ids.drops == drops)
        return false;
    void *events;
    if (caller->role == ROLE_TENANT) {
        events = g_hash_table_lookup(log->kept.tenants, caller->tenant);
        return events && has_missed(events, id, drops);
    }
    GHashTableIter each;
    g_hash_table_iter_init(&each, log->kept.tenants);
    while (g_hash_table_iter_next(&each, NULL, &events))
        if (has_missed(events, id, drops))
            return true;
    return false;
}

static int compare_size(const void *bytes, const struct node *node)
{
    return COMPARE(container_of(node, struct event_lane, by_size)->bytes, *(const size_t *)bytes);
}

static void set_lane_size(struct kept_events *kept, struct event_lane *lane, size_t bytes)
{
    lane->bytes = bytes;
    if (bytes)
        tree_insert(&kept->lanes, &lane->by_size, &bytes, compare_size);
    else
        tree_remove(&lane->by_size);
}

/* ---- Blocks ---- */

static int compare_id(const void *id, const struct node *node)
{
    return COMPARE(*(const int64_t *)id, container_of(node, struct block, by_id)->last_id);
}

static void compress_block(struct kept_events *kept, struct block *block, const GString *text)
{
    size_t most = ZSTD_compressBound(text->len);
    g_autofree void *buffer = g_malloc(most);
    size_t size =
        ZSTD_compressCCtx(kept->compressor, buffer, most, text->str, text->len, COMPRESSION_LEVEL);
    g_assert(!ZSTD_isError(size)); /* it fails only for want of memory */
    g_free(block->compressed);
    block->compressed = g_memdup2(buffer, size);
    block->compressed_size = size;
    block->size = block->kept_size = text->len;
}

static void decompress_block(const struct block *block, GString *text)
{
    g_string_set_size(text, block->size);
    size_t size = ZSTD_decompress(text->str, text->len, block->compressed, block->compressed_size);
    g_assert(size == block->size);
}

static void close_block(struct kept_events *kept)
{
    g_autoptr(GString) text = kept->open;
    g_autoptr(GPtrArray) parts = g_ptr_array_new();
    kept->open = g_string_new("");
    struct block *block = g_new0(struct block, 1);
    block->last_id = kept->last_id;
    compress_block(kept, block, text);
    tree_insert(&kept->blocks, &block->by_id, &block->last_id, compare_id);

    for (size_t at = 0; at < text->len; at += header_at(text, at).size) {
        struct event_header header = header_at(text, at);
        struct block_part *part = owner_of(header.lane->parts.last, struct block_part, link);
        if (!part || part->block != block) {
            part = g_new0(struct block_part, 1);
            part->block = block;
            list_append(&header.lane->parts, &part->link);
            g_ptr_array_add(parts, part);
        }
        part->size += header.size;
        part->last_id = header.id;
    }
    for (guint i = 0; i < parts->len; i++) {
        const struct block_part *part = parts->pdata[i];
        struct event_lane *lane = container_of(part->link.list, struct event_lane, parts);
        set_lane_size(kept, lane, lane->bytes + part->size);
    }
}

static void compact_block(struct kept_events *kept, struct block *block)
{
    g_autoptr(GString) text = g_string_new(""), rest = g_string_new("");
    decompress_block(block, text);
    for (size_t at = 0; at < text->len; at += header_at(text, at).size)
        if (is_kept(header_at(text, at)))
            g_string_append_len(rest, text->str + at, (gssize)header_at(text, at).size);
    compress_block(kept, block, rest);
}

static void drop_oldest_part(struct event_log *log, struct event_lane *lane)
{
    struct kept_events *kept = &log->kept;
    g_autofree struct block_part *part =
        container_of(list_shift(&lane->parts), struct block_part, link);
    struct block *block = part->block;
    lane->trimmed_id = part->last_id;
    event_note_dropped(log, lane, part->last_id);
    set_lane_size(kept, lane, lane->bytes - part->size);
    kept->bytes -= part->size;
    block->kept_size -= part->size;
    if (block->kept_size == 0) {
        tree_remove(&block->by_id);
        g_free(block->compressed);
        g_free(block);
    } else if (block->kept_size < block->size / 2) {
        compact_block(kept, block);
    }
}

void kept_events_trim(struct event_log *log, size_t most_bytes)
{
    most_bytes = MAX(most_bytes, 2 * BLOCK_BYTES); /* or a block would go before it is read */
    while (log->kept.bytes > most_bytes && log->kept.lanes.count)
        drop_oldest_part(log,
                         container_of(tree_first(&log->kept.lanes), struct event_lane, by_size));
}

void kept_events_add(struct event_log *log, struct event_lane *lane, const struct event *event)
{
    struct kept_events *kept = &log->kept;
    if (event->id <= kept->last_id) /* a standby's reload, from before the events that it loaded */
        return;
    size_t app_size = strlen(event->app) + 1, user_size = strlen(event->user) + 1;
    const struct event_header header = {
        event->id, lane, sizeof header + app_size + user_size + event->frame_size + 1};
    g_string_append_len(kept->open, (const char *)&header, sizeof header);
    g_string_append_len(kept->open, event->app, (gssize)app_size);
    g_string_append_len(kept->open, event->user, (gssize)user_size);
    g_string_append_len(kept->open, event->frame, (gssize)event->frame_size + 1);
    kept->last_id = event->id;
    kept->bytes += header.size;
    if (kept->open->len >= BLOCK_BYTES)
        close_block(kept);
}

/* ---- Reading ---- */

static void enter_block(struct event_cursor *cursor, const struct node *node)
{
    cursor->block = owner_of(node, struct block, by_id);
    cursor->at = 0;
    if (cursor->block)
        decompress_block(cursor->block, cursor->text);
}

static const struct event *read_from(struct event_cursor *cursor, int64_t id)
{
    for (;;) {
        const GString *text = cursor->block ? cursor->text : cursor->log->kept.open;
        if (cursor->at == text->len && !cursor->block)
            return NULL;
        if (cursor->at == text->len) {
            enter_block(cursor, tree_next(&cursor->block->by_id));
            continue;
        }
        struct event_header header = header_at(text, cursor->at);
        const char *app = text->str + cursor->at + sizeof header;
        cursor->at += header.size;
        if (header.id < id || !is_kept(header))
            continue;
        const char *user = strchr(app, '\0') + 1, *frame = strchr(user, '\0') + 1;
        cursor->event =
            (struct event){header.id, app, header.lane->tenant, user, frame, strlen(frame)};
        return &cursor->event;
    }
}

const struct event *host_event_from(const struct host *host, int64_t id)
{
    const struct kept_events *kept = &host->events.kept;
    enter_block(kept->cursor, tree_after(&kept->blocks, &(int64_t){id - 1}, compare_id));
    return read_from(kept->cursor, id);
}

const struct event *host_event_next(const struct event *event)
{
    return read_from(container_of(event, struct event_cursor, event), 0);
}

void kept_events_start(struct event_log *log)
{
    struct event_cursor *cursor = g_new(struct event_cursor, 1);
    *cursor = (struct event_cursor){.log = log, .text = g_string_new("")};
    log->kept = (struct kept_events){
        .open = g_string_new(""),
        .tenants = text_table_create(NULL, g_free),
        .compressor = ZSTD_createCCtx(),
        .cursor = cursor,
    };
}

void kept_events_clear(struct event_log *log)
{
    struct kept_events *kept = &log->kept;
    tree_each (lane, &kept->lanes, struct event_lane, by_size)
        while (lane->parts.first)
            g_free(container_of(list_shift(&lane->parts), struct block_part, link));
    tree_each (block, &kept->blocks, struct block, by_id) {
        tree_remove(&block->by_id);
        g_free(block->compressed);
        g_free(block);
    }
    g_hash_table_destroy(kept->tenants);
    ZSTD_freeCCtx(kept->compressor);
    g_string_free(kept->open, true);
    g_string_free(kept->cursor->text, true);
    g_free(kept->cursor);
}
