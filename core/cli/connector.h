/* Finds the Spark connector's jar that belongs to this program. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* `scala` is "2.13" for Spark 4, and "2.12" for Spark 3. The path is absolute. */
bool connector_find(const char *scala, char path[PATH_MAX], struct error *error);
