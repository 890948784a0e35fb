/* The model of run time: see docs/simulate.md. */
#include "offline/simulate/driver.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "engine/explain.h"

static const char by_recording[] = "the recording";

const char *driver_id(const struct driver *driver)
{
    return driver->result->job->registration->id;
}

static struct app *driver_app(const struct driver *driver)
{
    return engine_app(driver->engine, driver_id(driver));
}

static void send_demand(struct driver *driver, struct app *app, const struct demand *demand)
{
    struct error error;
    if (!engine_demand(driver->engine, app, demand, &error))
        notes_add(&driver->outcome->notes, "a demand was refused: %s", error.message);
}

static void begin_phase(struct driver *driver, struct app *app, const struct link *link)
{
    const struct phase *phase = driver->phase = owner_of(link, struct phase, link);
    driver->phase_left = 1;
    driver->phase_ms = INFINITY;
    driver->phase_end_ms = NEVER;
    for (enum demand_source source = SOURCE_INFERRED; phase && source <= SOURCE_EXPLICIT;
         source++) {
        struct demand demand = {.source = source,
                                .clear_others = true,
                                .active_jobs = phase_has_work(phase),
                                .seq = -1,
                                .by = app->user};
        for (size_t i = 0; i < phase->load_count; i++)
            if (phase->loads[i].source == source)
                demand.counts[demand.count++] =
                    (struct demand_count){phase->loads[i].profile->id, phase->loads[i].wanted};
        send_demand(driver, app, &demand);
    }
}

struct driver *driver_create(struct engine *engine, struct outcome *outcome, struct result *result,
                             struct fleet fleet)
{
    struct driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        return NULL;
    *driver = (struct driver){.engine = engine,
                              .outcome = outcome,
                              .result = result,
                              .fleet = fleet,
                              .cue = owner_of(result->job->cues.first, struct cue, link),
                              .counted_ms = engine_now(engine)};
    begin_phase(driver, driver_app(driver), result->job->phases.first);
    return driver;
}

void driver_destroy(struct driver *driver)
{
    if (!driver)
        return;
    tree_remove(&driver->by_id);
    tree_remove(&driver->by_due);
    list_remove(&driver->changed);
    list_remove(&driver->moving);
    fleet_clear(&driver->fleet);
    g_free(driver);
}

bool driver_is_moving(const struct driver *driver)
{
    return isfinite(driver->phase_ms);
}

bool driver_is_done(const struct driver *driver)
{
    return driver->result->ending != ENDING_UNFINISHED && driver->fleet.workers.count == 0;
}

/* Books the time since it was last looked at. */
static void count_time(struct driver *driver)
{
    struct result *result = driver->result;
    int64_t passed_ms = engine_now(driver->engine) - driver->counted_ms;
    driver->counted_ms += passed_ms;
    if (passed_ms == 0 || result->ending != ENDING_UNFINISHED)
        return;
    driver->phase_left -= (double)passed_ms / driver->phase_ms;
    *(driver->had_executor || driver_is_moving(driver) ? &result->run_ms : &result->wait_ms) +=
        passed_ms;
}

static void follow_cue(struct driver *driver, struct app *app, const struct cue *cue)
{
    struct hold_request request = {cue->owner, cue->force, -1, "as recorded", by_recording};
    struct error error;
    if (cue->kind == CUE_OVERRIDE)
        send_demand(driver, app,
                    &(struct demand){.source = SOURCE_OVERRIDE,
                                     .counts = {{cue->profile->id, cue->count}},
                                     .count = 1,
                                     .active_jobs = NO_COUNT,
                                     .seq = -1,
                                     .by = by_recording});
    else if (cue->kind == CUE_RESUME) /* refused only where the owner has no hold to lift */
        (void)engine_resume(driver->engine, app, &request, &error);
    else if (!engine_hold(driver->engine, app, &request, &error))
        notes_add(&driver->outcome->notes, "a recorded hold was refused");
}

void driver_advance(struct driver *driver)
{
    struct app *app = driver_app(driver);
    int64_t now_ms = engine_now(driver->engine);
    count_time(driver);
    fleet_advance(&driver->fleet, driver->engine, app, driver->phase);
    if (app_has_ended(app))
        return;
    for (; driver->cue && driver->cue->at_ms <= now_ms;
         driver->cue = owner_of(driver->cue->link.next, struct cue, link))
        follow_cue(driver, app, driver->cue);
    if (driver->phase_end_ms > now_ms)
        return;
    begin_phase(driver, app, driver->phase ? driver->phase->link.next : NULL);
    if (driver->phase)
        fleet_advance(&driver->fleet, driver->engine, app, driver->phase);
    else
        engine_finish(driver->engine, app, "its work is done", app->user);
}

static double phase_length_ms(const struct phase *phase, const struct app *app)
{
    if (app->phase != PHASE_ADMITTED)
        return INFINITY;
    double length_ms = phase ? phase->least_ms : 0;
    for (size_t i = 0; phase && i < phase->load_count; i++) {
        const struct load *load = &phase->loads[i];
        double working = fmin(fleet_working(app_profile(app, load->profile->id)), load->wanted);
        if (load->work_ms > 0)
            length_ms = working > 0 ? fmax(length_ms, load->work_ms / working) : INFINITY;
    }
    return length_ms;
}

static void set_pace(struct driver *driver, const struct app *app)
{
    driver->phase_ms = phase_length_ms(driver->phase, app);
    driver->phase_end_ms = NEVER;
    if (driver_is_moving(driver)) {
        double left_ms = fmax(driver->phase_left, 0) * driver->phase_ms;
        driver->phase_end_ms =
            driver->counted_ms + llround(fmin(left_ms, (double)TRACE_TIME_MAX_MS));
    }
}

static void set_level(struct driver *driver, const struct app *app)
{
    struct level level = {0};
    app_each_profile (profile, app) {
        int working = fleet_working(profile);
        int wanted = app_has_ended(app) ? 0 : profile_requested(profile);
        driver->had_executor |= working > 0;
        for (int r = 0; r < METERED; r++) {
            const char *resource = engine_resource_name(driver->engine, r);
            double size = level_amount(r, engine_profile_amount(driver->engine, profile, resource));
            level.used[r] += working * size;
            level.wanted[r] += wanted * size;
        }
    }
    struct result *result = driver->result;
    outcome_add_level(driver->outcome, result->row, &driver->level, -1, driver->counted_ms);
    if (!text_equal(result->row->name, app->queue))
        result->row = outcome_row(driver->outcome, app->queue);
    outcome_add_level(driver->outcome, result->row, &level, 1, driver->counted_ms);
    driver->level = level;
}

static void set_reason(struct driver *driver, const char *reason)
{
    driver->outcome->out_of_memory |= !text_set(&driver->result->reason, reason);
}

static void note_ending(struct driver *driver, const struct app *app)
{
    if (!app_has_ended(app) || driver->result->ending != ENDING_UNFINISHED)
        return;
    driver->cue = NULL;
    driver->result->ending = app->phase == PHASE_REJECTED ? ENDING_REJECTED : ENDING_FINISHED;
    if (app->phase == PHASE_REJECTED)
        set_reason(driver, app_reason(app));
}

int64_t driver_review(struct driver *driver)
{
    const struct app *app = driver_app(driver);
    count_time(driver);
    note_ending(driver, app);
    set_pace(driver, app);
    set_level(driver, app);
    int64_t due_ms = fleet_review(&driver->fleet, app, driver->phase, driver->counted_ms);
    if (driver->phase_end_ms < due_ms)
        due_ms = driver->phase_end_ms;
    return driver->cue && driver->cue->at_ms < due_ms ? driver->cue->at_ms : due_ms;
}

void driver_give_up(struct driver *driver)
{
    const struct app *app = driver_app(driver);
    char text[EXPLAIN_TEXT_SIZE];
    const char *reason = app_reason(app);
    app_each_profile (profile, app)
        if (!*reason)
            reason = engine_profile_reason(driver->engine, profile, text);
    count_time(driver);
    set_reason(driver, reason);
}
