/* This machine's GPUs and other addressable resources: the option `resources`. The calls that take
 * options block, for they may run a discovery script. */
#pragma once

#include "allocators/launch/launch.h"

extern const struct option_spec inventory_options[];

/* Sets the number of each resource's addresses. */
bool inventory_count(const json_t *options, struct amounts *counts, struct error *error);

/* Picks the launch's addresses from those that are not held. Both map resources to lists. */
bool inventory_assign(const struct launch *launch, const struct pairs *held, struct pairs *assigned,
                      struct error *error);

/* The text of a file for Spark's --resourcesFile. */
void inventory_write_file(const struct pairs *assigned, struct buffer *out);
