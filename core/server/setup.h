/* The config and its policies: what a reload replaces in one step. Loading blocks, and may run on
 * any thread. */
#pragma once

#include "config/config.h"

struct setup {
    struct config *config;
    struct chain *chain;
};

/* The files that a setup came from, and how they stood. */
struct watched {
    struct names files;
    uint64_t stamp;
};

/* Brings `watched` up to date whether it succeeds or not. After a failure the setup is empty. */
bool setup_load(struct setup *setup, const struct config_source *source, struct watched *watched,
                struct error *error);
void setup_clear(struct setup *setup);

/* Changes when one of the files does, or a link on the way to it. */
uint64_t files_stamp(const struct names *files);
