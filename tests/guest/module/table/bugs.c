// SPDX-License-Identifier: GPL-2.0-only
/*
 * Bugs for lockdep and KASAN to catch. sections.c runs them only inside a
 * delegated section, to show that both checkers still work there. Neither bug
 * harms the guest.
 */
#include <linux/slab.h>

#include "table.h"

static DEFINE_MUTEX(outermost_mutex);

/* Teaches lockdep that outermost_mutex comes before the table's mutex. */
void bugs_init(void)
{
	struct mutex *table_mutex = table_named("mutex")->lock;

	mutex_lock(&outermost_mutex);
	mutex_lock(table_mutex);
	mutex_unlock(table_mutex);
	mutex_unlock(&outermost_mutex);
}

/* The caller holds the table's mutex. The other order never recurs, so this cannot deadlock. */
void invert_lock_order(void)
{
	mutex_lock(&outermost_mutex);
	mutex_unlock(&outermost_mutex);
}

void use_after_free(void)
{
	char *memory = kmalloc(1, GFP_NOWAIT), *stale = memory;

	/* Otherwise the compiler would see the bug, and warn. */
	OPTIMIZER_HIDE_VAR(stale);
	kfree(memory);
	if (stale)
		READ_ONCE(*stale);
}
