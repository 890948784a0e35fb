#include "allocators/batch/launcher.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "allocators/launch/launch.h"
#include "base/os/file.h"
#include "base/text.h"
#include "base/units.h"

void launcher_quote(struct buffer *script, const char *text)
{
    buffer_append_text(script, "'");
    for (; *text; text++)
        buffer_append(script, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    buffer_append_text(script, "'");
}

static bool is_shell_name(const char *name)
{
    const char *end = name;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    return *end == '\0' && end > name && !isdigit((unsigned char)*name);
}

/* The variables are set in a subshell, where none can touch the script's own. */
static void write_command(const struct launcher *launcher, struct buffer *script)
{
    buffer_append_text(script, "(\n");
    for (size_t i = 0; i < launcher->env->count; i++) {
        const struct pair *variable = &launcher->env->items[i];
        if (!is_shell_name(variable->key))
            continue;
        buffer_printf(script, "    export %s=", variable->key);
        launcher_quote(script, text_or_empty(variable->value));
        buffer_append_text(script, "\n");
    }
    buffer_append_text(script, "    exec");
    for (size_t i = 0; i < launcher->argv->count; i++) {
        buffer_append_text(script, " ");
        launcher_quote(script, launcher->argv->items[i]);
    }
    buffer_append_text(script, "\n)");
}

/* A scheduler sends SIGTERM to every process of a job, and SIGKILL some seconds later. The trap
 * lets the script wait for the command. */
static void write_driver_run(const struct launcher *launcher, struct buffer *script)
{
    buffer_append_text(script, "trap : TERM\ncd ");
    launcher_quote(script, launcher->work_folder);
    buffer_append_text(script, " && ");
    write_command(launcher, script);
    buffer_append_text(script, "\nstatus=$?\n"
                               "echo $status >\"$files/exit\"\n");
}

/* An executor gets two seconds after SIGTERM. That frees its room however long the site would wait,
 * and leaves time to remove its folder before the scheduler's SIGKILL ends the script too. */
static void write_executor_run(const struct launcher *launcher, struct buffer *script)
{
    buffer_append_text(script, "stopped=\n"
                               "trap 'stopped=yes' TERM\n"
                               "scratch=$(mktemp -d) && cd \"$scratch\" ||\n"
                               "    { echo 1 >\"$files/exit\"; exit 1; }\n");
    buffer_append_text(script, launcher->keeps_files_in_folder ? "export " LOCAL_DIRS_VARIABLE
                                                                 "=\"$scratch\"\n"
                                                               : "umask 077\n");
    write_command(launcher, script);
    buffer_append_text(script, " &\n"
                               "executor=$!\n"
                               "[ -n \"$stopped\" ] || wait $executor\n"
                               "status=$?\n"
                               "trap '' TERM\n"
                               "if [ -n \"$stopped\" ]; then\n"
                               "    status=143\n"
                               "    (sleep 2; kill -KILL $executor 2>/dev/null) &\n"
                               "    wait $executor\n"
                               "    kill -KILL $! 2>/dev/null\n"
                               "fi\n"
                               "echo $status >\"$files/exit\"\n"
                               "rm -rf \"$scratch\"\n");
}

static void write_script(const struct launcher *launcher, struct buffer *script)
{
    buffer_append_text(script, "files=");
    launcher_quote(script, launcher->folder);
    buffer_append_text(script, "\nexec </dev/null >>\"$files/log\" 2>&1\n"
                               "rm -f \"$files/" LAUNCHER_FILE "\" 2>/dev/null\n");
    if (launcher->work_folder)
        write_driver_run(launcher, script);
    else
        write_executor_run(launcher, script);
    buffer_append_text(script, "exit $status\n");
}

static bool write_file(const struct launcher *launcher, const char *name, const char *text,
                       struct error *error)
{
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/%s", launcher->folder, name);
    return file_write(path, text, strlen(text), 0600, error) &&
           user_give(launcher->user, path, error);
}

/* A job that cannot reach its log fails without a word, and PBS may then never let go of it. */
static bool check_reach(const struct launcher *launcher, struct error *error)
{
    if (!launcher->user->is_other)
        return true;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" LAUNCHER_FILE, launcher->folder);
    struct child child = {.argv = (char *[]){"/usr/bin/test", "-r", path, NULL},
                          .env = &(struct pairs){0},
                          .user = launcher->user,
                          .folder = "/",
                          .timeout_ms = MINUTE_MS};
    struct child_result result;
    bool ok = child_run(&child, &result, error) &&
              (result.status == 0 ||
               fail(error, ERROR_FORBIDDEN,
                    "%s cannot reach %s: set shared_dir to a folder that this user may enter",
                    launcher->user->name, launcher->folder));
    child_result_clear(&result);
    return ok;
}

bool launcher_write(const struct launcher *launcher, struct error *error)
{
    struct buffer script = {0};
    write_script(launcher, &script);
    bool ok = (!script.failed || fail_memory(error)) && write_file(launcher, "log", "", error) &&
              write_file(launcher, "exit", "", error) &&
              write_file(launcher, LAUNCHER_FILE, script.data, error) &&
              check_reach(launcher, error);
    buffer_clear(&script);
    return ok;
}
