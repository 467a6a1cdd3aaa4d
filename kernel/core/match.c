// SPDX-License-Identifier: GPL-2.0-only
/*
 * Decides whether the plan names a contended lock. This runs inside the hooks,
 * so it may not lock, allocate or print. Addresses are compared, never followed.
 */
#include <linux/fdtable.h>
#include <linux/mm_types.h>
#include <linux/sched/signal.h>

#include "module.h"

#define is_lock_of(owner, field, lock) \
	((unsigned long)(owner) + offsetof(typeof(*(owner)), field) == (unsigned long)(lock))

static struct lt_named_lock *match_task(const struct lt_config *config, const void *lock)
{
	if (is_lock_of(current->files, file_lock, lock))
		return config->task_locks[LT_TASK_FILES];
	if (is_lock_of(rcu_access_pointer(current->sighand), siglock, lock))
		return config->task_locks[LT_TASK_SIGHAND];
	if (is_lock_of(current->mm, page_table_lock, lock))
		return config->task_locks[LT_TASK_PAGE_TABLE];
	if (is_lock_of(current->mm, mmap_lock, lock))
		return config->task_locks[LT_TASK_MMAP];
	return NULL;
}

/**
 * lt_match_range() - Find the lock that an address belongs to.
 * @ranges: A configuration's lock addresses, or its callers.
 * @lookup: Who is asking: an LT_DIVERT_LOOKUP() or an LT_INTERCEPT_LOOKUP().
 * @address: The address of a lock, or of the code that asks for one.
 *
 * Return: The plan's entry, or NULL.
 */
struct lt_named_lock *lt_match_range(const struct lt_ranges *ranges, unsigned int lookup,
				     unsigned long address)
{
	unsigned int i;

	for (i = 0; i < ranges->count; i++) {
		const struct lt_range *range = &ranges->entries[i];

		if (lt_range_holds(range, address) && (range->named->lookups & lookup))
			return range->named;
	}
	return NULL;
}

/**
 * lt_match_lock() - Find a lock in the plan by its address.
 * @config: The active configuration.
 * @lookup: Who is asking: an LT_DIVERT_LOOKUP() or an LT_INTERCEPT_LOOKUP().
 * @lock: The contended lock.
 *
 * This does not find a lock that the plan names by its caller. Finding the caller costs
 * more, and each hook does that in its own way.
 *
 * Return: The plan's entry, or NULL.
 */
struct lt_named_lock *lt_match_lock(const struct lt_config *config, unsigned int lookup,
				    const void *lock)
{
	struct lt_named_lock *named = match_task(config, lock);

	if (named && (named->lookups & lookup))
		return named;
	return lt_match_range(&config->addresses, lookup, (unsigned long)lock);
}

/**
 * lt_match_section() - Find the delegable section that a lock call begins.
 * @named: The plan's entry for the lock.
 * @caller: The return address of the lock call.
 *
 * Return: The section, or NULL if the plan lists none there.
 */
const struct lt_range *lt_match_section(const struct lt_named_lock *named, unsigned long caller)
{
	const struct lt_ranges *sections = &named->config->sections;
	unsigned int i;

	for (i = 0; i < sections->count; i++) {
		const struct lt_range *section = &sections->entries[i];

		if (section->named == named && lt_range_holds(section, caller))
			return section;
	}
	return NULL;
}
