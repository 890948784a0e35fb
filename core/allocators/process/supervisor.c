#include "allocators/process/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "base/units.h"

enum { PLAN = STDIN_FILENO, CONTROL = STDOUT_FILENO, LOG = STDERR_FILENO };
enum { STOPPING_INTERVAL_MS = 50, STATUS_NOT_STARTED = 127, OOM_INTERVAL_MS = 5 * SECOND_MS };

struct supervision {
    json_t *plan;
    struct user user;
    struct path work; /* "" until it is made */
    pid_t executor;   /* 0 once it is reaped: from then on the number may be anybody's */
    int status;
    int64_t kill_at_ms;  /* 0 until it is told to stop */
    int taken_by_signal; /* that ended the executor, if it came from outside Damper; else 0 */
    int64_t oom_kills;   /* the machine's count when the executor was last seen alive */
    int output;
    int64_t log_size;
};

static int64_t now_ms(void)
{
    return (int64_t)(uv_hrtime() / 1000000);
}

/* ---- The log ---- */

static void rotate_log(struct supervision *self)
{
    rename("log", "log.1");
    int fresh = open("log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fresh >= 0) {
        dup2(fresh, LOG);
        close(fresh);
    }
    self->log_size = 0;
}

/* False if there was nothing to read. A full disk loses output, and does not stop the executor. */
static bool copy_output(struct supervision *self)
{
    char chunk[16384];
    ssize_t size = read(self->output, chunk, sizeof chunk);
    if (size == 0) {
        close(self->output);
        self->output = -1;
    }
    if (size <= 0)
        return false;
    if (self->log_size >= option_integer(self->plan, "max_log_size", 0))
        rotate_log(self);
    if (write(LOG, chunk, (size_t)size) > 0)
        self->log_size += size;
    return true;
}

/* ---- The processes ---- */

static pid_t parent_of(const char *pid)
{
    char path[300];
    struct buffer stat = {0};
    struct error ignored;
    pid_t parent = 0;
    if (OLD_file_read(text_format(path, sizeof path, "/proc/%s/stat", pid), 4096, &stat,
                      &ignored)) {
        const char *name_end = strrchr(stat.data, ')'); /* PID (NAME) STATE PARENT ... */
        if (name_end && strlen(name_end) > strlen(") S "))
            parent = (pid_t)strtol(name_end + strlen(") S "), NULL, 10);
    }
    buffer_clear(&stat);
    return parent;
}

/* Orphans fall to the supervisor, so this also reaches those that left the group, as PySpark's
 * workers do. A child keeps its pid until it is reaped here, so no stranger can be hit. */
static void signal_children(int number)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && parent_of(entry->d_name) == getpid())
            kill(pid, number);
    }
    closedir(processes);
}

/* How many processes the kernel has killed for lack of memory since the machine started. */
static int64_t count_oom_kills(void)
{
    struct buffer counters = {0};
    struct error ignored;
    OLD_file_read("/proc/vmstat", 1 << 16, &counters, &ignored);
    const char *line = strstr(text_or_empty(counters.data), "\noom_kill ");
    int64_t count = line ? strtoll(line + strlen("\noom_kill "), NULL, 10) : 0;
    buffer_clear(&counters);
    return count;
}

/* The signal with which somebody ended the executor, or 0. A JVM that handles one exits with the
 * same status as a process that dies of it. Running out of memory is the app's own doing. */
static int outside_signal(const struct supervision *self)
{
    int number = self->status - 128;
    if (number == SIGKILL)
        return count_oom_kills() == self->oom_kills ? number : 0;
    return number == SIGHUP || number == SIGINT || number == SIGTERM ? number : 0;
}

static void stop(struct supervision *self)
{
    if (self->kill_at_ms)
        return;
    self->kill_at_ms = now_ms() + option_integer(self->plan, "stop_timeout_ms", 0);
    kill(-self->executor, SIGTERM);
}

static void kill_all(const struct supervision *self)
{
    if (self->executor)
        kill(-self->executor, SIGKILL);
    signal_children(SIGKILL);
}

/* False once no child is left. */
static bool reap(struct supervision *self)
{
    for (;;) {
        siginfo_t ended = {0};
        int status = 0;
        if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0)
            return false;
        if (ended.si_pid == 0)
            return true;
        bool is_executor = ended.si_pid == self->executor;
        bool was_stopped = self->kill_at_ms != 0;
        if (is_executor)
            stop(self); /* the rest of its group, while the number is still its own */
        waitpid(ended.si_pid, &status, 0);
        if (is_executor) {
            self->executor = 0;
            self->status = child_status(status);
            if (!was_stopped)
                self->taken_by_signal = outside_signal(self);
            signal_children(SIGTERM);
        }
    }
}

static void watch(struct supervision *self, int signals)
{
    int64_t counted_ms = now_ms();
    while (reap(self)) {
        if (now_ms() - counted_ms >= OOM_INTERVAL_MS) {
            self->oom_kills = count_oom_kills();
            counted_ms = now_ms();
        }
        struct pollfd sources[] = {
            {self->output, POLLIN, 0}, {CONTROL, POLLIN, 0}, {signals, POLLIN, 0}};
        struct signalfd_siginfo got;
        poll(sources, G_N_ELEMENTS(sources),
             self->kill_at_ms ? STOPPING_INTERVAL_MS : OOM_INTERVAL_MS);
        if (sources[0].revents)
            copy_output(self);
        if (sources[1].revents && read(CONTROL, &got, sizeof got) > 0)
            stop(self);
        if (sources[2].revents && read(signals, &got, sizeof got) > 0 && got.ssi_signo != SIGCHLD &&
            !self->kill_at_ms) {
            self->taken_by_signal = (int)got.ssi_signo;
            stop(self);
        }
        if (self->kill_at_ms && now_ms() >= self->kill_at_ms)
            kill_all(self);
    }
    while (copy_output(self))
        ;
}

/* ---- Before and after ---- */

static bool make_work_folder(struct supervision *self, struct error *error)
{
    struct path work, file;
    text_format(work.text, sizeof work.text, "%s", option_text(self->plan, "work_dir", ""));
    if (!mkdtemp(work.text))
        return fail(error, ERROR_UNAVAILABLE, "cannot make %s: %s; check the allocator's work_dir",
                    work.text, strerror(errno));
    self->work = work;
    const char *resources = option_text(self->plan, "resources", NULL);
    text_format(file.text, sizeof file.text, "%s/" RESOURCES_FILE, work.text);
    return file_write(WORK_FILE, work.text, strlen(work.text), 0600, error) &&
           (!resources || file_write(file.text, resources, strlen(resources), 0644, error)) &&
           user_give(&self->user, work.text, error);
}

/* As the executor's user, whom the links in it cannot lead astray. */
void work_folder_remove(const char *path, const struct user *user)
{
    struct child child = {
        .argv = (char *[]){"/bin/rm", "-rf", "--", (char *)path, NULL},
        .env = &(struct pairs){0},
        .user = user,
        .folder = "/",
        .timeout_ms = 10 * MINUTE_MS,
    };
    struct child_result result;
    struct error ignored;
    child_run(&child, &result, &ignored);
    child_result_clear(&result);
}

/* Keeps the executor's shuffle files from other users. See launch_keeps_files_in_folder(). */
static bool protect_local_files(const struct supervision *self, struct pairs *env)
{
    if (json_is_true(json_object_get(self->plan, "keeps_files_in_folder")))
        return pairs_set(env, LOCAL_DIRS_VARIABLE, self->work.text);
    umask(077);
    return true;
}

static bool start_executor(struct supervision *self, struct error *error)
{
    struct names argv = {0};
    struct pairs env = {0};
    int output[2];
    if (pipe2(output, O_CLOEXEC) != 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot make a pipe: %s", strerror(errno));
    self->output = output[0];
    fcntl(self->output, F_SETFL, O_NONBLOCK);
    if ((option_add_list(&argv, json_object_get(self->plan, "argv")) &&
         option_add_map(&env, json_object_get(self->plan, "env")) &&
         protect_local_files(self, &env)) ||
        fail_memory(error)) {
        struct child child = {.argv = argv.items,
                              .env = &env,
                              .user = &self->user,
                              .folder = self->work.text,
                              .dies_with_parent = true};
        self->executor = child_start(&child, (int[]){-1, output[1], output[1]}, error);
    }
    close(output[1]);
    names_clear(&argv);
    pairs_clear(&env);
    return self->executor > 0;
}

static bool open_signals(int *signals, struct error *error)
{
    sigset_t taken;
    sigemptyset(&taken);
    sigaddset(&taken, SIGCHLD);
    sigaddset(&taken, SIGTERM);
    sigaddset(&taken, SIGINT);
    sigprocmask(SIG_BLOCK, &taken, NULL);
    signal(SIGHUP, SIG_IGN); /* meant for a server of the same name */
    *signals = signalfd(-1, &taken, SFD_CLOEXEC);
    return (*signals >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0) ||
           fail(error, ERROR_UNAVAILABLE, "cannot watch processes: %s", strerror(errno));
}

static bool write_number(const char *file, int number, struct error *error)
{
    char text[16];
    text_format(text, sizeof text, "%d\n", number);
    return file_write(file, text, strlen(text), 0600, error);
}

bool supervisor_run(struct error *error)
{
    struct supervision self = {.status = STATUS_NOT_STARTED, .oom_kills = count_oom_kills()};
    self.plan = isatty(PLAN) ? NULL : json_loadf(stdin, 0, NULL);
    if (json_array_size(json_object_get(self.plan, "argv")) == 0) {
        json_decref(self.plan);
        return fail(error, ERROR_INVALID, "this command is for the server to run");
    }
    int signals;
    bool ok = open_signals(&signals, error) &&
              user_find(option_text(self.plan, "run_as", NULL), &self.user, error) &&
              make_work_folder(&self, error) && start_executor(&self, error);
    if (ok)
        watch(&self, signals);
    if (self.work.text[0])
        work_folder_remove(self.work.text, &self.user);
    json_decref(self.plan);

    return (!self.taken_by_signal || write_number(SIGNAL_FILE, self.taken_by_signal, error)) &&
           write_number("exit", self.status, error) && ok;
}
