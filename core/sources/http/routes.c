/* Every route. */
#include "sources/http/call.h"

#define APP "v1/apps/*"

/* clang-format off */
const struct route routes[] = {
    {"PUT",    APP "/demand",             FOR_DRIVERS, .answer = answer_app, .apply = apply_demand,
                                          .start = start_demand},
    {"GET",    APP,                       FOR_READERS, .answer = answer_app, .start = start_get_app,
                                          .query = KEYS("after", "wait")},
    {"PUT",    APP,                       FOR_DRIVERS, .answer = answer_app, .apply = apply_register},
    {"DELETE", APP,                       FOR_DRIVERS, .answer = answer_app, .apply = apply_finish},
    {"GET",    APP "/executors",          FOR_READERS, .answer = answer_executors,
                                          .query = KEYS("state")},
    {"PUT",    APP "/executors",          FOR_DRIVERS, .answer = answer_app, .apply = apply_reports},
    {"PUT",    APP "/executors/*",        FOR_DRIVERS, .answer = answer_app, .apply = apply_report},
    {"DELETE", APP "/executors/*",        FOR_DRIVERS, .answer = answer_app, .apply = apply_release},
    {"POST",   APP "/executors/*/resize", FOR_DRIVERS, .answer = answer_app, .apply = apply_resize},
    {"POST",   APP "/hold",               FOR_DRIVERS, .answer = answer_app, .apply = apply_hold},
    {"POST",   APP "/resume",             FOR_DRIVERS, .answer = answer_app, .apply = apply_resume},
    {"PUT",    APP "/override",           FOR_ADMIN,   .answer = answer_app, .apply = apply_override},
    {"DELETE", APP "/override",           FOR_ADMIN,   .answer = answer_app, .apply = apply_automatic},
    {"GET",    APP "/explain",            FOR_READERS, .answer = answer_explain},
    {"GET",    APP "/history",            FOR_READERS, .answer = answer_history},
    {"GET",    "v1/apps",                 FOR_READERS, .answer = answer_apps,
        .query = KEYS("limit", "after", "state", "queue", "user", "name", "label", "search")},
    {"POST",   "v1/resume",               FOR_DRIVERS, .answer = answer_resumed,
                                          .apply = apply_resume_many},
    {"POST",   "v1/evaluate",             FOR_DRIVERS, .answer = answer_evaluate,
                                          .start = start_quick_read},
    {"GET",    "v1/queues",               FOR_READERS, .answer = answer_queues},
    {"GET",    "v1/usage",                FOR_READERS, .answer = answer_usage,
        .query = KEYS("by", "since", "until", "queue", "user", "after")},
    {"GET",    "v1/events",               FOR_READERS, .start = start_events,
        .query = KEYS("after", "app", "follow")},

    {"GET",    "v1/facts",    FOR_OVERSEERS | FOR_FACT_WRITERS, .answer = answer_facts},
    {"GET",    "v1/facts/*",  FOR_OVERSEERS | FOR_FACT_WRITERS, .answer = answer_fact},
    {"PUT",    "v1/facts/*",  FOR_FACT_WRITERS, .answer = answer_fact_written,
                              .apply = apply_put_fact, .query = KEYS("ttl")},
    {"DELETE", "v1/facts/*",  FOR_FACT_WRITERS, .answer = answer_fact_written,
                              .apply = apply_delete_fact},

    {"GET",    "v1/policies", FOR_OVERSEERS, .answer = answer_policies, .start = start_at_once},
    {"POST",   "v1/reload",   FOR_ADMIN, .answer = answer_policies, .apply = apply_nothing,
                              .start = start_reload},
    {"GET",    "v1/whoami",   FOR_READERS | FOR_FACT_WRITERS, .answer = answer_whoami,
                              .start = start_at_once},
    {"GET",    "healthz",     FOR_ANYONE, .answer = answer_health, .start = start_at_once},
    {"GET",    "readyz",      FOR_ANYONE, .answer = answer_ready, .start = start_at_once},
    {"GET",    "metrics",     FOR_ANYONE, .answer = answer_metrics, .start = start_metrics,
                              .content_type = "text/plain; version=0.0.4; charset=utf-8"},
    {0},
};
/* clang-format on */
