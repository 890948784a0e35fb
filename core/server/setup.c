#include "server/setup.h"

#include <sys/stat.h>

enum { LOAD_TRIES = 3 };

uint64_t files_stamp(const struct names *files)
{
    uint64_t stamp = 0;
    for (size_t i = 0; i < files->count; i++) {
        struct stat file;
        if (stat(files->items[i], &file) != 0)
            file = (struct stat){0};
        const uint64_t parts[] = {file.st_dev, file.st_ino, (uint64_t)file.st_size,
                                  (uint64_t)file.st_ctim.tv_sec, (uint64_t)file.st_ctim.tv_nsec};
        for (size_t part = 0; part < sizeof parts / sizeof *parts; part++)
            stamp = stamp * UINT64_C(0x100000001b3) + parts[part] + 1;
    }
    return stamp;
}

void setup_clear(struct setup *setup)
{
    chain_destroy(setup->chain);
    config_free(setup->config);
    *setup = (struct setup){0};
}

static bool load_once(struct setup *setup, struct config_source source, struct names *files,
                      struct error *error)
{
    source.files = files;
    const struct config *config = setup->config = config_load(&source, error);
    return config &&
           (setup->chain = chain_load(config->policies, config->policy_count, files, error));
}

/* The stamp must be taken before the files are read, and only reading them tells which they are. So
 * it loads until they are the same before and after, which also keeps a mix of old and new out. */
bool setup_load(struct setup *setup, const struct config_source *source, struct watched *watched,
                struct error *error)
{
    bool ok = false;
    *setup = (struct setup){0};
    for (int try = 0; try < LOAD_TRIES; try++) {
        struct names files = {0};
        setup_clear(setup);
        watched->stamp = files_stamp(&watched->files);
        ok = load_once(setup, *source, &files, error);
        if (files.count) {
            names_clear(&watched->files);
            watched->files = files;
        } else {
            names_clear(&files);
        }
        if (files_stamp(&watched->files) == watched->stamp)
            break;
    }
    if (!ok)
        setup_clear(setup);
    return ok;
}
