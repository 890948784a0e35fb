/* The rules for what a driver may say about executors that run the operator's command. */
#pragma once

#include "host/allocator.h"

/* An allocator's prepare(): checks "driver" and each profile's "launch", and keeps them. */
bool values_prepare(const json_t *options, const struct preparation *preparation,
                    struct error *error);

/* Whether a property or variable of this name is likely to hold a secret. */
bool values_name_is_secret(const char *name);
