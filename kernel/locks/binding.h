/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A binding assigns an entry of a queue table to one lock at a time, without
 * ever waiting.
 *
 * A stock lock has no space for a queue of ours, so the queue lives in a hashed
 * table. The binding's key is the address of the lock that the entry serves,
 * and any other lock that hashes to the entry is turned away. The key changes
 * in two steps, between which the entry serves no lock and can be set up:
 *
 *   0, or a lock -- binding_begin_rebind() --> BINDING_REBINDING
 *                                                     |
 *   the new lock <-- binding_end_rebind() ------------'
 *
 * What differs between users is how they know that the old lock is done.
 *
 * The kernel's RON counts waiters, with binding_enter() and binding_leave(),
 * because two locks that shared a RON queue would deadlock when nested. A waiter
 * raises the count and then reads the key; a rebinder hides the key and then
 * reads the count. Both writes are fully ordered, so one of the two sees the
 * other, and the key never passes to another lock under a counted waiter.
 *
 * The preload library cannot rely on a count, because a thread can be stopped,
 * be cancelled or jump out of its wait. Its waits all have time limits, so it
 * rebinds an entry that has been idle for longer than those. It does so even if
 * the key is BINDING_REBINDING, since a thread can also vanish between the two
 * steps. One binding must not be used in both ways.
 */
#ifndef LT_BINDING_H
#define LT_BINDING_H

#include "platform.h"

/* No lock has this address. */
#define BINDING_REBINDING 1UL

/**
 * struct binding - The assignment of a queue table entry to a lock.
 * @users: The number of callers between binding_enter() and binding_leave().
 * @key: The lock's address, 0 if there is none, or BINDING_REBINDING.
 *
 * A zeroed binding serves no lock.
 */
struct binding {
	struct lt_word users;
	struct lt_word key;
};

/**
 * binding_key() - Read which lock the entry serves.
 * @binding: The entry's binding.
 *
 * Return: The key. What its rebinder wrote to the entry is visible to the caller.
 */
static inline unsigned long binding_key(struct binding *binding)
{
	/* Pairs with binding_end_rebind(). */
	return lt_read_acquire(&binding->key);
}

/**
 * binding_begin_rebind() - Take the entry away from the lock that it serves.
 * @binding: The entry's binding.
 * @seen: The key that the caller read, and has decided to replace. To pass
 *	BINDING_REBINDING is to take over from a rebinder that seems to have vanished.
 *
 * Return: False if the key is no longer @seen. Otherwise the caller sets the entry
 * up and calls binding_end_rebind().
 */
static inline bool binding_begin_rebind(struct binding *binding, unsigned long seen)
{
	return lt_cmpxchg(&binding->key, seen, BINDING_REBINDING) == seen;
}

/**
 * binding_end_rebind() - Give the entry to a lock.
 * @binding: The entry's binding.
 * @key: The lock's address.
 *
 * A rebinder that was taken for vanished may only have been slow, and then two
 * have written to the entry at once. The second of them to arrive here leaves the
 * entry unbound, so that the next waiter sets it up afresh.
 *
 * Return: True if the entry now serves @key.
 */
static inline bool binding_end_rebind(struct binding *binding, unsigned long key)
{
	if (lt_cmpxchg(&binding->key, BINDING_REBINDING, key) == BINDING_REBINDING)
		return true;
	lt_write(&binding->key, 0);
	return false;
}

/**
 * binding_in_use_for() - Tell whether a lock has counted waiters in the entry.
 * @binding: The entry's binding.
 * @key: The lock's address.
 *
 * Return: A hint, which may be out of date by the time that the caller sees it.
 */
static inline bool binding_in_use_for(struct binding *binding, unsigned long key)
{
	return lt_read(&binding->key) == key && lt_read(&binding->users);
}

/**
 * binding_leave() - Stop counting a waiter that binding_enter() let in.
 * @binding: The entry's binding.
 */
static inline void binding_leave(struct binding *binding)
{
	lt_fetch_sub(&binding->users, 1);
}

/**
 * binding_enter() - Count a waiter in, and rebind the entry if nobody else uses it.
 * @binding: The entry's binding.
 * @key: The address of the waiter's lock.
 *
 * Return: True if the entry serves no lock but @key, at least until the caller's
 * binding_leave(). False if the waiter was turned away.
 */
static inline bool binding_enter(struct binding *binding, unsigned long key)
{
	unsigned long others, seen;

	/* This keeps a colliding lock from dirtying the cache line of a busy one. */
	if (lt_read(&binding->key) != key && lt_read(&binding->users))
		return false;

	others = lt_fetch_add(&binding->users, 1);
	seen = binding_key(binding);
	if (seen == key)
		return true;

	/* Only a waiter that found the count at 0 rebinds, so no two do it at once. */
	if (!others && binding_begin_rebind(binding, seen)) {
		if (lt_read(&binding->users) == 1)
			return binding_end_rebind(binding, key);
		/* A waiter for the old lock may have come in meanwhile. */
		binding_end_rebind(binding, seen);
	}

	binding_leave(binding);
	return false;
}

#endif /* LT_BINDING_H */
