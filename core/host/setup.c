/* Loads the config and its policies as one set, so that no mix of old and new files goes live. */
#include "host/internal.h"

enum { LOAD_TRIES = 3 };

void setup_clear(struct setup *setup)
{
    chain_destroy(setup->chain);
    config_free(setup->config);
    *setup = (struct setup){0};
}

static bool load_once(struct setup *setup, const struct host_options *options, struct names *files,
                      struct error *error)
{
    const struct config *config = setup->config =
        options->load_config(options->context, files, error);
    return config &&
           (setup->chain = chain_load(config->policies, config->policy_count, files, error));
}

/* The stamp must be taken before the files are read, and only reading them tells which they are. So
 * it loads until they are the same before and after, which also keeps a mix of old and new out. */
bool setup_load(struct setup *setup, const struct host_options *options, struct watched *watched,
                struct error *error)
{
    bool ok = false;
    *setup = (struct setup){0};
    for (int try = 0; try < LOAD_TRIES; try++) {
        struct names files = {0};
        setup_clear(setup);
        watched->stamp = files_stamp(&watched->files);
        ok = load_once(setup, options, &files, error);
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
