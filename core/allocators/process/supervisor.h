/* Each executor of the `process` allocator is the child of a small supervisor, `damper supervise`,
 * which outlives the server. It keeps the log and the exit status, and leaves no process behind.
 *
 * The supervisor holds the reading end of the named pipe `control` in the executor's folder. So any
 * server can open the pipe to learn that the executor lives, see it break at the end, and write a
 * byte to stop it. No pid is ever stored, and none can be mistaken. */
#pragma once

#include "allocators/launch/folder.h"

/* ---- The server's side. These block. ---- */

struct supervisor {
    int control; /* -1 if there is no supervisor */
    pid_t pid;   /* to wait for; 0 unless it is this server's child */
};

/* In a claimed folder, for a resolved launch. */
bool supervisor_start(const char *root, struct launch *launch, const struct pairs *addresses,
                      struct supervisor *supervisor, struct error *error);

/* It fails only if it cannot tell whether there is one. */
bool supervisor_find(const char *root, const struct executor_name *name,
                     struct supervisor *supervisor, struct error *error);

/* Removes the working folder that a supervisor left behind when it was killed. */
void supervisor_clean_up(const char *root, const struct executor_name *name);

/* ---- The supervisor's side ---- */

/* Runs in the executor's folder, with the plan as standard input, `control` as standard output and
 * the log as standard error. */
bool supervisor_run(struct error *error);

/* It blocks. */
void work_folder_remove(const char *path, const struct user *user);

/* In the executor's folder: the path of its working folder, and the number of the signal with which
 * somebody other than Damper ended it. */
#define WORK_FILE "work"
#define SIGNAL_FILE "signal"

/* In the executor's working folder. */
#define RESOURCES_FILE "resources.json"
