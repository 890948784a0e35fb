/* The server's side of the allocators: it makes them, passes actions on to them, and keeps what
 * they observe for the next pass. */
#pragma once

#include "allocators/allocator.h"

struct config;
struct server;

struct hosting {
    struct server *server;
    struct hosted *all;
    size_t count;
    struct list news;   /* observations, oldest first */
    struct tree latest; /* the same by subject, so that a repeat replaces its forerunner */
    struct list strays; /* observations of what belongs to nobody */
};

/* Makes the config's allocators, once the store has named the instance. */
bool hosting_start(struct server *server, struct error *error);
void hosting_close(struct hosting *hosting);

/* Once the loop has ended. */
void hosting_clear(struct hosting *hosting);

struct allocator *hosting_find(const struct hosting *hosting, const char *name);

/* Whether a reload can take the allocators from one config to the other; and doing so. */
bool hosting_can_change(const struct config *from, const struct config *to, struct error *error);
void hosting_change(struct hosting *hosting, const struct config *from, const struct config *to);

void hosting_list(struct hosting *hosting);

/* The name of an allocator that has not answered hosting_list(), or NULL. */
const char *hosting_unlisted(const struct hosting *hosting);

bool hosting_has_news(const struct hosting *hosting);

/* Hands the engine what was observed. With `complete`, that holds the listings. */
void hosting_report(struct hosting *hosting, struct engine *engine, bool complete);

/* Drops what was observed, for an engine that is gone. */
void hosting_forget(struct hosting *hosting);

/* These three follow a commit. The context is the hosting. */
void hosting_act(void *context, const struct action *action);
void hosting_app_changed(struct hosting *hosting, const struct app *app);
void hosting_remove_strays(struct hosting *hosting);
