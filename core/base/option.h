/* The keys that a part of the config may have. The loader checks a Lua table against such a list,
 * which ends with a NULL name, and hands the values on as JSON. */
#pragma once

#include <stdbool.h>

enum option_type {
    OPTION_BOOLEAN,
    OPTION_INTEGER,  /* may be negative */
    OPTION_COUNT,    /* an integer from 0 */
    OPTION_NUMBER,   /* above 0; a JSON real */
    OPTION_STRING,   /* one of `choices`, if there are any */
    OPTION_PATH,     /* made absolute, from the config's folder */
    OPTION_DURATION, /* becomes integer milliseconds */
    OPTION_BYTES,    /* a quantity; becomes integer bytes */
    OPTION_AMOUNTS,  /* resource names to quantities; become integers, as in base/units.h */
    OPTION_TABLE,    /* with the keys of `fields` */
    OPTION_ANY,      /* handed on as it is, for its reader to check */
};

enum option_shape {
    OPTION_ONE,
    OPTION_LIST, /* a JSON array of the type */
    OPTION_MAP,  /* a JSON object of the type, under any names */
};

struct option_spec {
    const char *name;
    enum option_type type;
    enum option_shape shape;
    bool required;
    const struct option_spec *fields;
    const char *const *choices; /* ends with NULL */
};
