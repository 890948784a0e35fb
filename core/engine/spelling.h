/* TRANSITIONAL: include engine/settings.h. */
#include "engine/settings.h"
