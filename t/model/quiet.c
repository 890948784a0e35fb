/* What must come about once the troubles end. These are asked again and again, until nothing is
 * amiss or too much time has passed. */
#include "../engine/fixture.h"
#include "../engine/recount.h"
#include "model.h"

static const char *amiss(const char *format, ...) PRINTF_LIKE(1);

static const char *amiss(const char *format, ...)
{
    static char text[512];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

/* NULL unless a leader has just what is stored. */
static const struct engine *resting_engine(void)
{
    const struct process *leader = replicas_leader();
    return leader && host_stats(leader->host).is_as_stored ? host_engine(leader->host) : NULL;
}

struct tally {
    int healthy, cores;
};

/* Of a run's pods, or with NULL of all in a namespace. */
static struct tally tally_pods(const struct run *run, const char *namespace)
{
    struct tally tally = {0};
    each_object (pod, PODS) {
        if (!run_of_pod(pod) || !pod_takes_room(pod) ||
            (run ? run_of_pod(pod) != run : !text_equal(pod->namespace, namespace)))
            continue;
        tally.healthy += pod_is_healthy(pod);
        tally.cores += pod_cores(pod->json);
    }
    return tally;
}

static bool wants_more(const struct app *app)
{
    return tally_pods(run_of_app(app), NULL).healthy < app->profiles[0]->target;
}

/* ---- While the rogue's troubles last, and no borrower's task ends ---- */

/* The guarantee cannot take what suspended apps hold, nor the lab's own. Room that is too small for
 * the largest pod may be kept for such a one. */
const char *good_tenant_lacks(void)
{
    const struct engine *engine = resting_engine();
    if (!engine)
        return "isolation: no replica serves";
    int64_t room = engine_queue(engine, "")->account.limit.of[RESOURCE_CPU] / 1000;
    room -= LAB_GUARANTEE + POD_CORES_MAX - 1;
    each_app (app, engine) {
        reached[REACHED_SUSPENSION] += app->suspension != NULL;
        room -= app->suspension ? charge_of(app).of[RESOURCE_CPU] / 1000 : 0;
    }
    int cores = tally_pods(NULL, "good").cores;
    each_app (app, engine) {
        if (run_of_app(app)->team != GOOD || app_has_ended(app))
            continue;
        if (app->suspension)
            return amiss("isolation: %s is suspended: %s", app->id, app->suspension);
        if (wants_more(app) && cores + POD_CORES_MAX <= MIN(room, GOOD_CORES))
            return amiss("progress: %s waits, with %d of its guarantee's cores in use", app->id,
                         cores);
    }
    return NULL;
}

/* ---- When all troubles have ended ---- */

static const struct object *healthy_pod_of(const struct executor *executor)
{
    each_object (pod, PODS)
        if (run_of_pod(pod) == run_of_app(executor->app) && pod_is_healthy(pod) &&
            text_equal(object_label(pod->json, LABEL_EXECUTOR), executor->id))
            return pod;
    return NULL;
}

static const char *unsettled_executors(const struct app *app)
{
    int running = 0;
    app_each_executor (executor, app) {
        if (executor->state == EXECUTOR_GONE)
            continue;
        const struct object *pod = healthy_pod_of(executor);
        if (!pod || executor->state != EXECUTOR_RUNNING)
            return amiss("truth: %s executor %s is %s, with %s pod", app->id, executor->id,
                         executor_state_names[executor->state], pod ? "a running" : "no running");
        if (executor_size_of(executor, RESOURCE_CPU) != pod_cores(pod->json) * INT64_C(1000))
            return amiss("truth: pod %s is not charged at its size", pod->name);
        running++;
    }
    if (running && app_is_held(app))
        return amiss("hold generation: held %s keeps an executor", app->id);
    return NULL;
}

/* The tie is the app's own note of its object. */
static const char *unsettled_object(const struct app *app)
{
    json_auto_t *tie = json_loads(text_or_empty(app->object), 0, NULL);
    const struct object *object =
        object_find(SCALINGS, kube_text(tie, "namespace"), kube_text(tie, "name"));
    if (!object || !text_equal(object->uid, kube_text(tie, "uid")))
        return app_has_ended(app) ? NULL : amiss("%s runs with no object", app->id);
    const struct profile *profile = app->profiles[0];
    if (!text_equal(kube_text(object->json, "status.state"), app_state_names[app_state(app)]) ||
        kube_integer(object->json, "status.running") != profile->running ||
        kube_integer(object->json, "status.granted") != profile->granted)
        return amiss("the status of %s is stale", app->id);
    if (!app_has_ended(app) &&
        kube_integer(object->json, "spec.profiles.0.executors") != MAX(profile->explicit, 0))
        return amiss("targets: the spec of %s differs from its app", app->id);
    return NULL;
}

static const char *unsettled_app(const struct app *app)
{
    const struct app *stored = journal_app(app->id);
    REQUIRE(stored && stored->version == app->version, "durability: %s differs from the store",
            app->id);
    if (!app_has_ended(app) && (app->suspension || app->lost_ms))
        return amiss("isolation: %s is still %s: %s", app->id, app_state_names[app_state(app)],
                     app_reason(app));
    if (!app_has_ended(app) && run_of_app(app)->must_end)
        return amiss("truth: %s has lost its driver or object, and goes on", app->id);
    const char *problem = unsettled_executors(app);
    return problem ? problem : unsettled_object(app);
}

static const char *unsettled_ledger(const struct engine *engine)
{
    const struct account *root = &engine_queue(engine, "")->account;
    int64_t spare = (root->limit.of[RESOURCE_CPU] - root->charged.of[RESOURCE_CPU]) / 1000;
    if (root->limit.of[RESOURCE_CPU] != deployment.capacity * INT64_C(1000) ||
        !engine_queue(engine, "rogue") || !settings_tenant(engine_settings(engine), "rogue"))
        return "the config is not in force";
    for (enum team team = 0; team < TEAMS; team++) {
        const struct account *account = &engine_queue(engine, team_names[team])->account;
        int64_t charged = account->charged.of[RESOURCE_CPU], recounted = 0;
        int64_t own_spare = (account->limit.of[RESOURCE_CPU] - charged) / 1000;
        each_app (app, engine) {
            if (run_of_app(app)->team != team)
                continue;
            recounted += charge_of(app).of[RESOURCE_CPU];
            if (wants_more(app) && MIN(spare, own_spare) >= POD_CORES_MAX)
                return amiss("progress: room is idle that %s could use", app->id);
        }
        REQUIRE(charged == recounted, "ledger: queue %s is miscounted", team_names[team]);
        int cores = tally_pods(NULL, team_names[team]).cores;
        if (charged != cores * INT64_C(1000))
            return amiss("truth: queue %s is charged %" PRId64 " millicores for %d cores of pods",
                         team_names[team], charged, cores);
        if (spare < 0 || own_spare < 0)
            return amiss("ledger: queue %s stays over a limit", team_names[team]);
    }
    return NULL;
}

/* Each object is some app's. An authored one may wait for its name, while another app has that. */
static const char *unsettled_objects(const struct engine *engine)
{
    each_object (object, SCALINGS) {
        g_autofree char *id = g_strndup(object->name, strcspn(object->name, "."));
        const struct app *app = engine_app(engine, id);
        bool is_view = kube_field(object->json, "metadata.annotations");
        if (!app || (is_view && !strstr(text_or_empty(app->object), object->uid)))
            return amiss("the object %s/%s stands for no app", object->namespace, object->name);
    }
    each_object (pod, PODS)
        if (object_label(pod->json, LABEL_APP) && !run_of_pod(pod))
            return amiss("the stray %s stays", pod->name);
    for (enum kind kind = DEPLOYMENTS; kind <= STATEFULSETS; kind++) {
        each_object (controller, kind) {
            const struct app *app = engine_app(engine, object_label(controller->json, LABEL_APP));
            if (!app || app_has_ended(app))
                return amiss("the controller %s stays", controller->name);
        }
    }
    return NULL;
}

const char *unsettled(void)
{
    const struct engine *engine = resting_engine();
    if (!engine)
        return "isolation: no replica serves";
    for (int i = 0; i < REPLICAS; i++)
        if (!deployment.replicas[i].process || deployment.replicas[i].process->is_stopping)
            return "a replica is down";
    for (enum team team = 0; team < TEAMS; team++)
        if (cluster.namespaces[team].phase != NAMESPACE_ACTIVE)
            return "a namespace is being deleted";
    size_t apps = 0;
    each_app (app, engine) {
        const char *problem = unsettled_app(app);
        if (problem)
            return problem;
        apps++;
    }
    REQUIRE(apps == journal_apps()->count, "durability: the store has other apps");
    const char *problem = unsettled_ledger(engine);
    return problem ? problem : unsettled_objects(engine);
}

/* ---- Long after the last app ---- */

const char *left_over(void)
{
    for (enum kind kind = PODS; kind <= STATEFULSETS; kind++)
        each_object (object, kind)
            return amiss("%s %s stays", kind_plurals[kind], object->name);
    if (journal_apps()->count || journal_notes())
        return "the journal still has apps or notes";
    if (journal_mentions(SECRET_WORD))
        return "scope: no snapshot has removed the templates of forgotten apps";
    each_object (secret, SECRETS)
        if (g_str_has_prefix(secret->name, "damper-chunk-") && !journal_names_chunk(secret))
            return amiss("%s is never swept", secret->name);
    return NULL;
}
