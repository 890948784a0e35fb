/* In place of child_run(): every program succeeds, and prints this. */
#pragma once

#include "fuzz.h"

extern struct bytes child_output;
