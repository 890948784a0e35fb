/* The plug-ins that a program is built with. The host and the config's loader are handed them, and
 * so know none by name. */
#pragma once

/* Each list ends with NULL. */
struct plugins {
    const struct source_type *const *sources;
    const struct allocator_type *const *allocators;
    const struct store_type *const *stores; /* the first is the default */
    const struct quota_type *quota;
};
