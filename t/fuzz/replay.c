/* A target as an ordinary test: it runs the kept inputs, then mutations of them. SEED=N chooses
 * others. Given files, it runs only those, in this process, as a debugger wants it. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/text.h"
#include "mutate.h"
#include "tap.h"

enum { INPUT_TIMEOUT_S = 60 };

static char target[64];
static struct samples inputs, words;
static struct sample *running; /* shared with the child, so that it outlives a crash */

/* ---- What is kept ---- */

static GString *read_whole(const char *path, size_t limit)
{
    struct error error;
    GString *content = file_read(path, limit, &error);
    if (!content)
        fuzz_fail(error.message, __FILE__, __LINE__);
    return content;
}

static struct sample *add_sample(struct samples *samples)
{
    REQUIRE(samples->count < SAMPLES_MAX);
    return &samples->items[samples->count++];
}

static void load_input(const char *path)
{
    g_autoptr(GString) content = read_whole(path, SAMPLE_SIZE_MAX);
    struct sample *input = add_sample(&inputs);
    input->size = content->len;
    memcpy(input->data, content->str, content->len);
}

static void load_inputs(void)
{
    char pattern[128];
    glob_t found;
    text_format(pattern, sizeof pattern, "t/fuzz/inputs/%s/*", target);
    REQUIRE(glob(pattern, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        load_input(found.gl_pathv[i]);
    globfree(&found);
}

/* As libFuzzer has it: in quotes, with the escapes \\, \" and \xNN. */
static void add_word(const char *quoted)
{
    struct sample *word = add_sample(&words);
    for (const char *at = quoted + 1; at[0] && at[1]; at++) {
        if (g_str_has_prefix(at, "\\x") && at[2] && at[3]) {
            word->data[word->size++] = (char)strtol((char[]){at[2], at[3], 0}, NULL, 16);
            at += 3;
        } else {
            at += *at == '\\';
            word->data[word->size++] = *at;
        }
    }
}

static void load_words(void)
{
    char path[128];
    text_format(path, sizeof path, "t/fuzz/words/%s.dict", target);
    g_autoptr(GString) content = read_whole(path, SAMPLE_SIZE_MAX);
    for (char *rest = content->str, *line; (line = strsep(&rest, "\n"));)
        if (*line == '"')
            add_word(line);
}

/* ---- Running ---- */

static void run_once(const struct sample *input)
{
    char *copy = bytes_to_text((struct bytes){input->data, input->size});
    LLVMFuzzerTestOneInput((const uint8_t *)copy, input->size);
    free(copy);
}

static void run_inputs(void)
{
    for (size_t i = 0; i < inputs.count; i++) {
        *running = inputs.items[i];
        alarm(INPUT_TIMEOUT_S);
        run_once(running);
    }
}

static void run_mutations(void)
{
    const char *seed = getenv("SEED");
    unsigned random = seed ? (unsigned)strtoul(seed, NULL, 10) : 1;
    for (int i = 0; i < mutation_count; i++) {
        mutate(&inputs, &words, &random, running);
        alarm(INPUT_TIMEOUT_S);
        run_once(running);
    }
}

static void save_last_input(void)
{
    char path[1024];
    struct error error;
    text_format(path, sizeof path, "%s.failed", program_invocation_name);
    if (file_write(path, running->data, running->size, 0644, &error))
        fprintf(stderr, "# to run its last input again: %s %s\n", program_invocation_name, path);
}

static bool passes_in_child(void (*run)(void))
{
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        run();
        exit(EXIT_SUCCESS);
    }
    if (child > 0 && waitpid(child, &status, 0) == child && status != 0)
        save_last_input();
    return status == 0;
}

static void kept_inputs_break_no_promise(void)
{
    CHECK(passes_in_child(run_inputs));
}

static void their_mutations_break_no_promise(void)
{
    CHECK(passes_in_child(run_mutations));
}

int main(int count, char **arguments)
{
    for (int i = 1; i < count; i++) {
        load_input(arguments[i]);
        run_once(&inputs.items[i - 1]);
    }
    if (count > 1)
        return EXIT_SUCCESS;

    const char *program = program_invocation_short_name;
    text_format(target, sizeof target, "%.*s", (int)(strlen(program) - strlen("_test")), program);
    load_inputs();
    load_words();
    running =
        mmap(NULL, sizeof *running, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(running != MAP_FAILED);
    RUN(kept_inputs_break_no_promise);
    RUN(their_mutations_break_no_promise);
    return tap_done();
}
