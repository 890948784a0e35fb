#include "net/kube/plugin.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/list.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "net/kube/kube.h"
#include <jansson.h>

enum { ANSWER_MAX = 1 << 20, COMPLAINT_MAX = 4096 };

struct output {
    uv_pipe_t pipe;
    struct buffer text;
    char chunk[1024];
};

struct plugin_run {
    const struct plugin_settings *settings;
    uv_process_t process;
    uv_timer_t deadline;
    struct output answer, complaint;
    int handles;    /* that are not closed yet */
    char fault[64]; /* why it is known to have failed */
    bool missing;
    plugin_done *done; /* NULL once cancelled */
    void *context;
};

/* Reads an RFC 3339 time. */
static bool read_lifetime(const char *text, int64_t *lifetime_ms)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (rest && *rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (!rest || !strptime(rest, "%z", &parts))
        return false;
    long offset_s = parts.tm_gmtoff;
    *lifetime_ms = (timegm(&parts) - offset_s - time(NULL)) * SECOND_MS;
    return true;
}

/* Returns what is wrong with it, or NULL. */
static const char *read_credential(const json_t *credential, struct plugin_answer *answer)
{
    struct secrets *secrets = &answer->secrets;
    const char *expiry = kube_text(credential, "status.expirationTimestamp");
    if (!text_set(&secrets->token, kube_text(credential, "status.token")) ||
        !text_set(&secrets->certificate, kube_text(credential, "status.clientCertificateData")) ||
        !text_set(&secrets->key, kube_text(credential, "status.clientKeyData")))
        return "could not be read for want of memory";
    if (!secrets->token && !(secrets->certificate && secrets->key))
        return "printed no ExecCredential with a token or a certificate";
    if (!token_is_valid(secrets->token))
        return "gave a token that is not a word of printable ASCII";
    if (expiry && !read_lifetime(expiry, &answer->lifetime_ms))
        return "gave an expirationTimestamp that is not an RFC 3339 time";
    return NULL;
}

static void run_answer(struct plugin_run *run)
{
    struct plugin_answer answer = {.lifetime_ms = INT64_MAX};
    char failure[512];
    json_t *credential = json_loads(run->answer.text.data, 0, NULL);
    const char *fault = run->fault[0] ? run->fault : read_credential(credential, &answer);
    json_decref(credential);
    if (fault) {
        const char *detail = run->missing ? run->settings->install_hint : run->complaint.text.data;
        answer.failure = text_format(failure, sizeof failure, "the exec plugin %s %s",
                                     run->settings->arguments.items[0], fault);
        log_warn("kubernetes: %s%s%s", failure, detail ? ": " : "", text_or_empty(detail));
    }
    run->done(run->context, &answer);
}

/* The run ends with the last of its process, its two pipes and its timer. */
static void on_closed(uv_handle_t *handle)
{
    struct plugin_run *run = handle->data;
    if (--run->handles == 1)
        uv_close((uv_handle_t *)&run->deadline, on_closed);
    if (run->handles > 0)
        return;
    if (run->done)
        run_answer(run);
    buffer_clear(&run->answer.text);
    buffer_clear(&run->complaint.text);
    g_free(run);
}

static void close_once(void *handle)
{
    if (!uv_is_closing(handle))
        uv_close(handle, on_closed);
}

static void run_abort(struct plugin_run *run)
{
    if (!uv_is_closing((uv_handle_t *)&run->process))
        uv_kill(-run->process.pid, SIGKILL); /* its group: a plugin is often a script */
    close_once(&run->answer.pipe);
    close_once(&run->complaint.pipe);
}

static void on_deadline(uv_timer_t *timer)
{
    struct plugin_run *run = timer->data;
    /* One that has exited may have left a helper behind that holds its pipes. */
    if (!uv_is_closing((uv_handle_t *)&run->process))
        text_format(run->fault, sizeof run->fault, "did not answer within exec_timeout");
    run_abort(run);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal)
{
    struct plugin_run *run = process->data;
    if (!run->fault[0] && (status || signal))
        text_format(run->fault, sizeof run->fault,
                    signal ? "was ended by signal %d" : "exited with status %d",
                    signal ? signal : (int)status);
    close_once(process);
}

static void on_room_needed(uv_handle_t *pipe, size_t suggested, uv_buf_t *room)
{
    (void)suggested;
    struct output *output = container_of(pipe, struct output, pipe);
    *room = uv_buf_init(output->chunk, sizeof output->chunk);
}

static void on_output(uv_stream_t *pipe, ssize_t size, const uv_buf_t *room)
{
    if (size < 0)
        close_once(pipe);
    else
        buffer_append(&container_of(pipe, struct output, pipe)->text, room->base, (size_t)size);
}

static bool list_environment(const struct pairs *extra, struct names *lines)
{
    struct buffer line = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < extra->count; i++) {
        ok = buffer_printf(&line, "%s=%s", extra->items[i].key,
                           text_or_empty(extra->items[i].value)) &&
             names_add(lines, line.data);
        buffer_clear(&line);
    }
    for (char **own = environ; ok && *own; own++) {
        ok = buffer_printf(&line, "%.*s", (int)strcspn(*own, "="), *own) &&
             (pairs_get(extra, line.data) || names_add(lines, *own));
        buffer_clear(&line);
    }
    return ok;
}

static void run_spawn(struct plugin_run *run, uv_loop_t *loop, char **environment)
{
    uv_stream_t *answer = (uv_stream_t *)&run->answer.pipe;
    uv_stream_t *complaint = (uv_stream_t *)&run->complaint.pipe;
    uv_stdio_container_t streams[] = {
        {.flags = UV_IGNORE},
        {.flags = UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = answer},
        {.flags = UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = complaint},
    };
    uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = run->settings->arguments.items[0],
        .args = run->settings->arguments.items,
        .env = environment,
        .flags = UV_PROCESS_DETACHED,
        .stdio_count = G_N_ELEMENTS(streams),
        .stdio = streams,
    };
    int status = uv_spawn(loop, &run->process, &options);
    if (status == 0) {
        uv_read_start(answer, on_room_needed, on_output);
        uv_read_start(complaint, on_room_needed, on_output);
        return;
    }
    text_format(run->fault, sizeof run->fault, "cannot be run: %s", uv_strerror(status));
    run->missing = status == UV_ENOENT;
    close_once(&run->process);
    run_abort(run);
}

struct plugin_run *plugin_start(uv_loop_t *loop, const struct plugin_settings *settings,
                                int64_t timeout_ms, plugin_done *done, void *context)
{
    struct names environment = {0};
    struct plugin_run *run =
        list_environment(&settings->environment, &environment) ? malloc(sizeof *run) : NULL;
    if (run) {
        *run = (struct plugin_run){
            .settings = settings,
            .process.data = run,
            .deadline.data = run,
            .answer = {.pipe.data = run, .text.limit = ANSWER_MAX},
            .complaint = {.pipe.data = run, .text.limit = COMPLAINT_MAX},
            .handles = 4,
            .done = done,
            .context = context,
        };
        uv_pipe_init(loop, &run->answer.pipe, false);
        uv_pipe_init(loop, &run->complaint.pipe, false);
        uv_timer_init(loop, &run->deadline);
        uv_timer_start(&run->deadline, on_deadline, (uint64_t)timeout_ms, 0);
        run_spawn(run, loop, environment.items);
    }
    names_clear(&environment);
    return run;
}

void plugin_cancel(struct plugin_run *run)
{
    if (!run)
        return;
    run->done = NULL;
    run_abort(run);
    close_once(&run->process); /* a stop does not wait for it to be reaped */
}
