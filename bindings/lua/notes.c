/* A policy's notes, by app id. */
#include "bindings/lua/notes.h"

#include <stdlib.h>
#include <string.h>

static int compare_app(const void *key, const struct node *node)
{
    return strcmp(key, container_of(node, struct note, by_app)->app);
}

struct note *notes_find(const struct tree *notes, const char *app)
{
    return owner_of(tree_find(notes, app, compare_app), struct note, by_app);
}

struct note *notes_open(struct tree *notes, const char *app)
{
    struct note *note = notes_find(notes, app);
    if (note)
        return note;
    size_t size = strlen(app) + 1;
    note = calloc(1, sizeof *note + size);
    if (note) {
        memcpy(note->app, app, size);
        tree_insert(notes, &note->by_app, app, compare_app);
    }
    return note;
}

void notes_clear(struct tree *notes)
{
    tree_each (note, notes, struct note, by_app)
        note_destroy(note);
}

void note_destroy(struct note *note)
{
    if (!note)
        return;
    tree_remove(&note->by_app);
    pairs_clear(&note->dry_runs);
    g_free(note);
}
