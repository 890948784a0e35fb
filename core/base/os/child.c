/* Plain fork and exec, because libuv's spawn belongs to the loop, and these calls run on worker
 * threads and must set the user's supplementary groups. */
#include "base/os/child.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/close_range.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"

enum { CHECK_INTERVAL_MS = 50 };

/* ---- Between fork and exec: other threads may hold locks, so nothing here allocates ---- */

static bool redirect_streams(const int streams[3])
{
    int copies[3]; /* so that placing one stream cannot close the source of the next */
    for (int i = 0; i < 3; i++) {
        int source = streams[i] >= 0 ? streams[i] : open("/dev/null", O_RDWR | O_CLOEXEC);
        copies[i] = fcntl(source, F_DUPFD_CLOEXEC, 3);
    }
    for (int i = 0; i < 3; i++)
        if (dup2(copies[i], i) < 0)
            return false;
    syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_CLOEXEC); /* for libraries that forget the flag */
    return true;
}

static bool switch_user(const struct user *user)
{
    if (!user || !user->is_other)
        return true;
    return setgroups((size_t)user->group_count, user->groups) == 0 && setgid(user->gid) == 0 &&
           setuid(user->uid) == 0;
}

/* Returns only on failure. */
static void exec_child(const struct child *child, const int streams[3], char *const *env)
{
    if (setsid() < 0 || !redirect_streams(streams) || !switch_user(child->user))
        return;
    /* As the user, who may have swapped their folder for a link to one beyond their reach. */
    if (child->folder && chdir(child->folder) != 0)
        return;
    if (child->dies_with_parent) /* a change of user would clear it, so it comes after */
        prctl(PR_SET_PDEATHSIG, SIGKILL);

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvpe(child->program ? child->program : child->argv[0], child->argv, env);
}

/* ---- Starting ---- */

/* On failure errno is the child's own, which comes back through a pipe that exec closes. */
static pid_t fork_and_exec(const struct child *child, const int streams[3], char *const *env)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return -1;
    pid_t pid = fork();
    if (pid == 0) {
        exec_child(child, streams, env);
        int cause = errno;
        _exit(write(report[1], &cause, sizeof cause) > 0 ? 127 : 126);
    }
    int cause = errno;
    close(report[1]);
    if (pid > 0 && TEMP_FAILURE_RETRY(read(report[0], &cause, sizeof cause)) > 0) {
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
        pid = -1;
    }
    close(report[0]);
    errno = cause;
    return pid;
}

pid_t child_start(const struct child *child, const int streams[3], struct error *error)
{
    g_autoptr(GPtrArray) env = g_ptr_array_new_null_terminated(1, g_free, true);
    for (size_t i = 0; child->env && i < child->env->count; i++) {
        const struct pair *variable = &child->env->items[i];
        g_ptr_array_add(env, g_strconcat(variable->key, "=", variable->value, NULL));
    }
    pid_t pid = fork_and_exec(child, streams, child->env ? (char **)env->pdata : environ);
    if (pid < 0)
        error_set(error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE, "cannot run %s: %s",
                  child->argv[0], strerror(errno));
    return pid;
}

int child_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int64_t process_stat(pid_t pid, enum process_field field)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", (int)pid), *stat = NULL;
    if (!g_file_get_contents(path, &stat, NULL, NULL))
        return 0;
    /* PID (NAME) STATE PARENT ...: the name may hold anything, so fields count from its end. */
    const char *at = strrchr(stat, ')');
    for (unsigned i = 0; at && i <= field; i++)
        at = strchr(at + 1, ' ');
    return at ? strtoll(at, NULL, 10) : 0;
}

/* ---- Running to the end ---- */

/* Reads what is there now, and closes the pipe at its end. False if the limit would be passed. */
static bool read_pipe(struct pollfd *source, GString *into, size_t limit)
{
    char chunk[16384];
    while (source->fd >= 0 && poll(source, 1, 0) > 0) {
        ssize_t size = TEMP_FAILURE_RETRY(read(source->fd, chunk, sizeof chunk));
        if (size <= 0) {
            close(source->fd);
            source->fd = -1;
        } else if (into->len + (size_t)size > limit) {
            return false;
        } else {
            g_string_append_len(into, chunk, size);
        }
    }
    return true;
}

/* Waits for the process and not for the end of its pipes, which a daemon may keep open. */
static bool collect_output(const struct child *child, pid_t pid, struct pollfd sources[2],
                           struct child_result *result, struct error *error)
{
    int64_t deadline_us = g_get_monotonic_time() + child->timeout_ms * 1000;
    int status = 0;
    bool ended = false, overflowed = false, late = false;
    while (!ended && !overflowed && !late) {
        poll(sources, 2, sources[0].fd < 0 && sources[1].fd < 0 ? 1 : CHECK_INTERVAL_MS);
        ended = waitpid(pid, &status, WNOHANG) == pid;
        overflowed = !read_pipe(&sources[0], result->output, CHILD_OUTPUT_MAX) ||
                     !read_pipe(&sources[1], result->errors, CHILD_ERRORS_MAX);
        late = g_get_monotonic_time() > deadline_us || (child->stop && *child->stop);
    }
    if (!ended) {
        kill(-pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    }
    result->status = child_status(status);
    if (overflowed)
        return fail(error, ERROR_TOO_LARGE, "%s printed more than can be kept", child->argv[0]);
    if (!ended)
        return fail(error, ERROR_BUSY, "%s gave no answer within %s", child->argv[0],
                    duration_format(child->timeout_ms).text);
    return true;
}

static void close_both(int first, int second)
{
    if (first >= 0)
        close(first);
    if (second >= 0)
        close(second);
}

bool child_run(const struct child *child, struct child_result *result, struct error *error)
{
    *result = (struct child_result){.output = g_string_new(""), .errors = g_string_new("")};
    int output[2] = {-1, -1}, errors[2] = {-1, -1};
    pid_t pid = -1;
    if (pipe2(output, O_CLOEXEC) == 0 && pipe2(errors, O_CLOEXEC) == 0)
        pid = child_start(child, (int[]){-1, output[1], errors[1]}, error);
    else
        error_set(error, ERROR_UNAVAILABLE, "cannot run %s: %s", child->argv[0], strerror(errno));
    close_both(output[1], errors[1]);

    struct pollfd sources[] = {{output[0], POLLIN, 0}, {errors[0], POLLIN, 0}};
    result->started = pid > 0;
    bool ok = result->started && collect_output(child, pid, sources, result, error);
    close_both(sources[0].fd, sources[1].fd);
    return ok;
}

void child_result_clear(struct child_result *result)
{
    if (result->output)
        g_string_free(result->output, true);
    if (result->errors)
        g_string_free(result->errors, true);
    result->output = result->errors = NULL;
}

bool child_fail(const char *program, const struct child_result *result, struct error *error)
{
    g_autoptr(GString) said = g_string_new("");
    const char *line = result->errors->str;
    for (int count = 0; count < 3 && *line && !g_str_has_prefix(line, "usage:"); count++) {
        size_t length = strcspn(line, "\n");
        g_string_append_printf(said, "%s%.*s", count ? "; " : ": ", (int)length, line);
        line += length + strspn(line + length, "\n");
    }
    error_set(error, ERROR_UNAVAILABLE, "%s exited with status %d%s", program, result->status,
              said->str);
    text_repair_utf8(error->message);
    return false;
}
