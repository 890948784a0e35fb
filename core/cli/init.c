/* damper init */
#include <limits.h>
#include <sys/stat.h>

#include "base/embedded.h"
#include "base/os/file.h"
#include "base/os/terminal.h"
#include "base/text.h"
#include "cli/command.h"

static const char *const names[] = {"damper.lua", "policy.lua", "policy_test.lua"};

static bool write_starter(const char *folder, struct error *error)
{
    char paths[G_N_ELEMENTS(names)][PATH_MAX], source[64];
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        text_format(paths[i], PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", names[i]);
        if (lstat(paths[i], &(struct stat){0}) == 0)
            return fail(error, ERROR_CONFLICT,
                        "%s exists, so nothing was written: name another folder", paths[i]);
    }
    if (!file_make_folders(folder, 0777, error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const struct embedded_file *file =
            embedded_find(text_format(source, sizeof source, "conf/starter/%s", names[i]));
        if (!file_write(paths[i], file->data, file->size, 0644, error))
            return false;
        terminal_line(stdout, STYLE_PLAIN, "wrote %s", paths[i]);
    }
    return true;
}

static int run_init(const struct invocation *invocation)
{
    const char *folder = invocation->operands.count ? invocation->operands.items[0] : "";
    struct error error;
    if (!write_starter(folder, &error))
        return command_fail(EXIT_FAILED, "%s", error.message);
    printf("\nNext%s:\n"
           "  damper check\n"
           "  damper test\n"
           "  damper serve\n",
           *folder ? ", in that folder" : "");
    return EXIT_OK;
}

const struct command init_command = {
    .name = "init",
    .operands = "[FOLDER]",
    .summary = "Write a starter config, policy and test",
    .details = "It writes into FOLDER (default: this one), and replaces no file.",
    .max_operands = 1,
    .run = run_init,
};
