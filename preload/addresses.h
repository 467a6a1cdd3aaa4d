/* SPDX-License-Identifier: MIT */
/*
 * Finds the program or library whose image holds an address.
 *
 * glibc can tell that without a lock only since 2.35. With an older one, the lock paths know just
 * the objects that were loaded at start-up, which never go away.
 */
#ifndef ADDRESSES_H
#define ADDRESSES_H

struct link_map;

void addresses_init(void);

/* Returns the object, or NULL. */
struct link_map *object_at(const void *address);
/* Does the same for any object with any glibc. The caller must be running for the loader, as a constructor is. */
struct link_map *object_at_while_loading(const void *address);
/* Returns the object's .eh_frame_hdr, or NULL. */
const void *frame_index_at(const void *address);

#endif
