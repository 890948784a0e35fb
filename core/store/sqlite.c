/* The default store: a SQLite file in state_dir, read and written on the thread pool. */
#include <limits.h>
#include <stdlib.h>

#include "store/database.h"
#include "util/text.h"

struct sqlite_store {
    struct store base;
    const struct store_host *host;
    char path[PATH_MAX];

    /* The worker's, while it runs. */
    uv_work_t work;
    struct database database;
    bool has_loaded;
    struct engine *engine;
    const struct changes *changes;
    char instance[INSTANCE_SIZE];
    struct error error;
};

static struct sqlite_store *self_of(struct store *store)
{
    return container_of(store, struct sqlite_store, base);
}

/* It opens the file anew, so that nothing of a failed commit is left in the connection. */
static void load_in_worker(uv_work_t *work)
{
    struct sqlite_store *self = work->data;
    database_close(&self->database);
    if (database_open(&self->database, self->path, !self->has_loaded, &self->error) &&
        database_load(&self->database, self->engine, self->instance, &self->error)) {
        self->has_loaded = true;
        return;
    }
    if (self->error.kind == ERROR_INVALID)
        error_set(&self->error, ERROR_INVALID,
                  "%s is damaged (%s): restore a backup, or move it away to start empty",
                  self->path, self->error.message);
    else
        error_prefix(&self->error, "cannot load %s", self->path);
}

static void commit_in_worker(uv_work_t *work)
{
    struct sqlite_store *self = work->data;
    if (!database_save(&self->database, self->changes, &self->error))
        error_prefix(&self->error, "cannot write " DATABASE_FILE);
}

static void work_ended(uv_work_t *work, int status)
{
    (void)status; /* it is never cancelled */
    struct sqlite_store *self = work->data;
    struct error error = self->error;
    text_format(self->base.instance, INSTANCE_SIZE, "%s", self->instance);
    self->host->done(self->host->server, error.kind == ERROR_NONE ? NULL : &error);
}

static void start_work(struct sqlite_store *self, uv_work_cb work)
{
    self->error.kind = ERROR_NONE;
    self->work.data = self;
    uv_queue_work(self->host->loop, &self->work, work, work_ended);
}

static void sqlite_load(struct store *store, struct engine *engine)
{
    self_of(store)->engine = engine;
    start_work(self_of(store), load_in_worker);
}

static void sqlite_commit(struct store *store, const struct engine *engine)
{
    self_of(store)->changes = engine_changes(engine);
    start_work(self_of(store), commit_in_worker);
}

static void sqlite_close(struct store *store)
{
    database_close(&self_of(store)->database);
    free(self_of(store));
}

static struct store *sqlite_open(const struct store_host *host, const struct config *config,
                                 struct error *error)
{
    (void)config;
    struct sqlite_store *self = calloc(1, sizeof *self);
    if (!self) {
        (void)fail_memory(error);
        return NULL;
    }
    self->host = host;
    text_format(self->path, sizeof self->path, "%s/" DATABASE_FILE, host->state_dir);
    return &self->base;
}

const struct store_type sqlite_store = {
    .name = "sqlite",
    .open = sqlite_open,
    .load = sqlite_load,
    .commit = sqlite_commit,
    .close = sqlite_close,
};
