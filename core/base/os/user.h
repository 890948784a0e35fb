/* A user of this machine. Looking one up may ask a directory server, so it blocks. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct user {
    char name[256], home[1024];
    uid_t uid;
    gid_t gid;
    gid_t groups[1024];
    int group_count;
    bool is_other; /* it is not the user that this process runs as */
};

/* A NULL name means this process's user. Only root may look up another. */
bool user_find(const char *name, struct user *user, struct error *error);

/* Makes the user the owner of a file of this process. */
bool user_give(const struct user *user, const char *path, struct error *error);
