#include "allocators/allocator.h"

#include "util/text.h"

extern const struct allocator_type external_allocator;
extern const struct allocator_type process_allocator, pbs_allocator, slurm_allocator;
extern const struct allocator_type direct_allocator, deployment_allocator, statefulset_allocator;

/* clang-format off */
const struct allocator_type *const allocator_types[] = {
    &external_allocator,
    &process_allocator,
    &direct_allocator,
    &deployment_allocator,
    &statefulset_allocator,
    &pbs_allocator,
    &slurm_allocator,
    NULL,
};
/* clang-format on */

const struct allocator_type *allocator_type_find(const char *name)
{
    for (const struct allocator_type *const *type = allocator_types; *type; type++)
        if (text_equal((*type)->name, name))
            return *type;
    return NULL;
}

bool executor_is_unwanted(const struct executor *executor)
{
    return !executor || executor->removing ||
           (executor->state >= EXECUTOR_DRAINING && !executor->started_ms);
}
