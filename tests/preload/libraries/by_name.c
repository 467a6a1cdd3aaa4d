// SPDX-License-Identifier: MIT
/* This library finds glibc's own functions by their names. */
#include <dlfcn.h>

#define GLIBCS(name) ((__typeof__(&name))dlsym(dlopen("libc.so.6", RTLD_NOW), #name))

#include "direct_calls.h"
