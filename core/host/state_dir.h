/* The folder of the server's own files, which one server has at a time. */
#pragma once

#include <limits.h>

#include "base/error.h"

struct state_dir {
    char path[PATH_MAX / 2];
    int lock; /* a descriptor; 0 before it is open */
};

/* Makes the folder if need be, and locks it. Close it also after a failure. */
bool state_dir_open(struct state_dir *dir, const char *path, struct error *error);
void state_dir_close(struct state_dir *dir);
