/* The server's side of the supervisor: writes its plan, starts it, and finds it again. */
#include "allocators/process/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "allocators/process/inventory.h"
#include "base/json/writer.h"
#include "base/os/file.h"
#include "base/text.h"
#include "base/units.h"

enum { STOP_TIMEOUT_DEFAULT_MS = 10 * SECOND_MS, LOG_SIZE_DEFAULT = 16 << 20 };

static bool add_local_variables(struct launch *launch)
{
    const char *const of_this_host[] = {"SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"};
    return env_inherit(&launch->env, of_this_host, G_N_ELEMENTS(of_this_host)) &&
           env_describe_user(&launch->env, &launch->user);
}

/* Where GPUs are shared out, an executor that was given none sees none. */
static bool add_addresses(struct launch *launch, const struct pairs *addresses)
{
    bool shares_gpus = json_object_get(json_object_get(launch->options, "resources"), "gpu");
    if (shares_gpus && !pairs_set(&launch->env, "CUDA_VISIBLE_DEVICES",
                                  text_or_empty(pairs_get(addresses, "gpu"))))
        return false;
    return addresses->count == 0 || (names_add(&launch->argv, "--resourcesFile") &&
                                     names_add(&launch->argv, RESOURCES_FILE));
}

static const char *temporary_folder(void)
{
    const char *named = text_or_empty(getenv("TMPDIR"));
    return named[0] == '/' ? named : "/tmp";
}

static bool write_plan(const struct launch *launch, const struct pairs *addresses,
                       struct buffer *plan)
{
    const json_t *options = launch->options;
    struct buffer resources = {0};
    struct path work;
    inventory_write_file(addresses, &resources);
    text_format(work.text, sizeof work.text, "%s/damper-%s-XXXXXX",
                option_text(options, "work_dir", temporary_folder()), launch->name.text);

    put_object(plan, NULL);
    put_names(plan, "argv", &launch->argv);
    put_pairs(plan, "env", &launch->env);
    put_text_or_null(plan, "run_as", launch->run_as);
    put_text(plan, "work_dir", work.text);
    put_boolean(plan, "keeps_files_in_folder", launch_keeps_files_in_folder(launch));
    put_text_or_null(plan, "resources", addresses->count ? resources.data : NULL);
    put_integer(plan, "stop_timeout_ms",
                option_integer(options, "stop_timeout", STOP_TIMEOUT_DEFAULT_MS));
    put_integer(plan, "max_log_size", option_integer(options, "max_log_size", LOG_SIZE_DEFAULT));
    end_object(plan);
    bool ok = !plan->failed && !resources.failed;
    buffer_clear(&resources);
    return ok;
}

/* The plan holds secrets, so it goes by a file that is only in memory. */
static bool open_streams(const char *root, const struct executor_name *name,
                         const struct buffer *plan, int streams[3], int *control)
{
    struct path pipe = folder_path(root, name, "control"), log = folder_path(root, name, "log");
    return (streams[0] = memfd_create("plan", MFD_CLOEXEC)) >= 0 &&
           pwrite(streams[0], plan->data, plan->size, 0) == (ssize_t)plan->size &&
           mkfifo(pipe.text, 0600) == 0 &&
           (streams[1] = open(pipe.text, O_RDWR | O_CLOEXEC)) >= 0 &&
           (streams[2] = open(log.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) >= 0 &&
           (*control = open(pipe.text, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) >= 0;
}

bool supervisor_start(const char *root, struct launch *launch, const struct pairs *addresses,
                      struct supervisor *supervisor, struct error *error)
{
    struct buffer plan = {0};
    struct path folder = folder_path(root, &launch->name, "");
    struct child child = {
        .program = "/proc/self/exe", /* it works also once an upgrade has replaced the file */
        .argv = (char *[]){"damper", "supervise", launch->name.text, NULL},
        .folder = folder.text,
    };
    int streams[3] = {-1, -1, -1}, control = -1;
    pid_t pid = -1;
    if (!add_local_variables(launch) || !add_addresses(launch, addresses) ||
        !write_plan(launch, addresses, &plan))
        (void)fail_memory(error);
    else if (!open_streams(root, &launch->name, &plan, streams, &control))
        error_set(error, ERROR_UNAVAILABLE, "cannot fill %s: %s", folder.text, strerror(errno));
    else
        pid = child_start(&child, streams, error);

    buffer_clear(&plan);
    for (int i = 0; i < 3; i++)
        if (streams[i] >= 0)
            close(streams[i]);
    if (pid > 0)
        *supervisor = (struct supervisor){control, pid};
    else if (control >= 0)
        close(control);
    return pid > 0;
}

bool supervisor_find(const char *root, const struct executor_name *name,
                     struct supervisor *supervisor, struct error *error)
{
    struct path pipe = folder_path(root, name, "control");
    *supervisor = (struct supervisor){open(pipe.text, O_WRONLY | O_NONBLOCK | O_CLOEXEC), 0};
    return supervisor->control >= 0 || errno == ENXIO || errno == ENOENT ||
           fail(error, ERROR_UNAVAILABLE, "cannot open %s: %s", pipe.text, strerror(errno));
}

void supervisor_clean_up(const char *root, const struct executor_name *name)
{
    struct buffer path = {0};
    struct error ignored; /* without these files, no working folder was made */
    struct user user;
    json_t *record = NULL;
    if (OLD_file_read(folder_path(root, name, WORK_FILE).text, PATH_MAX, &path, &ignored) &&
        folder_record(root, name, &record, &ignored) &&
        user_find(option_text(record, "run_as", NULL), &user, &ignored))
        work_folder_remove(path.data, &user);
    json_decref(record);
    buffer_clear(&path);
}
