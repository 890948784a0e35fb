/* Other programs, run without a shell, each in a session of its own. These calls block. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "base/names.h"
#include "base/os/user.h"

enum { CHILD_OUTPUT_MAX = 64 << 20, CHILD_ERRORS_MAX = 1 << 20 };

struct child {
    char *const *argv;       /* a first word with no slash is looked for on our PATH */
    const char *program;     /* to run in place of the first word, or NULL */
    const struct pairs *env; /* the whole environment; NULL for ours */
    const struct user *user; /* NULL for ours */
    const char *folder;      /* NULL for ours */
    bool dies_with_parent;

    /* For child_run(). */
    int64_t timeout_ms;
    const atomic_bool *stop; /* if not NULL, setting it has the effect of the timeout */
};

/* Starts it on these standard streams, where -1 is /dev/null. The caller waits for the pid. On
 * failure it is -1. */
pid_t child_start(const struct child *child, const int streams[3], struct error *error);

/* What waitpid() gave, as a shell has it: the exit status, or 128 plus the signal. */
int child_status(int wait_status);

/* A field of /proc/PID/stat, for any process; 0 if it cannot be read. It waits for no disk. */
enum process_field { PROCESS_PARENT = 1, PROCESS_FLAGS = 6, PROCESS_START_TICKS = 19 };
int64_t process_stat(pid_t pid, enum process_field field);

struct child_result {
    bool started;
    int status;
    GString *output, *errors; /* never NULL after child_run() */
};

/* Runs it to its end, whatever its status. It fails if the program could not be started, or was
 * killed for its time or its output. Clear the result in either case. */
bool child_run(const struct child *child, struct child_result *result, struct error *error);
void child_result_clear(struct child_result *result);

/* So that `g_auto(child_result) result = {0};` is cleared at the end of its scope. */
typedef struct child_result child_result;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(child_result, child_result_clear)

/* Fails with the program's status and the first lines that it wrote to standard error. */
bool child_fail(const char *program, const struct child_result *result, struct error *error);
