/* The plug-ins of this program. A new one takes one line here: each list is expanded twice, once to
 * declare its members and once to take their addresses. */
#include "host/allocator.h"
#include "host/quota.h"
#include "host/store.h"
#include "server/server.h"

/* clang-format off */
#define ALLOCATORS(X)         \
    X(external_allocator)     \
    X(process_allocator)      \
    X(direct_allocator)       \
    X(deployment_allocator)   \
    X(statefulset_allocator)  \
    X(pbs_allocator)          \
    X(slurm_allocator)

#define STORES(X)    \
    X(sqlite_store)  \
    X(kubernetes_store)

#define SOURCE_TYPES(X) \
    X(http_source)
/* clang-format on */

#define DECLARE_ALLOCATOR(name) extern const struct allocator_type name;
#define DECLARE_STORE(name) extern const struct store_type name;
#define DECLARE_SOURCE(name) extern const struct source_type name;
#define ADDRESS(name) &(name),

ALLOCATORS(DECLARE_ALLOCATOR)
STORES(DECLARE_STORE)
SOURCE_TYPES(DECLARE_SOURCE)
extern const struct quota_type kueue_quota;

const struct plugins server_plugins = {
    .sources = (const struct source_type *const[]){SOURCE_TYPES(ADDRESS) NULL},
    .allocators = (const struct allocator_type *const[]){ALLOCATORS(ADDRESS) NULL},
    .stores = (const struct store_type *const[]){STORES(ADDRESS) NULL},
    .quota = &kueue_quota,
};
