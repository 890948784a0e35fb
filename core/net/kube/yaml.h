/* YAML as JSON, as far as a kubeconfig needs it. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Reads the file's first document. Scalars become strings, but for a plain true, false and null.
 * An error names the file and line, and quotes nothing. It blocks. */
json_t *yaml_read_file(const char *path, struct error *error);
