// SPDX-License-Identifier: MIT
/* Loaded with RTLD_DEEPBIND, this library's calls go straight to glibc. */
#define GLIBCS(name) name

#include "direct_calls.h"
