// SPDX-License-Identifier: GPL-2.0-only
/*
 * Decides which thread may run which section. Inside a delegated section `current` is the
 * combiner, so combiner and waiter must look the same in all that the section can see.
 */
#include <linux/cred.h>
#include <linux/sched/signal.h>

#include "compat.h"
#include "internal.h"

/* Flags that mark a kernel thread, or restrict what its allocations may do. */
#define IDENTITY_FLAGS (PF_KTHREAD | PF_MEMALLOC_NOFS | PF_MEMALLOC_NOIO | PF_MEMALLOC_PIN)
/* Flags that change how far an allocation goes into reserves, reclaim and the OOM killer. */
#define ALLOCATOR_FLAGS (PF_EXITING | PF_DUMPCORE | PF_LOCAL_THROTTLE | PF_USER_WORKER)

/* The graph tracer keeps return addresses in the thread, where a combiner would not find them. */
static bool has_graph_frames(void)
{
#ifdef CONFIG_FUNCTION_GRAPH_TRACER
	/* The index is that of the next word or, in older kernels, of the last frame. */
	int empty = sizeof(*current->ret_stack) == sizeof(long) ? 0 : -1;

	return current->ret_stack && current->curr_ret_stack > empty;
#else
	return false;
#endif
}

/**
 * tclock_may_delegate() - Test whether the running task could run on another thread.
 * @request: Its call, after lt_request_begin().
 *
 * Return: True if it may queue, and depends on its thread for nothing but its identity.
 */
noinline bool tclock_may_delegate(const struct lt_request *request)
{
	if (!lt_may_queue(request) || (current->flags & (PF_WQ_WORKER | PF_IO_WORKER)) ||
	    current->migration_disabled || current->pagefault_disabled || has_graph_frames())
		return false;

	/* A sleep would submit the thread's plugged I/O, on a stack that is not its own. */
	return request->kind == LT_SPINLOCK ||
	       !(current->plug || current->bio_list || current->journal_info);
}

/**
 * tclock_may_combine() - Test whether the current thread may run another delegated section.
 * @kind: The kind of lock.
 *
 * Return: False if the lock is a sleeping one and a signal is pending. The signal would cut
 * short the section's waits and allocations.
 */
noinline bool tclock_may_combine(enum lt_kind kind)
{
	return kind == LT_SPINLOCK || !signal_pending(current);
}

/**
 * tclock_identify() - Describe the current thread as a section can see it.
 * @identity: Receives the description.
 * @shares: What the section can see, as bits of enum lt_share.
 *
 * The pointers in @identity are compared, never followed. Only the thread itself can change
 * them, apart from its cgroup: a section may run in the one that its thread has just left.
 */
noinline void tclock_identify(struct identity *identity, unsigned int shares)
{
	const struct cred *cred = current_cred();
	const void *all[LT_SHARES] = {
		[LT_SHARE_CREDENTIALS] = cred,
		[LT_SHARE_FILES] = current->files,
		[LT_SHARE_MM] = current->mm,
		[LT_SHARE_NAMESPACES] = current->nsproxy,
#ifdef CONFIG_CGROUPS
		[LT_SHARE_CGROUP] = rcu_access_pointer(current->cgroups),
#endif
#ifdef CONFIG_NUMA
		/* Each thread has its own copy, so only threads with no policy match. */
		[LT_SHARE_ALLOCATOR] = current->mempolicy,
#endif
	};
	unsigned int share;

	memset(identity, 0, sizeof(*identity));
	/* Whatever the audit found, one user never does another's work. */
	identity->uid = cred->uid;
	identity->euid = cred->euid;
	identity->fsuid = cred->fsuid;
	identity->user_ns = cred->user_ns;
	identity->flags = current->flags & IDENTITY_FLAGS;
#ifdef CONFIG_LIVEPATCH
	/* During a transition it decides which version of a function is called. */
	identity->patch_state = current->patch_state;
#endif
	if (shares & BIT(LT_SHARE_ALLOCATOR)) {
		identity->flags |= current->flags & ALLOCATOR_FLAGS;
#ifdef CONFIG_MEMCG
		identity->active_memcg = current->active_memcg;
#endif
	}
	for (share = 0; share < LT_SHARES; share++) {
		if (shares & BIT(share))
			identity->shared[share] = all[share];
	}
}
