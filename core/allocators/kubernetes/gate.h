/* How a controller's pod becomes an executor. It is born behind a scheduling gate, with no id and
 * on no node. One patch gives it the id of a stored launch, as a label, and lifts the gate; its
 * containers read the label through the downward API. So ids are numbers that are never reused, and
 * a controller cannot run more than was granted. */
#pragma once

#include "host/allocator.h"

/* As template_prepare(), and refuses what cannot be done this way. */
bool gate_prepare(struct allocator *allocator, const struct preparation *preparation,
                  struct error *error);

/* The controller's pod template. This and the next return NULL for want of memory. */
json_t *gate_template(const struct allocator *allocator, const struct profile *profile);

/* The strategic merge patch that makes this version of a pod the executor. */
json_t *gate_opening(const struct executor *executor, const char *uid, const char *version);

/* Whether the pod waits behind the gate. */
bool gate_holds(const json_t *pod);
