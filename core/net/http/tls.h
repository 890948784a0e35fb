/* TRANSITIONAL: include net/http/http.h instead. */
#pragma once

#include "net/http/http.h"
