// SPDX-License-Identifier: GPL-2.0-only
/* Allocates, checks and frees TCLocks' queues, and the waiters with their spare stacks. */
#include <linux/cc_platform.h>
#include <linux/err.h>
#include <linux/vmalloc.h>

#include "internal.h"

#define WAITERS_PER_CPU 4

/* Interrupts and the scheduler use these stacks too. vmalloc() adds the guard pages. */
static int alloc_spare_stacks(const struct lt_wait_pool *pool)
{
	unsigned int i;

	for (i = 0; i < pool->count; i++) {
		struct tclock_waiter *waiter = lt_pool_entry(pool, i);
		unsigned int cpu = i / WAITERS_PER_CPU;
		int node = cpu < nr_cpu_ids && cpu_online(cpu) ? cpu_to_node(cpu) : NUMA_NO_NODE;

		waiter->stack = vmalloc_node(THREAD_SIZE, node);
		if (!waiter->stack)
			return -ENOMEM;
	}
	return 0;
}

/**
 * tclock_alloc_queues() - Allocate the TCLocks queues and waiters of one configuration.
 *
 * Return: The queues, or an ERR_PTR(): -ENODEV under SEV-ES, -ENOEXEC under kCFI, or
 * -ENOMEM.
 */
void *tclock_alloc_queues(void)
{
	struct tclock_queues *queues;

	/* Under SEV-ES, a #VC exception on a stack that is not the thread's is a panic. */
	if (cc_platform_has(CC_ATTR_GUEST_STATE_ENCRYPT))
		return ERR_PTR(-ENODEV);
	/*
	 * tclock_call_on_stack() makes an indirect call without the type hash
	 * that kCFI checks and FineIBT demands. FineIBT implies kCFI, whose
	 * option has had two names.
	 */
	if (IS_ENABLED(CONFIG_CFI) || IS_ENABLED(CONFIG_CFI_CLANG))
		return ERR_PTR(-ENOEXEC);

	queues = vzalloc(sizeof(*queues));
	if (!queues)
		return ERR_PTR(-ENOMEM);
	if (lt_pool_init(&queues->pool, sizeof(struct tclock_waiter), WAITERS_PER_CPU) ||
	    alloc_spare_stacks(&queues->pool)) {
		tclock_free_queues(queues);
		return ERR_PTR(-ENOMEM);
	}
	return queues;
}

/**
 * tclock_free_queues() - Free the TCLocks queues and waiters of one configuration.
 * @queues: What tclock_alloc_queues() returned, or has partly built.
 */
void tclock_free_queues(void *queues)
{
	struct tclock_queues *tclock = queues;
	unsigned int i;

	for (i = 0; i < tclock->pool.count; i++)
		vfree(((struct tclock_waiter *)lt_pool_entry(&tclock->pool, i))->stack);
	lt_pool_free(&tclock->pool);
	vfree(tclock);
}

/**
 * tclock_check_waits() - Check the wait of every waiter and every head against its
 * deadline.
 * @queues: What tclock_alloc_queues() returned.
 */
void tclock_check_waits(const void *queues)
{
	const struct tclock_queues *tclock = queues;
	unsigned int i;

	lt_pool_check_waits(&tclock->pool);
	for (i = 0; i < ARRAY_SIZE(tclock->table); i++)
		lt_watch_check(&tclock->table[i].head_watch);
}
