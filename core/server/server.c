/* Runs the host on a loop, and turns signals into a stop or a reload. */
#include "server/server.h"

#include <openssl/rand.h>
#include <signal.h>

#include "base/text_table.h"
#include "host/host.h"
#include "offline/trial/trial.h"
#include "server/service.h"

static const int signal_numbers[] = {SIGTERM, SIGINT, SIGHUP};

static struct config *load_config(const void *context, struct names *files, struct error *error)
{
    struct config_source source = *(const struct config_source *)context;
    source.files = files;
    return config_load(&source, error);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct host *host = handle->loop->data;
    if (host_is_stopping(host))
        return;
    if (number == SIGHUP) {
        host_reload(host, NULL, RELOAD_CHECKED);
        return;
    }
    log_info("stopping; executors keep running");
    host_stop(host, NULL);
}

bool server_run_service(const struct config_source *source, const char *reload_socket,
                        struct error *error)
{
    unsigned char key[TEXT_HASH_KEY_SIZE];
    if (RAND_bytes(key, sizeof key) != 1)
        return fail(error, ERROR_UNAVAILABLE, "the system gave no random bytes");
    text_hash_set_key(key);

    uv_loop_t loop;
    uv_signal_t signals[G_N_ELEMENTS(signal_numbers)];
    int status = uv_loop_init(&loop);
    if (status != 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot start the loop: %s", uv_strerror(status));

    /* The signals do not keep the loop running, so it ends when the host has closed. */
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++) {
        uv_signal_init(&loop, &signals[i]);
        uv_signal_start(&signals[i], on_signal, signal_numbers[i]);
        uv_unref((uv_handle_t *)&signals[i]);
    }
    struct host *host = loop.data =
        host_start(&(struct host_options){&loop, source->plugins, load_config, source, trial_run});
    struct service *service = service_start(host, reload_socket);
    uv_run(&loop, UV_RUN_DEFAULT);

    service_close(service);
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        uv_close((uv_handle_t *)&signals[i], NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return host_destroy(host, error);
}
