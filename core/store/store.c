#include "store/store.h"

#include "util/text.h"

extern const struct store_type sqlite_store, kubernetes_store;

/* The first is the default. */
static const struct store_type *const store_types[] = {
    &sqlite_store,
    &kubernetes_store,
};

const struct store_type *store_type_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(store_types); i++)
        if (!name || !*name || text_equal(store_types[i]->name, name))
            return store_types[i];
    return NULL;
}
