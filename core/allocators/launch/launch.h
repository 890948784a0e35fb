/* One launch of the operator's command, for `process`, `pbs` and `slurm`: copied from the engine on
 * the loop, then made into a user, arguments and variables on a thread. */
#pragma once

#include "base/os/child.h"
#include "host/allocator.h"

/* The options that the three allocators share. */
/* clang-format off */
#define LAUNCH_OPTIONS                                                                             \
    {.name = "spark_home", .type = OPTION_PATH},                                                   \
    {.name = "command", .type = OPTION_STRING, .shape = OPTION_LIST},                              \
    {.name = "java_options", .type = OPTION_STRING, .shape = OPTION_LIST},                         \
    {.name = "env", .type = OPTION_STRING, .shape = OPTION_MAP},                                   \
    {.name = "allow_env", .type = OPTION_STRING, .shape = OPTION_LIST},                            \
    {.name = "allow_java_options", .type = OPTION_STRING, .shape = OPTION_LIST},                   \
    {.name = "run_as", .type = OPTION_STRING},                                                     \
    {.name = "kept_logs", .type = OPTION_COUNT}
/* clang-format on */

/* An option's value, or `otherwise` if it is not set. */
int64_t option_integer(const json_t *options, const char *key, int64_t otherwise);
const char *option_text(const json_t *options, const char *key, const char *otherwise);

/* These two add an option's list or map, which may be NULL. */
bool option_add_list(struct names *names, const json_t *list);
bool option_add_map(struct pairs *pairs, const json_t *map);

/* These two leave alone a variable that is set. */
bool env_inherit(struct pairs *env, const char *const *names, size_t count);
bool env_describe_user(struct pairs *env, const struct user *user);

/* What an executor's folder and its batch job are called. */
struct executor_name {
    char app[64], id[64];
    char text[128]; /* "APP.ID" */
};

struct executor_name executor_name(const char *app, const char *id);
bool executor_name_parse(const char *text, struct executor_name *name);

/* Tells the server about the executor. */
void executor_observe(struct allocator *allocator, const struct executor_name *name,
                      struct observation observation);

/* For a launch that did not happen. With no removal and no error it was stale, and comes again. */
void executor_report_no_launch(struct allocator *allocator, const struct executor_name *name,
                               bool was_removed, const struct error *error);

/* NULL if the engine is being loaded or does not know it. */
const struct executor *executor_find(const struct allocator *allocator,
                                     const struct executor_name *name);

struct launch {
    struct executor_name name;
    char *profile;
    int64_t created_ms;
    struct amounts resources; /* with aliases resolved for "gpu" */
    json_t *values, *options;
    char *run_as;
    bool for_tenant;
    bool has_shuffle_service;

    /* From launch_resolve(). */
    struct user user;
    struct names argv;
    struct pairs env;
};

/* The user that the app's executors run as; NULL for Damper's own. */
const char *launch_run_as(const struct engine *engine, const struct app *app,
                          const json_t *options);

/* NULL, with the error left alone, if the launch is no longer wanted. */
struct launch *launch_confirm(const struct allocator *allocator, const struct executor_name *name,
                              int64_t generation, json_t *options, struct error *error);
void launch_destroy(struct launch *launch);

/* Finds the user and Spark, and builds the command. It blocks. */
bool launch_resolve(struct launch *launch, struct error *error);

/* Where Spark writes shuffle files, spills and cached blocks. */
#define LOCAL_DIRS_VARIABLE "SPARK_LOCAL_DIRS"

/* For a resolved launch: whether those files go into the executor's working folder, which is
 * private and goes when it ends. They do not if the operator has named a place, or if a shuffle
 * service must serve them after that end. The executor then needs umask 077 to keep them private.
 */
bool launch_keeps_files_in_folder(const struct launch *launch);
