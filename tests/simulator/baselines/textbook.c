// SPDX-License-Identifier: GPL-2.0-only
/* Test-and-test-and-set and MCS. Their behaviour is well known, so they check the cost rules. */
#include "mcs.h"

DEFINE_PER_CPU_SHARED_ALIGNED(struct mcs_node, mcs_nodes);

void tas_turn(void)
{
	atomic_long_t *word = the_lock;

	while (atomic_long_xchg(word, 1))
		atomic_long_cond_read_acquire(word, !VAL);
	critical_section(this_cpu);
	atomic_long_set(word, 0);
	profile_holding(false);
}

void mcs_turn(void)
{
	struct mcs_node *next;

	mcs_lock(the_lock);
	critical_section(this_cpu);
	next = mcs_leave(the_lock);
	if (next)
		simulated_store(&next->told, 1);
	profile_holding(false);
}
