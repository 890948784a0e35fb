/* One launch of the operator's command, for `process`, `pbs` and `slurm`. It is copied from the
 * engine on the loop, and then made into a user, arguments and variables on a thread, because
 * looking up a user or Spark may block. */
#pragma once

#include "base/os/child.h"
#include "host/allocator.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

void names_add_words(struct names *names, const char *const *words);

/* Whether a shell would take it as the name of a variable. */
bool env_is_name(const char *name);

/* These two leave alone a variable that is set already. */
void env_inherit(struct pairs *env, const char *const *names);
void env_describe_user(struct pairs *env, const struct user *user);

bool has_control_character(const char *text);

/* The `cpu`, rounded up; 1 if there is none. */
int64_t whole_cores(const struct amounts *resources);

/* What an executor's folder and its batch job are called. */
struct executor_name {
    char app[64], id[64];
    char text[128]; /* "APP.ID" */
};

struct executor_name executor_name(const char *app, const char *id);
bool executor_name_parse(const char *text, struct executor_name *name);

struct launch {
    struct executor_name name;
    char *profile;
    int64_t created_ms;
    struct amounts resources; /* with aliases resolved for "gpu" */
    json_t *values;           /* the profile's "launch", from the driver */
    json_t *options;          /* the allocator's, from the operator */
    char *run_as;
    bool for_tenant;
    bool runs_as_caller; /* so run_as must be in one of its tenant's unix_groups */
    struct names unix_groups;
    bool has_shuffle_service;
    struct error refusal; /* for launch_resolve() to fail with, if it has a kind */

    /* From launch_resolve(). */
    struct user user;
    struct names argv;
    struct pairs env;
};

/* The user that the app's executors run as; NULL for Damper's own. */
const char *launch_run_as(const struct engine *engine, const struct app *app,
                          const json_t *options);

/* A server with tenants is root in order to start their executors as other users. That is no reason
 * to run an admin's tasks as root, so there the allocator must name their user. */
bool launch_check_admins_user(const struct allocator *allocator, const json_t *options,
                              struct error *error);

/* Copies the launch from the engine. NULL if it is no longer wanted. */
struct launch *launch_confirm(const struct allocator *allocator, const struct executor_name *name,
                              int64_t generation, json_t *options);
void launch_destroy(struct launch *launch);

/* As user_find(), but it refuses a user that a tenant's executors must not run as. It blocks. */
bool launch_find_user(const char *run_as, bool for_tenant, struct user *user, struct error *error);

/* Whether `test FLAG PATH` succeeds for another user. It blocks. */
bool launch_user_may(const struct user *user, const char *flag, const char *path);

/* Whether the allocator runs its command as it is. If not, the command is a Spark executor's. */
bool launcher_is_plain(const json_t *options);

/* Finds the user, and builds the command and its variables. It blocks. */
bool launch_resolve(struct launch *launch, struct error *error);

/* Its last step under Spark's launcher, which may have to find Spark first. */
bool launch_complete_spark(struct launch *launch, struct error *error);

/* Where Spark writes shuffle files, spills and cached blocks. */
#define LOCAL_DIRS_VARIABLE "SPARK_LOCAL_DIRS"

/* For a resolved launch: the variable that sends the executor's scratch files into its working
 * folder, which is private and is removed when it ends. NULL if the operator has named a place, or
 * if a shuffle service must serve them later. The executor then needs umask 077. */
const char *launch_folder_variable(const struct launch *launch);

/* For a variable of JVM flags. Spark's launcher splits it at the spaces of every script, and takes
 * any character after a backslash. */
void spark_append_escaped(GString *flags, const char *text);

/* Finds Spark by SPARK_HOME, then PATH, then the pyspark that python3 imports. It blocks. */
bool spark_home_find(char home[PATH_MAX], struct error *error);
