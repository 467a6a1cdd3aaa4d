/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Lends a table slot to one lock address at a time, without ever waiting.
 *
 * A stock lock has no room for a queue of ours, so the queue lives in a hashed
 * table. Two locks that shared a queue would deadlock when nested; a binding
 * turns the second one away instead.
 *
 * States of users:
 *
 *   idle (0) -- enter, same key ---------------------------> shared (n)
 *      |                                                       ^   |
 *   enter, other key --> (1) -- cmpxchg --> (1 | REBINDING) ---'   `-- leave
 *
 * The key changes only under REBINDING, which only a sole user can set. So
 * whoever is counted, and did not see that flag, reads a key that stays put.
 */
#ifndef LT_BINDING_H
#define LT_BINDING_H

#include "platform.h"

#define BINDING_REBINDING (1UL << 30)

/* All-zero is idle. */
struct binding {
	struct lt_word users;
	struct lt_word key;
};

/* A hint: it may be out of date by the time that it returns. */
static inline bool binding_in_use_for(struct binding *binding, unsigned long key)
{
	return lt_read(&binding->key) == key && lt_read(&binding->users);
}

static inline void binding_leave(struct binding *binding)
{
	lt_fetch_sub(&binding->users, 1);
}

/* On true the slot serves @key alone, at least until binding_leave(). */
static inline bool binding_enter(struct binding *binding, unsigned long key)
{
	unsigned long others;

	/* Keep a colliding lock from dirtying the line of a busy one. */
	if (lt_read(&binding->key) != key && lt_read(&binding->users))
		return false;

	others = lt_fetch_add(&binding->users, 1);
	if (!(others & BINDING_REBINDING) && lt_read(&binding->key) == key)
		return true;

	if (lt_cmpxchg(&binding->users, 1, 1 | BINDING_REBINDING) == 1) {
		lt_write(&binding->key, key);
		/* Publishes the key to the increment above. */
		lt_fetch_sub(&binding->users, BINDING_REBINDING);
		return true;
	}

	binding_leave(binding);
	return false;
}

#endif /* LT_BINDING_H */
