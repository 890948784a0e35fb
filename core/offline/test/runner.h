/* Runs a policy's test file, in a sandbox that has the functions of api.lua. */
#pragma once

#include "base/error.h"

struct test_run {
    const char *only; /* runs just the tests with this in their name; or NULL */

    /* For each test; `failure` is NULL if it passed. A file that cannot be run is one failure. */
    void (*report)(void *context, const char *file, const char *name, const char *failure);
    void *context;
    const struct plugins *plugins; /* for the configs that tests load */
};

void test_run_file(const struct test_run *run, const char *file);
