/* The script that a batch job runs. Secrets are in this file, which only the job's user can read,
 * and in nothing that the scheduler keeps. It leaves the command's exit status in a file, since a
 * scheduler may forget a job as soon as it ends. */
#pragma once

#include "base/os/child.h"

/* In the job's folder. */
#define LAUNCHER_FILE "launch.sh"

struct launcher {
    const char *folder; /* exists */
    const struct user *user;
    const struct names *argv;
    const struct pairs *env;
    const char *work_folder;    /* NULL for a temporary one on the node */
    bool keeps_files_in_folder; /* with a temporary one: see launch_keeps_files_in_folder() */
};

/* Writes the script, and an empty `log` and `exit` for the user to fill. It blocks. */
bool launcher_write(const struct launcher *launcher, struct error *error);
