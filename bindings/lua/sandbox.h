#include "bindings/lua/sandbox/sandbox.h" /* TRANSITIONAL */
