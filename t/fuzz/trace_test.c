/* The traces of `damper simulate`: Spark's event logs, SWF and decision logs. An input is one file.
 * It is read as it is, packed with zstd, as a file in progress and as a rolling log. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <zstd.h>

#include "base/text.h"
#include "fuzz.h"
#include "offline/simulate/trace.h"

const int mutation_count = 2000;

static bool is_length(double ms)
{
    return isfinite(ms) && ms >= 0;
}

static void describe_phase(const struct phase *phase, struct buffer *out)
{
    REQUIRE(is_length(phase->least_ms));
    buffer_printf(out, " phase %g", phase->least_ms);
    for (size_t i = 0; i < phase->load_count; i++) {
        const struct load *load = &phase->loads[i];
        REQUIRE(load->wanted >= 0 && load->wanted <= EXECUTORS_MAX);
        REQUIRE(is_length(load->work_ms) && (load->wanted > 0 || load->work_ms == 0));
        buffer_printf(out, " %s %d %g", load->profile->id, load->wanted, load->work_ms);
    }
}

static void describe_job(const struct job *job, struct buffer *out)
{
    struct app *app = job_copy_registration(job);
    REQUIRE(app && text_is_dns_label(app->id));
    REQUIRE(job->arrival_ms >= 0 && job->linger_ms >= 0 && is_length(job_ideal_ms(job)));
    buffer_printf(out, "\n%s at %" PRId64, app->id, job->arrival_ms);
    app_each_profile (profile, app)
        for (size_t i = 0; i < profile->resources.count; i++)
            REQUIRE(profile->resources.items[i].value >= 0);
    list_each (phase, &job->phases, struct phase, link)
        describe_phase(phase, out);
    app_destroy(app);
}

/* Empty if the trace was refused. */
static struct buffer describe_trace(struct scratch_path path)
{
    static struct workload workload;
    const struct names paths = {(char *[]){path.text, NULL}, 1};
    struct buffer out = {0};
    struct error error = {0};
    if (trace_read(&paths, (struct swf_options){2, true}, &(struct progress){0}, &workload, &error))
        tree_each (job, &workload.jobs, struct job, by_arrival)
            describe_job(job, &out);
    else
        require_input_blamed(&error);
    workload_clear(&workload);
    return out;
}

static void check_packed(struct bytes trace, const struct buffer *expected)
{
    size_t room = ZSTD_compressBound(trace.size);
    char *packed = malloc(room);
    size_t size = ZSTD_compress(packed, room, trace.data, trace.size, 1);
    REQUIRE(!ZSTD_isError(size));
    struct buffer found = describe_trace(scratch_write("packed", (struct bytes){packed, size}));
    REQUIRE_SAME(&found, expected);
    buffer_clear(&found);
    free(packed);
}

static void read_as_rolling_log(struct bytes trace)
{
    mkdir(scratch_path("rolling").text, 0700);
    scratch_write("rolling/events_1_app", bytes_take(&trace, '\n'));
    scratch_write("rolling/events_2_app", trace);
    struct buffer found = describe_trace(scratch_path("rolling"));
    buffer_clear(&found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct bytes trace = {(const char *)data, size};
    struct buffer plain = describe_trace(scratch_write("plain", trace));
    struct buffer in_progress = describe_trace(scratch_write("app.inprogress", trace));
    bool is_packed = size >= 4 && memcmp(data, "\x28\xb5\x2f\xfd", 4) == 0;
    if (plain.size && !is_packed)
        check_packed(trace, &plain);
    read_as_rolling_log(trace);
    buffer_clear(&plain);
    buffer_clear(&in_progress);
    return 0;
}
