/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Decides whether the plan names a contended lock. This runs inside the hooks, for locks outside
 * the plan too, so its cost is bounded however large the plan is. It may not lock, allocate or
 * print. Addresses are compared, and only shapes.c follows any.
 */
#ifndef LOCKTUNE_MATCH_H
#define LOCKTUNE_MATCH_H

#include <linux/fdtable.h>
#include <linux/mm_types.h>
#include <linux/sched/signal.h>

#include "module.h"

#define is_lock_of(owner, field, lock) \
	((unsigned long)(owner) + offsetof(typeof(*(owner)), field) == (unsigned long)(lock))

static __always_inline struct lt_named_lock *lt_match_task(const struct lt_config *config,
							   enum lt_kind kind, const void *lock)
{
	if (kind == LT_RWSEM && is_lock_of(current->mm, mmap_lock, lock))
		return config->task_locks[LT_TASK_MMAP];
	if (kind != LT_SPINLOCK)
		return NULL;
	if (is_lock_of(current->files, file_lock, lock))
		return config->task_locks[LT_TASK_FILES];
	if (is_lock_of(rcu_access_pointer(current->sighand), siglock, lock))
		return config->task_locks[LT_TASK_SIGHAND];
	if (is_lock_of(current->mm, page_table_lock, lock))
		return config->task_locks[LT_TASK_PAGE_TABLE];
	return NULL;
}

/* Finds a range that holds @address, for a lock of this @kind. It is @named's, unless that is NULL. */
static __always_inline const struct lt_range *lt_find_range(const struct lt_ranges *ranges,
							    enum lt_kind kind,
							    const struct lt_named_lock *named,
							    unsigned long address)
{
	const unsigned long *start = ranges->starts;
	const struct lt_range *range;
	unsigned int step;

	if (!(ranges->kinds & BIT(kind)))
		return NULL;
	/* With one range, as for most plans, there is nothing to search. */
	if (ranges->count > 1) {
#pragma GCC unroll 8
		for (step = LT_MAX_RANGES / 2; step; step /= 2) {
			if (start[step] <= address)
				start += step;
		}
	}

	for (range = &ranges->entries[start - ranges->starts]; address < range->reach; range--) {
		if (lt_range_holds(range, address) &&
		    (named ? range->named == named : range->named->kinds & BIT(kind)))
			return range;
		if (range == ranges->entries)
			break;
	}
	return NULL;
}

/**
 * lt_match_range() - Find the lock that an address belongs to.
 * @ranges: A configuration's lock addresses, or its callers.
 * @kind: The kind of the contended lock.
 * @address: The address of that lock, or of the code that asks for it.
 *
 * Return: The plan's entry, or NULL.
 */
static __always_inline struct lt_named_lock *lt_match_range(const struct lt_ranges *ranges,
							    enum lt_kind kind, unsigned long address)
{
	const struct lt_range *range = lt_find_range(ranges, kind, NULL, address);

	return range ? range->named : NULL;
}

/**
 * lt_match_lock() - Find a lock in the plan by its address, or else by its shape.
 * @config: The active configuration.
 * @kind: The kind of the lock.
 * @lock: The contended lock.
 *
 * This does not find a lock that the plan names by its caller.
 *
 * Return: The plan's entry, or NULL.
 */
static __always_inline struct lt_named_lock *lt_match_lock(const struct lt_config *config,
							   enum lt_kind kind, const void *lock)
{
	struct lt_named_lock *named = lt_match_task(config, kind, lock);

	if (named && (named->kinds & BIT(kind)))
		return named;
	named = lt_match_range(&config->addresses, kind, (unsigned long)lock);
	if (named || !(config->shape_kinds & BIT(kind)))
		return named;
	return lt_match_shape(config, kind, lock);
}

#endif /* LOCKTUNE_MATCH_H */
