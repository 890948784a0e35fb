#include "allocators/batch/leftover.h"

#include <dirent.h>
#include <string.h>

#include "allocators/launch/folder.h"
#include "base/os/log.h"
#include "base/text.h"

#define TAG_PREFIX "damper-"

/* Each store has the folder SCHEDULER-INSTANCE. Several servers may share shared_dir, and nobody
 * removes the folder of one that was retired, so only a job whose end was not seen counts. */
static void search_folders(const struct scheduler *scheduler, const struct leftover_search *search,
                           struct leftover *found)
{
    const char *shared_dir = option_text(search->options, "shared_dir", search->state_dir);
    char prefix[32], root[PATH_MAX];
    text_format(prefix, sizeof prefix, "%s-", scheduler->name);
    DIR *folder = opendir(shared_dir);
    if (!folder)
        return;
    for (const struct dirent *entry; !*found->instance && (entry = readdir(folder));) {
        if (!text_starts_with(entry->d_name, prefix))
            continue;
        const char *instance = entry->d_name + strlen(prefix);
        struct names open = {0};
        struct error ignored; /* a folder that it may not read is another user's */
        text_format(root, sizeof root, "%s/%s", shared_dir, entry->d_name);
        if (text_is_dns_label(instance) && folder_list_open(root, &open, &ignored) && open.count) {
            text_format(found->instance, sizeof found->instance, "%s", instance);
            text_format(found->what, sizeof found->what, "the job folder %s/%s", root,
                        open.items[0]);
        }
        names_clear(&open);
    }
    closedir(folder);
}

/* An executor's job is named damper-INSTANCE.APP.ID. */
static bool read_instance(const char *job_name, char instance[LEFTOVER_INSTANCE_SIZE])
{
    struct executor_name executor;
    const char *dot = strchr(job_name, '.');
    if (!text_starts_with(job_name, TAG_PREFIX) || !dot || !executor_name_parse(dot + 1, &executor))
        return false;
    const char *start = job_name + strlen(TAG_PREFIX);
    text_format(instance, LEFTOVER_INSTANCE_SIZE, "%.*s", (int)(dot - start), start);
    return text_is_dns_label(instance);
}

/* The allocators start while the scheduler is away, so a failure here does not stop the server. */
static void search_jobs(const struct scheduler *scheduler, const struct leftover_search *search,
                        const char *user, struct leftover *found)
{
    struct session session = {
        .scheduler = scheduler, .options = search->options, .stop = search->stop};
    struct tree jobs = {0};
    struct error error;
    if (!user_find(user, &session.user, &error) ||
        !scheduler->list(&session, &(struct names){0}, &jobs, &error))
        log_warn("cannot look for the %s jobs of an earlier store: %s", scheduler->name,
                 error.message);
    tree_each (job, &jobs, struct sighting, by_id) {
        char instance[LEFTOVER_INSTANCE_SIZE];
        if (job->state > JOB_RUNNING || !read_instance(job->name, instance))
            continue;
        text_format(found->instance, sizeof found->instance, "%s", instance);
        text_format(found->what, sizeof found->what, "the %s job %s", scheduler->name, job->id);
        break;
    }
    sightings_clear(&jobs);
}

void batch_find_leftover(const struct scheduler *scheduler, const struct leftover_search *search,
                         struct leftover *found)
{
    search_folders(scheduler, search, found);
    if (!*found->instance)
        search_jobs(scheduler, search, option_text(search->options, "run_as", NULL), found);
    for (size_t i = 0; i < search->users->count && !*found->instance; i++)
        search_jobs(scheduler, search, search->users->items[i], found);
}
