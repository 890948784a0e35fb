/* Any name is a resource, so a misspelt one would count for nothing and no one would notice. */
#pragma once

/* "cpu" for "cpus", and so on. NULL for a name that does not look like a slip. */
const char *resource_meant(const char *name);
