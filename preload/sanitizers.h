/* SPDX-License-Identifier: MIT */
/* A sanitizer has to see every lock call on the thread that made it, so the library stands aside. */
#ifndef SANITIZERS_H
#define SANITIZERS_H

#include <stdbool.h>

/* Call it once, at start-up. */
bool has_sanitizer(void);

#endif
