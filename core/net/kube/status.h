/* The API server's refusals, in words that are safe to show. */
#pragma once

#include <jansson.h>

#include "net/kube/transfer.h"

/* Describes a result that is not a 2xx; `status` is its JSON, if it has any. The API server quotes
 * the values that it refuses, and a pod's may be secret, so those are left out. Returns `out`. */
char *status_describe(char *out, size_t size, const struct transfer_result *result,
                      const json_t *status);
