/* SPDX-License-Identifier: MIT */
/* Names for addresses, which stay the same under another address layout. */
#ifndef NAMES_H
#define NAMES_H

#include <stdbool.h>

#include "segment.h"

/* Whether the address lies in the image of the program or of a library. */
bool is_in_image(const void *address);

/* `[library:]symbol`. Fails unless a symbol covers the address. */
bool name_variable(const void *address, char name[NAME_BYTES]);

/* `[library:]function+0x1c`, or without symbols `file+0x1a2b`. Fails outside any image. */
bool name_location(const void *address, char name[NAME_BYTES]);

#endif
