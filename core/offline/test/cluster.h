/* The cluster of a policy's test: the real engine and chain, with a clock that moves when it is
 * told to. Executors start at once, and leave at once unless their app is busy. */
#pragma once

#include "config/load.h"

struct cluster {
    struct config *config;
    struct chain *chain;
    struct engine *engine;
    struct pairs busy;  /* "busy" for an app whose executors are running tasks */
    struct error fault; /* the first policy error since it was last cleared; or ERROR_NONE */
    int64_t errors_seen;
    struct link link;
};

/* Where a config comes from: a file, or a table with paths that are relative to the file. */
struct cluster *cluster_create(const struct config_source *source, int64_t now_ms,
                               struct error *error);
void cluster_destroy(struct cluster *cluster);

/* Decides, and plays the drivers and the allocator, until nothing more happens at this moment. */
bool cluster_settle(struct cluster *cluster, struct error *error);

/* These leave the cluster to be settled. */
bool cluster_advance(struct cluster *cluster, int64_t ms, struct error *error);
bool cluster_reload(struct cluster *cluster, const struct config_source *source,
                    struct error *error);

/* Only what a store keeps comes through. */
bool cluster_restart(struct cluster *cluster, int64_t downtime_ms, struct error *error);

/* From restart.c: restores into `to` the stored form of all that is in `from`. */
bool engine_copy_stored(const struct engine *from, struct engine *to, struct error *error);

/* From events.c: sends the event that api.lua describes in JSON. */
bool cluster_send(struct cluster *cluster, const char *name, const char *app, const json_t *details,
                  struct error *error);
