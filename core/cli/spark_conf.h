/* The Spark properties that a run of spark-submit will have, from its arguments and its properties
 * files. `damper submit` needs some of them before Spark starts, above all the driver's size. */
#pragma once

#include "base/amounts.h"
#include "base/error.h"
#include "base/names.h"

struct spark_conf {
    struct pairs arguments; /* each --conf, and every other option under its name: "--master" */
    struct pairs files;
};

/* Fills a zeroed conf, which the caller clears also after a failure. */
bool spark_conf_read(struct spark_conf *conf, char *const *arguments, const char *spark_home,
                     struct error *error);
void spark_conf_clear(struct spark_conf *conf);

/* The value of an option such as "--master", else that of the property, else NULL. Arguments win
 * over files. The option may be NULL. */
const char *spark_conf_get(const struct spark_conf *conf, const char *option, const char *property);

/* The driver's cores, and its heap and overhead together. */
bool spark_conf_driver_size(const struct spark_conf *conf, struct amounts *size,
                            struct error *error);
