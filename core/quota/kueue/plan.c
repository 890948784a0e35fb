/* Works out, inside a pass, what one profile keeps of its Workloads and what more it asks for. */
#include "base/text.h"
#include "quota/kueue/internal.h"

static int least_of(int a, int b)
{
    return a < b ? a : b;
}

static bool is_live_in(const struct executor *executor, const struct profile *profile)
{
    return executor && executor->profile == profile && executor->state != EXECUTOR_GONE;
}

struct workload *claim_workload_of(const struct claim *claim, const struct executor *executor)
{
    json_t *name = json_object_get(claim->seats, executor->id);
    return name ? workload_find(claim, json_string_value(name)) : NULL;
}

static void take_seat(struct workload *workload, const struct executor *executor)
{
    workload->taken++;
    workload->started += executor->started_ms != 0;
}

static void count_seats(struct claim *claim, const struct profile *profile)
{
    const char *id;
    json_t *name;
    void *next;
    list_each (workload, &claim->workloads, struct workload, link)
        workload->taken = workload->started = 0;
    json_object_foreach_safe (claim->seats, next, id, name) {
        const struct executor *executor = profile ? app_executor(profile->app, id) : NULL;
        struct workload *workload = workload_find(claim, json_string_value(name));
        if (!is_live_in(executor, profile))
            json_object_del(claim->seats, id);
        else if (workload)
            take_seat(workload, executor);
    }
}

void claim_seat(struct claim *claim, const struct profile *profile)
{
    count_seats(claim, profile);
    if (!profile)
        return;
    struct workload *workload = owner_of(claim->workloads.first, struct workload, link);
    app_each_executor (executor, profile->app) {
        if (!is_live_in(executor, profile) || json_object_get(claim->seats, executor->id))
            continue;
        while (workload && workload->taken >= workload->keep)
            workload = owner_of(workload->link.next, struct workload, link);
        if (workload && json_object_set_new(claim->seats, executor->id,
                                            json_string(workload_name(workload))) == 0)
            take_seat(workload, executor);
    }
}

static void follow_kueue(const struct kueue *kueue, struct workload *workload)
{
    if (workload->leaving || workload_eviction(workload)) {
        workload->leaving = true;
        workload->keep = 0;
    } else if (workload->counted) {
        workload->keep = least_of(workload->keep, workload_held(workload));
    } else if (kube_condition_holds(workload->json, "Admitted") &&
               workload_flavors_are_known(kueue, workload)) {
        workload->counted = true;
        workload->keep = workload_held(workload);
    }
}

/* The very executors of a Workload that is lost must go: others may be on another flavor. */
static void evict(const struct claim *claim, struct engine *engine, const struct profile *profile)
{
    char reason[384];
    app_each_executor (executor, profile->app) {
        const struct workload *workload = claim_workload_of(claim, executor);
        if (!json_object_get(claim->seats, executor->id) || (workload && !workload->leaving))
            continue;
        const char *why = workload ? workload_eviction(workload) : NULL;
        text_format(reason, sizeof reason, "Kueue took its quota back: %s",
                    why ? why : "its Workload is gone");
        engine_observe(engine, profile->app->allocator,
                       &(struct observation){.kind = OBSERVED_EVICTED,
                                             .app = claim->app,
                                             .executor = executor->id,
                                             .message = reason});
    }
}

/* Gives up empty places above `wanted`, the newest Workload's first, and returns the rest. */
static int trim(struct claim *claim, int wanted)
{
    int quota = 0;
    list_each (workload, &claim->workloads, struct workload, link)
        quota += workload->keep;
    for (struct link *link = claim->workloads.last; link; link = link->previous) {
        struct workload *workload = container_of(link, struct workload, link);
        int spare = least_of(quota - wanted, workload->keep - workload->taken);
        if (spare > 0) {
            workload->keep -= spare;
            quota -= spare;
        }
    }
    return quota;
}

static void set_ask(struct claim *claim, const json_t *settings, int lack, int lack_for_min)
{
    json_int_t increment = json_integer_value(json_object_get(settings, "increment"));
    claim->ask_least = lack_for_min > 1 ? lack_for_min : 1;
    claim->ask = increment > 0 && increment < lack ? (int)increment : lack;
    if (lack > 0 && claim->ask < claim->ask_least)
        claim->ask = claim->ask_least;
}

/* The first admission check that has not passed, or NULL. */
static const json_t *open_check(const struct workload *workload)
{
    size_t index;
    json_t *check;
    json_array_foreach (kube_field(workload->json, "status.admissionChecks"), index, check)
        if (!text_equal(kube_text(check, "state"), "Ready"))
            return check;
    return NULL;
}

/* Why Kueue has not admitted it yet, or NULL. Checks are listed early, but matter only once it has
 * its quota. */
static const char *describe_pending(const struct workload *workload, char *out, size_t size)
{
    if (!kube_field(workload->json, "status.admission"))
        return kube_text(kube_condition(workload->json, "QuotaReserved"), "message");
    const json_t *check = open_check(workload);
    if (!check)
        return kube_text(kube_condition(workload->json, "Admitted"), "message");
    const char *message = text_or_empty(kube_text(check, "message"));
    return text_format(out, size, "admission check %s is %s%s%s",
                       text_or_empty(kube_text(check, "name")),
                       text_or_empty(kube_text(check, "state")), *message ? ": " : "", message);
}

static const char *describe_wait(const struct claim *claim, char *out, size_t size)
{
    char pending[384];
    const char *why = claim->failure;
    list_each (workload, &claim->workloads, struct workload, link) {
        if (workload->leaving && workload->taken)
            why = workload_eviction(workload);
        else if (!workload->counted && !why)
            why = describe_pending(workload, pending, sizeof pending);
    }
    return text_format(out, size, "Kueue: %s", why ? why : "no answer yet");
}

static bool can_be_placed(const struct app *app)
{
    return text_equal(app->allocator, "direct");
}

/* Quota that the engine would not use is not worth holding. */
static int usable_target(const struct profile *profile)
{
    int least = least_of(profile->min, profile_requested(profile));
    bool usable = !profile->app->lost_ms && can_be_placed(profile->app) && profile->target >= least;
    return usable ? profile->target : 0;
}

void claim_plan(struct claim *claim, struct engine *engine, const struct config *config)
{
    struct app *app = engine_app(engine, claim->app);
    const json_t *settings = app ? kueue_settings(config, app) : NULL;
    struct profile *profile = settings ? app_profile(app, claim->profile) : NULL;
    if (claim->kueue->unlisted) {
        if (profile)
            engine_set_quota(engine, profile, profile->quota, claim->kueue->failure);
        return;
    }
    list_each (workload, &claim->workloads, struct workload, link)
        follow_kueue(claim->kueue, workload);
    claim_seat(claim, profile);
    int wanted = profile ? usable_target(profile) : 0;
    int quota = trim(claim, wanted);
    set_ask(claim, settings, wanted - quota, profile ? least_of(profile->min, wanted) - quota : 0);
    if (!profile)
        return;
    char reason[384];
    evict(claim, engine, profile);
    engine_set_quota(engine, profile, quota,
                     can_be_placed(app) ? describe_wait(claim, reason, sizeof reason)
                                        : "Kueue can admit only the direct allocator's executors");
}
