/* What a pod may not ask for unless its tenant has host_access. */
#pragma once

#include "base/json/fields.h"

/* Refuses what Kubernetes' baseline Pod Security Standard does, and choosing a node by name or a
 * system priority. It takes the parts of a template. */
bool privilege_check(const struct fields *metadata, const struct fields *spec);
