// SPDX-License-Identifier: GPL-2.0-only
/*
 * Recognises a lock by the object around it, such as an inode, whichever function takes it.
 * This runs inside the hooks, in any context.
 *
 * A wrong answer does no harm. It gives RON or CST to one more lock, or to one less, and those
 * only reorder waiters.
 */
#include <linux/hash.h>
#include <linux/mm.h>
#include <linux/uaccess.h>

#include "module.h"

/* Looking at a lock takes its neighbours from the holder's cache, so one look serves many waits. */
#define REUSE 64

/* Returns 0 if the path leaves RAM. Reading through a stray value could reach a device's registers. */
static unsigned long follow(const struct lt_path *path, const void *lock)
{
	unsigned long address = (unsigned long)lock;
	unsigned int i;

	for (i = 0; i < path->loads; i++) {
		const void *field = (void *)address + path->offsets[i];

		if (!virt_addr_valid(field) || copy_from_kernel_nofault(&address, field, sizeof(address)))
			return 0;
	}
	return virt_addr_valid((void *)address) ? address + path->offsets[i] : 0;
}

static struct lt_named_lock *look_at(const struct lt_config *config, enum lt_kind kind, const void *lock)
{
	const struct lt_shape *shape;

	for (shape = config->shapes; shape < config->shapes + config->nr_shapes; shape++) {
		unsigned long end = shape->named->kinds & BIT(kind) ? follow(&shape->paths[0], lock) : 0;

		if (end && end == follow(&shape->paths[1], lock))
			return shape->named;
	}
	return NULL;
}

/**
 * lt_match_shape() - Find a lock in the plan by its shape.
 * @config: The active configuration.
 * @kind: The kind of the lock.
 * @lock: The contended lock.
 *
 * Context: Preemption is off.
 * Return: The plan's entry, or NULL.
 */
struct lt_named_lock *lt_match_shape(const struct lt_config *config, enum lt_kind kind, const void *lock)
{
	struct lt_known_lock *known = &this_cpu_ptr(config->stats)->known_locks[hash_ptr(lock, LT_KNOWN_LOCK_BITS)];
	struct lt_named_lock *named = READ_ONCE(known->named);

	if (in_nmi())
		return NULL;
	/* An interrupt may replace the entry meanwhile, with one for another kind of lock. */
	if (known->lock == lock && known->uses_left-- > 0)
		return named && (named->kinds & BIT(kind)) ? named : NULL;

	/* With lockdep, looking takes locks, whose waits come here again and then find this. */
	*known = (struct lt_known_lock){ .lock = lock, .uses_left = REUSE };
	named = look_at(config, kind, lock);
	WRITE_ONCE(known->named, named);
	return named;
}
