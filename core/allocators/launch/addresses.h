/* The addresses of GPUs and their like. A list of them is written "0,1". */
#pragma once

#include "allocators/launch/launch.h"

enum { ADDRESS_SIZE_MAX = 128 };

/* Copies the first address and moves *list past it. False at the end. */
bool addresses_next(const char **list, char address[ADDRESS_SIZE_MAX]);

bool addresses_contain(const char *list, const char *address);

/* Has an executor removed if its driver reported fewer addresses than its profile asks for. */
bool addresses_check_count(struct allocator *allocator, const struct executor *executor);
