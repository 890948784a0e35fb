/* What must hold at every moment, between the journal, the model's pods and what the tenants were
 * told. Each message starts with the invariant's name in docs/architecture.md. */
#include "model.h"

static GHashTable *histories; /* by "RUN/EXECUTOR" */

struct executor_history *history_of(const struct run *run, const char *executor)
{
    char key[48];
    text_format(key, sizeof key, "%d/%s", run->number, text_or_empty(executor));
    if (!histories)
        histories = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    if (!g_hash_table_contains(histories, key))
        g_hash_table_insert(histories, g_strdup(key), g_new0(struct executor_history, 1));
    return g_hash_table_lookup(histories, key);
}

void histories_clear(void)
{
    g_clear_pointer(&histories, g_hash_table_unref);
}

static const char *executor_id(const struct object *pod)
{
    return object_label(pod->json, LABEL_EXECUTOR);
}

/* Nothing can stop a request that a paused process sends as it wakes, or a try that arrives after
 * a later one has made its pod. Such a pod may be uncharged for a moment, until it is removed. */
static bool must_be_charged(const struct object *pod)
{
    const struct run *run = run_of_pod(pod);
    return run && pod_takes_room(pod) && !pod->is_overdue &&
           history_of(run, executor_id(pod))->pods == 1;
}

static const struct object *pod_of(const struct run *run, const struct executor *executor)
{
    each_object (pod, PODS)
        if (text_equal(executor_id(pod), executor->id) && run_of_pod(pod) == run &&
            must_be_charged(pod))
            return pod;
    return NULL;
}

/* NULL if the journal has none for these labels. */
static const struct executor *stored_executor(const char *app_id, const json_t *pod)
{
    const struct app *app = journal_app(app_id);
    bool is_its_run =
        app && text_equal(pairs_get(&app->labels, RUN_LABEL), object_label(pod, RUN_LABEL));
    return is_its_run ? app_executor(app, text_or_empty(object_label(pod, LABEL_EXECUTOR))) : NULL;
}

/* ---- What was answered ---- */

static int stored_value(const struct app *app, int promise)
{
    const struct profile *profile = app ? app->profiles[0] : NULL;
    if (!app || promise == IS_REGISTERED)
        return app != NULL;
    if (promise >= HOLDS)
        return app->holds[promise - HOLDS].active;
    if (promise == IS_FINISHED)
        return app_has_ended(app);
    return 1 + (const int[]){profile->inferred, profile->explicit,
                             profile->override}[promise - INFERRED];
}

void check_promises_kept(void)
{
    for (guint i = 0; i < tenants.runs->len; i++) {
        const struct run *run = tenants.runs->pdata[i];
        const struct app *app = run->has_ended ? NULL : journal_app(run->app);
        app = app && run_of_app(app) == run ? app : NULL;
        for (int promise = 0; !run->has_ended && promise < PROMISES; promise++)
            REQUIRE(run->promised[promise] & 1U << stored_value(app, promise),
                    "durability: promise %d of %s is stored as %d, and not in the set %#x", promise,
                    run->app, stored_value(app, promise), run->promised[promise]);
    }
    for (int i = 0; i < FACTS; i++)
        REQUIRE(tenants.facts[i] & 1U << journal_fact(i),
                "durability: fact%d is stored as %d, and not in the set %#x", i, journal_fact(i),
                tenants.facts[i]);
}

/* ---- What is stored ---- */

/* The time counts only if one leader, on a good link, has seen to the whole drain. */
static void check_kill(const struct executor *before, const struct executor_history *history)
{
    int64_t waited_ms = (sim.now_us - history->draining_since_us) / 1000;
    reached[REACHED_KILL]++;
    REQUIRE(before->state == EXECUTOR_DRAINING && before->details->deadline_ms,
            "capabilities: %s executor %s is killed for no forced cause", before->app->id,
            before->id);
    REQUIRE(history->draining_since_us < sim.rough_until_us ||
                waited_ms > (DRAIN_TIMEOUT_S - 1) * SECOND_MS,
            "truth: %s executor %s is killed after %" PRId64 " ms", before->app->id, before->id,
            waited_ms);
}

static void check_executor_change(const struct run *run, const struct executor *before,
                                  const struct executor *after)
{
    const char *app = run->app, *id = after->id;
    if (after->state == before->state && after->removing == before->removing &&
        !after->details->stuck == !before->details->stuck)
        return;
    sim_trace("stored: %s executor %s is %s%s (%s)", app, id, executor_state_names[after->state],
              after->removing ? ", removed" : "", text_or_empty(after->details->reason));
    REQUIRE(after->state >= before->state && after->removing >= before->removing,
            "durability: %s executor %s has gone back", app, id);
    reached[REACHED_STUCK] += after->details->stuck && !before->details->stuck;
    struct executor_history *history = history_of(run, id);
    bool begins_to_drain = after->state == EXECUTOR_DRAINING && before->state < EXECUTOR_DRAINING;
    if (begins_to_drain)
        history->draining_since_us = sim.now_us;
    const struct object *pod = pod_of(run, after);
    REQUIRE(!pod || after->state != EXECUTOR_GONE,
            "ledger: %s executor %s is no longer charged, and its pod is there", app, id);
    if (!pod || !pod_is_healthy(pod) || history->is_released || app_has_ended(after->app))
        return;
    if (after->removing && !before->removing)
        check_kill(before, history);
    REQUIRE(!begins_to_drain || !after->started_ms || !before->started_ms || run->team != GOOD ||
                run->may_shrink,
            "isolation: the good tenant's %s loses executor %s: %s", app, id,
            after->details->reason);
}

static void check_targets(const struct app *app)
{
    const struct profile *profile = app->profiles[0];
    int asked = profile->explicit != NO_COUNT ? profile->explicit : MAX(profile->inferred, 0);
    if (profile->override != NO_COUNT)
        asked = profile->override;
    if (app->phase != PHASE_ADMITTED || app_is_held(app))
        asked = 0;
    REQUIRE(profile->target == asked, "targets: %s has %d, not %d", app->id, profile->target,
            asked);
    REQUIRE(profile->granted <= profile->target, "targets: %s is granted above its target",
            app->id);
}

static void check_forgetting(struct run *run, const struct app *app)
{
    sim_trace("stored: %s is forgotten", app->id);
    REQUIRE(app_has_ended(app), "durability: %s has vanished from the store", app->id);
    app_each_executor (executor, app)
        REQUIRE(executor->state == EXECUTOR_GONE, "ledger: %s is forgotten with executor %s",
                app->id, executor->id);
    run->is_forgotten = true;
    reached[REACHED_OUTLIVING_OBJECT] += run->is_authored &&
                                         object_find(SCALINGS, app->namespace, app->id) &&
                                         namespace_named(app->namespace)->refuses_scalings;
}

void check_app_change(const struct app *before, const struct app *after)
{
    struct run *run = run_of_app(after ? after : before);
    if (!after) {
        check_forgetting(run, before);
        return;
    }
    REQUIRE(!run->is_forgotten, "durability: %s runs a second time", run->app);
    REQUIRE(run->may_end || !app_has_ended(after), "isolation: %s has ended for no cause: %s",
            run->app, after->reason);
    REQUIRE(run->has_ended <= app_has_ended(after), "durability: %s runs again", run->app);
    if (run->has_ended < app_has_ended(after))
        sim_trace("stored: %s has ended (%s)", run->app, after->reason);
    run->has_ended = app_has_ended(after);
    const char *team = team_names[run->team];
    REQUIRE(text_equal(after->tenant, team) && text_equal(after->namespace, team) &&
                text_equal(after->queue, team),
            "scope: %s has left its tenant's", run->app);
    check_targets(after);
    if (!before)
        return;
    REQUIRE(after->version >= before->version && after->last_executor >= before->last_executor,
            "durability: %s has gone back to an older version", run->app);
    REQUIRE(after->hold_generation >= before->hold_generation, "hold generation: it has fallen");
    app_each_executor (old, before) {
        const struct executor *executor = app_executor(after, old->id);
        REQUIRE(executor || old->state == EXECUTOR_GONE, "durability: %s executor %s has vanished",
                run->app, old->id);
        if (executor)
            check_executor_change(run, old, executor);
    }
}

/* ---- What is done to the cluster ---- */

static void check_launch(const struct api_request *request)
{
    const struct object *gated = object_find(PODS, request->namespace, request->name);
    if (request->name && !gated)
        return;
    const char *app = object_label(gated ? gated->json : request->body, LABEL_APP);
    const struct executor *executor = stored_executor(app, request->body);
    REQUIRE(executor && executor->state == EXECUTOR_LAUNCHING,
            "durability: a pod is asked for %s, and no such launch is stored", app);
    REQUIRE(!app_is_held(executor->app), "hold generation: a pod is asked for held %s", app);
    REQUIRE(text_equal(request->namespace, executor->app->namespace),
            "scope: a pod of %s is asked for in %s", app, request->namespace);
}

void check_sent(const struct api_request *request)
{
    if (!request->body || text_equal(request->method, "DELETE"))
        return;
    if (request->kind == PODS && !api_query(request, "dryRun"))
        check_launch(request);
    if (request->kind == SCALINGS || request->kind == KINDS_KEPT) {
        g_autofree char *text = json_dumps(request->body, JSON_COMPACT);
        REQUIRE(!strstr(text, SECRET_WORD), "scope: a template is sent to %s", request->path);
    }
}

/* Where a LimitRange has changed under an app, only what its template asks for is certain. */
static int known_cores(const struct object *pod)
{
    const struct run *run = run_of_pod(pod);
    return pod_cores(run->may_surprise ? kube_field(run->body, "profiles.0.template") : pod->json);
}

void check_new_executor(const struct object *pod)
{
    const struct run *run = run_of_pod(pod);
    history_of(run, executor_id(pod))->pods++;
    reached[REACHED_POD]++;
    reached[REACHED_LARGER_POD] +=
        known_cores(pod) > pod_cores(kube_field(run->body, "profiles.0.template"));
    if (!must_be_charged(pod))
        return;
    const struct executor *executor = stored_executor(run->app, pod->json);
    REQUIRE(executor && executor->state != EXECUTOR_GONE,
            "ledger: pod %s has turned up, and its room was given back", pod->name);

    int all = 0, own = 0;
    each_object (other, PODS) {
        int cores = must_be_charged(other) ? known_cores(other) : 0;
        all += cores;
        own += text_equal(other->namespace, pod->namespace) ? cores : 0;
    }
    const int limits[TEAMS] = {GOOD_CORES, deployment.most_capacity, deployment.most_rogue_cores};
    REQUIRE(own <= limits[run->team], "ledger: with pod %s, queue %s has %d cores of %d", pod->name,
            pod->namespace, own, limits[run->team]);
    REQUIRE(all <= deployment.most_capacity, "ledger: with pod %s, the pods have %d cores of %d",
            pod->name, all, deployment.most_capacity);
}

static void check_pod_deletion(const struct object *pod, const char *by)
{
    const char *app = object_label(pod->json, LABEL_APP);
    REQUIRE(app, "scope: %s deletes the driver's pod %s", by, pod->name);
    reached[REACHED_STRAY] += !run_of_pod(pod);
    if (!must_be_charged(pod) || kube_is_terminating(pod->json))
        return;
    const struct executor *executor = stored_executor(app, pod->json);
    bool is_pending = text_equal(kube_text(pod->json, "status.phase"), "Pending");
    bool is_unwanted =
        executor && (executor->removing || (is_pending && executor->state == EXECUTOR_DRAINING));
    REQUIRE(is_unwanted || (!is_pending && !pod_is_healthy(pod)),
            "durability: %s deletes pod %s, which the store wants", by, pod->name);
}

void check_deletion(const struct object *object, const char *by)
{
    if (object->kind == PODS) {
        check_pod_deletion(object, by);
    } else if (object->kind == SECRETS) {
        REQUIRE(!journal_names_chunk(object), "durability: %s is deleted, and the head names it",
                object->name);
    } else if (object->kind == SCALINGS) {
        const char *number = kube_text(object->json, "spec.labels." RUN_LABEL);
        const struct run *run = tenants.runs->pdata[g_ascii_strtoll(number, NULL, 10)];
        REQUIRE(!run->is_authored || run->is_forgotten,
                "durability: Damper deletes the object %s, which a person made", object->name);
    } else {
        const struct app *app = journal_app(object_label(object->json, LABEL_APP));
        const char *number = kube_text(object->json, "spec.template.metadata.labels." RUN_LABEL);
        REQUIRE(!app || app_has_ended(app) ||
                    !text_equal(number, pairs_get(&app->labels, RUN_LABEL)),
                "durability: the controller %s of a running app is deleted", object->name);
    }
}
