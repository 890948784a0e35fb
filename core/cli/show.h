/* Reading the server's answers, and showing their parts to people. What is absent reads as empty.
 */
#pragma once

#include "base/os/table.h"
#include "cli/client.h"

#define OUTPUT_FLAG                                                                                \
    {                                                                                              \
        "output", 'o', "table|json", "for people (the default), or for scripts"                    \
    }

const char *text_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);

/* A count, summed over an app's profiles. */
int app_total(const json_t *app, const char *key);

/* The app's own reason, else the first that a profile has. */
const char *app_main_reason(const json_t *app);

struct shown {
    char text[256];
};

/* "-" stands for null in all of these. */
struct shown show_count(const json_t *count);
struct shown show_amount(const char *resource, const json_t *amount); /* "1.5", "3.2Gi" */
struct shown show_amounts(const json_t *amounts);                     /* "cpu 4, memory 8Gi" */
struct shown show_age(const json_t *time);                            /* "3m20s", "2d4h" */
struct shown show_time(const json_t *time);                           /* local, to the second */

/* So many of its columns are filled; `mark`, unless negative, is drawn as a line. Both from 0 to 1.
 */
struct shown show_bar(double filled, double mark, int columns);

/* For the state of an app or an executor. */
enum style state_style(const char *state);

bool wants_json(const struct client *client);
void print_table(struct client *client, struct table *table);

/* Prints the answer as JSON or through `print`, and frees it. Takes NULL. */
typedef void printer(struct client *client, json_t *answer);
void print_answer(struct client *client, json_t *answer, printer *print);

/* "ID (NAME) is STATE: REASON", and a line for each hold. */
void print_standing(struct client *client, json_t *app);
