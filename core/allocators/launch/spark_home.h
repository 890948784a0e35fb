/* Finds Spark where the operator did not say. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* By SPARK_HOME, then by PATH, then by the pyspark that python3 imports. It blocks. */
bool spark_home_find(char home[PATH_MAX], struct error *error);
