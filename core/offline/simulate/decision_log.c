/* Reads the server's decision log as a recording of what its drivers asked for and did.
 *
 * A phase lasts from one demand to the next. Its work is what the app was granted meanwhile, up to
 * its demand. Time in which it waited adds nothing, since the replay decides how long it waits.
 * Time in which it wanted no executors is kept, as the phase's least length. */
#include <math.h>

#include "base/json/fields.h"
#include "base/text.h"
#include "base/text_table.h"
#include "offline/simulate/internal.h"

enum { NAME_SIZE_MAX = 1024, TEXT_SIZE_MAX = 4096, ENTRIES_MAX = 1024, FACT_CHANGES_MAX = 1000000 };

/* An app whose lines are being read. */
struct recorded_app {
    const char *id; /* as in the log, which may differ from its job's */
    struct sim_job *job;
    bool admitted;
    int64_t counted_ms; /* the open phase is added up to this time */
    double idle_ms;
    struct recorded_profile {
        const struct profile *profile;
        int counts[SOURCES], granted;
        double work_ms;
    } profiles[PROFILES_MAX];
    size_t profile_count;
};

struct recording {
    struct sim_workload *workload;
    GHashTable *apps; /* those that have not ended, by id */
    int64_t now_ms;
};

/* ---- Phases ---- */

/* The driver's own demand: an override is replayed apart from it. */
static struct phase_load current_load(const struct recorded_profile *recorded)
{
    enum demand_source source =
        recorded->counts[SOURCE_EXPLICIT] != NO_COUNT ? SOURCE_EXPLICIT : SOURCE_INFERRED;
    return (struct phase_load){recorded->profile, source, MAX(recorded->counts[source], 0),
                               recorded->work_ms};
}

static void count_until(struct recorded_app *app, int64_t at_ms)
{
    double length_ms = (double)(at_ms - app->counted_ms);
    bool wants_executors = false;
    for (size_t i = 0; i < app->profile_count; i++) {
        struct recorded_profile *recorded = &app->profiles[i];
        int wanted = current_load(recorded).wanted;
        recorded->work_ms += length_ms * MIN(recorded->granted, wanted);
        wants_executors |= wanted > 0;
    }
    if (app->admitted && !wants_executors)
        app->idle_ms += length_ms;
    app->counted_ms = at_ms;
}

static bool close_phase(struct recorded_app *app, struct error *error)
{
    struct phase_load loads[PROFILES_MAX];
    for (size_t i = 0; i < app->profile_count; i++) {
        loads[i] = current_load(&app->profiles[i]);
        app->profiles[i].work_ms = 0;
    }
    double least_ms = app->idle_ms;
    app->idle_ms = 0;
    return job_add_phase(app->job, least_ms, loads, app->profile_count, error);
}

static bool add_override(struct recorded_app *app, const struct profile *profile, int count,
                         struct error *error)
{
    struct intervention override = {.at_ms = app->counted_ms,
                                    .kind = INTERVENTION_OVERRIDE,
                                    .profile = profile,
                                    .count = count};
    return job_add_intervention(app->job, override, error);
}

static bool add_hold(struct recorded_app *app, enum intervention_kind kind, enum hold_owner owner,
                     bool force, struct error *error)
{
    struct intervention hold = {
        .at_ms = app->counted_ms, .kind = kind, .owner = owner, .force = force};
    return job_add_intervention(app->job, hold, error);
}

/* Only a gated app may have a head and no profile, and no allocator of a replay gates. So it gets
 * a profile that can have no executor. */
static void ensure_profile(struct app *app)
{
    if (app->profile_count || !app->head)
        return;
    struct profile *profile = app_add_profile(app, "0");
    amounts_copy(&profile->resources, &app->head->resources);
    text_set(&profile->asked_pool, app->head->asked_pool);
    profile->max = 0;
}

static bool end_app(struct recording *recording, struct recorded_app *app, struct error *error)
{
    ensure_profile(app->job->registration);
    count_until(app, recording->now_ms);
    if (!close_phase(app, error))
        return false;
    if (app->job->phases.count == 0)
        notes_add(&recording->workload->notes,
                  "ends as soon as it is admitted: an app that never ran in the recording");
    if (app->job->interventions.count == 0)
        return true;
    /* The app may take longer in a replay. Its holds and overrides end here, or they could stop it
     * for ever. */
    for (size_t i = 0; i < app->profile_count; i++)
        if (!add_override(app, app->profiles[i].profile, NO_COUNT, error))
            return false;
    return add_hold(app, INTERVENTION_RESUME, HOLD_OPERATOR, false, error) &&
           add_hold(app, INTERVENTION_RESUME, HOLD_DRIVER, false, error);
}

/* ---- The lines about an app ---- */

/* Of a profile or the head: its size, and what decides its pool. */
static bool read_shape(const struct fields *fields, struct profile *profile)
{
    struct fields pod;
    if (!field_amounts(fields, "resources", ENTRIES_MAX, &profile->resources) ||
        !field_copy(fields, "pool", NAME_SIZE_MAX, &profile->asked_pool) ||
        !fields_enter(fields, "pod", NULL, &pod) ||
        !field_copy(&pod, "node_affinity", SIZE_MAX, &profile->node_affinity) ||
        !field_pairs(&pod, "node_selector", ENTRIES_MAX, TEXT_SIZE_MAX, &profile->node_selector))
        return false;
    if (field_value(fields, "pod"))
        profile->pod = json_dumps(pod.object, JSON_COMPACT);
    return true;
}

static bool add_profile(struct recorded_app *app, const struct fields *profiles, const char *id)
{
    if (app->profile_count == PROFILES_MAX)
        return fail(profiles->error, ERROR_TOO_LARGE, "over %d profiles", PROFILES_MAX);
    struct profile *profile = app_add_profile(app->job->registration, id);
    app->profiles[app->profile_count++] =
        (struct recorded_profile){.profile = profile, .counts = {NO_COUNT, NO_COUNT, NO_COUNT}};
    struct fields fields;
    return fields_enter(profiles, id, NULL, &fields) && read_shape(&fields, profile) &&
           field_count(&fields, "min", EXECUTORS_MAX, &profile->min) &&
           field_count(&fields, "max", EXECUTORS_MAX, &profile->max);
}

/* An app registers again to add profiles. */
static bool on_registered(struct recorded_app *recorded, const struct fields *line)
{
    struct app *app = recorded->job->registration;
    struct fields features, profiles;
    int64_t priority = 0;
    int shuffle = SHUFFLE_LOCAL;
    if (!field_copy(line, "name", TEXT_SIZE_MAX, &app->name) ||
        !field_copy(line, "user", TEXT_SIZE_MAX, &app->user) ||
        !field_copy(line, "tenant", TEXT_SIZE_MAX, &app->tenant) ||
        !field_copy(line, "queue", TEXT_SIZE_MAX, &app->asked_queue) ||
        !field_copy(line, "pool", TEXT_SIZE_MAX, &app->asked_pool) ||
        !field_copy(line, "allocator", TEXT_SIZE_MAX, &app->allocator) ||
        !field_copy(line, "namespace", TEXT_SIZE_MAX, &app->namespace) ||
        !field_pairs(line, "labels", ENTRIES_MAX, TEXT_SIZE_MAX, &app->labels) ||
        !field_integer(line, "priority", INT32_MIN, INT32_MAX, &priority) ||
        !fields_enter(line, "features", NULL, &features) ||
        !field_boolean(&features, "decommission", &app->decommission) ||
        !field_choice(&features, "shuffle", shuffle_names, SHUFFLES, &shuffle) ||
        !field_required(line, "profiles") || !fields_enter(line, "profiles", NULL, &profiles))
        return false;
    struct fields head;
    if (!app->head && field_value(line, "head") &&
        (!fields_enter(line, "head", NULL, &head) || !read_shape(&head, app_add_head(app))))
        return false;
    if (json_is_true(field_value(line, "observed"))) {
        recorded->admitted = true;
        recorded->job->idle_timeout_ms = 0; /* its demand is its pods, idle ones too */
    }
    app->priority = (int)priority;
    app->shuffle = shuffle;
    const char *id;
    json_t *value;
    json_object_foreach (profiles.object, id, value)
        if (!app_profile(app, id) && !add_profile(recorded, &profiles, id))
            return false;
    return true;
}

static struct recorded_profile *find_profile(struct recorded_app *app, const struct fields *line)
{
    const char *id = "";
    if (!field_required(line, "profile") || !field_text(line, "profile", TEXT_SIZE_MAX, &id))
        return NULL;
    for (size_t i = 0; i < app->profile_count; i++)
        if (text_equal(app->profiles[i].profile->id, id))
            return &app->profiles[i];
    field_error(line, "profile", ERROR_INVALID, "app %s registered no profile \"%s\"", app->id, id);
    return NULL;
}

static bool on_demand(struct recorded_app *app, const struct fields *line)
{
    struct recorded_profile *recorded = find_profile(app, line);
    int source = SOURCE_INFERRED, count = NO_COUNT;
    if (!recorded || !field_choice(line, "reason", source_names, SOURCES, &source) ||
        !field_count(line, "to", EXECUTORS_MAX, &count))
        return false;
    if (source == SOURCE_OVERRIDE)
        return add_override(app, recorded->profile, count, line->error);
    if (!close_phase(app, line->error))
        return false;
    recorded->counts[source] = count;
    return true;
}

static bool on_hold(struct recorded_app *app, enum intervention_kind kind,
                    const struct fields *line)
{
    int owner = HOLD_POLICY;
    bool force = false;
    if (!field_choice(line, "owner", hold_owner_names, HOLD_OWNERS, &owner) ||
        !field_boolean(line, "force", &force))
        return false;
    if (owner == HOLD_POLICY)
        return true; /* the policies of the replay place their own */
    return add_hold(app, kind, owner, force, line->error);
}

static struct recorded_app *start_app(struct recording *recording, const char *id,
                                      struct error *error)
{
    struct sim_job *job = workload_add_job(recording->workload, id, recording->now_ms, error);
    if (!job)
        return NULL;
    job->idle_timeout_ms = DEFAULT_IDLE_TIMEOUT_MS;
    job->launch_included = true;
    char *key = g_strdup(id);
    struct recorded_app *app = g_new(struct recorded_app, 1);
    *app = (struct recorded_app){.id = key, .job = job, .counted_ms = recording->now_ms};
    g_hash_table_insert(recording->apps, key, app);
    return app;
}

static bool on_decision(struct recording *recording, const char *kind_name, const char *id,
                        const struct fields *line)
{
    int kind = 0; /* ends as DECISION_KINDS for one that is unknown */
    while (kind < DECISION_KINDS && !text_equal(kind_name, decision_names[kind]))
        kind++;
    struct recorded_app *app = g_hash_table_lookup(recording->apps, id);
    if (!app && kind != DECISION_REGISTERED) {
        if (kind == DECISION_FINISHED || kind == DECISION_REJECTED)
            notes_add(&recording->workload->notes,
                      "left out: an app that registered before the recording starts");
        return true;
    }
    if (!app && !(app = start_app(recording, id, line->error)))
        return false;
    count_until(app, recording->now_ms);
    switch (kind) {
    case DECISION_REGISTERED:
        return on_registered(app, line);
    case DECISION_ADMITTED:
        app->admitted = true;
        return true;
    case DECISION_DEMAND:
        return on_demand(app, line);
    case DECISION_GRANT:
    case DECISION_OBSERVED: {
        struct recorded_profile *recorded = find_profile(app, line);
        return recorded && field_count(line, "to", EXECUTORS_MAX, &recorded->granted);
    }
    case DECISION_HOLD:
        return on_hold(app, INTERVENTION_HOLD, line);
    case DECISION_RESUME:
        return on_hold(app, INTERVENTION_RESUME, line);
    case DECISION_FINISHED:
    case DECISION_REJECTED:
        if (!end_app(recording, app, line->error))
            return false;
        g_hash_table_remove(recording->apps, id);
        return true;
    default:
        return true;
    }
}

/* ---- Lines and files ---- */

static bool read_seconds(const struct fields *line, const char *key, int64_t *ms)
{
    const json_t *value = field_value(line, key);
    double number = json_number_value(value) * SECOND_MS;
    if (value && !(number >= 1 && number < (double)TRACE_TIME_MAX_MS))
        return field_fail(line, key, ERROR_INVALID, "expected seconds since 1970");
    *ms = llround(number);
    return true;
}

static bool open_line(const json_t *value, struct fields *line, int64_t *at_ms, struct error *error)
{
    if (!value || !fields_open(line, value, "", NULL, error))
        return false;
    if (!field_value(line, "time") || !field_value(line, "kind"))
        return fail(error, ERROR_INVALID,
                    "expected \"time\" and \"kind\", as in a decision log, "
                    "or \"Event\", as in a Spark event log");
    return read_seconds(line, "time", at_ms);
}

static bool on_fact(GArray *facts, int64_t at_ms, const struct fields *line)
{
    if (facts->len == FACT_CHANGES_MAX)
        return fail(line->error, ERROR_TOO_LARGE, "facts change over %d times", FACT_CHANGES_MAX);
    struct fact_change fact = {.at_ms = at_ms};
    const char *name = "";
    if (!field_required(line, "name") || !field_text(line, "name", NAME_SIZE_MAX, &name) ||
        !read_seconds(line, "expires", &fact.expires_ms))
        return false;
    const json_t *value = field_value(line, "value");
    fact.name = g_strdup(name);
    fact.value = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT) : NULL;
    g_array_append_val(facts, fact);
    return true;
}

static bool read_line(void *context, const char *text, struct error *error)
{
    struct recording *recording = context;
    if (*text == '#')
        return true;
    json_auto_t *value = line_parse_json(text, error);
    struct fields line;
    int64_t at_ms;
    const char *kind = "", *id = "";
    if (!open_line(value, &line, &at_ms, error) || !field_text(&line, "kind", NAME_SIZE_MAX, &kind))
        return false;
    /* Facts do not move the clock: a file of them may overlap the log that it is meant for. */
    if (text_equal(kind, "fact"))
        return on_fact(recording->workload->facts, at_ms, &line);
    if (!field_text(&line, "app", NAME_SIZE_MAX, &id))
        return false;
    recording->now_ms = MAX(recording->now_ms, at_ms);
    return !*id || on_decision(recording, kind, id, &line);
}

struct recorded_file {
    struct trace_input *input;
    int64_t first_ms;
    guint first_hash; /* of its first line */
};

static bool peek_at_file(struct recorded_file *file, struct error *error)
{
    const char *text;
    if (!input_peek(file->input, &text, error))
        return false;
    file->first_hash = g_str_hash(text);
    json_auto_t *value = line_parse_json(text, error);
    if (!open_line(value, &(struct fields){0}, &file->first_ms, error))
        return input_fail_at_line(file->input, error);
    return true;
}

bool decision_log_check(struct trace_input *input, struct error *error)
{
    return peek_at_file(&(struct recorded_file){.input = input}, error);
}

/* By time. Files that start with the same line come together. */
static int compare_files(const void *a, const void *b)
{
    const struct recorded_file *left = a, *right = b;
    if (left->first_ms != right->first_ms)
        return COMPARE(left->first_ms, right->first_ms);
    return COMPARE(left->first_hash, right->first_hash);
}

/* Files that start with the same line are copies of one, perhaps taken at different times. A line
 * that an earlier copy had in the same place is passed over. */
struct copies {
    struct recording *recording;
    GArray *hashes; /* of the lines of the longest copy so far */
    guint line;     /* in the present file, from 0 */
};

static bool read_new_line(void *context, const char *text, struct error *error)
{
    struct copies *copies = context;
    guint line = copies->line++, hash = g_str_hash(text);
    if (line == copies->hashes->len)
        g_array_append_val(copies->hashes, hash);
    else if (g_array_index(copies->hashes, guint, line) == hash)
        return true;
    return read_line(copies->recording, text, error);
}

static bool read_files(const GArray *files, struct recording *recording, struct error *error)
{
    g_autoptr(GArray) hashes = g_array_new(false, false, sizeof(guint));
    for (guint i = 0; i < files->len; i++) {
        const struct recorded_file *file = &g_array_index(files, struct recorded_file, i);
        if (i > 0 && compare_files(file, file - 1) == 0)
            workload_note_copy(recording->workload, input_path(file->input),
                               input_path(file[-1].input));
        else
            g_array_set_size(hashes, 0);
        struct copies copies = {recording, .hashes = hashes};
        if (!input_each_line(file->input, read_new_line, &copies, error))
            return false;
    }
    return true;
}

bool decision_logs_read(const GPtrArray *inputs, struct sim_workload *workload, struct error *error)
{
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct recorded_file));
    for (guint i = 0; i < inputs->len; i++) {
        struct recorded_file file = {.input = inputs->pdata[i]};
        if (!peek_at_file(&file, error))
            return false;
        g_array_append_val(files, file);
    }
    g_array_sort(files, compare_files);

    g_autoptr(GHashTable) apps = text_table_create(g_free, g_free);
    struct recording recording = {.workload = workload, .apps = apps};
    if (!read_files(files, &recording, error))
        return false;

    g_autoptr(GList) unfinished = g_hash_table_get_values(apps);
    for (const GList *app = unfinished; app; app = app->next) {
        notes_add(&workload->notes,
                  "replayed as far as it goes: an app that outlasts the recording");
        if (!end_app(&recording, app->data, error))
            return false;
    }
    return true;
}
