// SPDX-License-Identifier: GPL-2.0-only
/*
 * Decides which thread may run which section. Inside a delegated section `current` is the
 * combiner, so combiner and waiter must look the same in all that the section can see.
 */
#include <linux/cred.h>
#include <linux/sched/signal.h>

#include "compat.h"
#include "core/frames.h"
#include "internal.h"

/* Flags that mark a kernel thread, or restrict what its allocations may do. */
#define IDENTITY_FLAGS (PF_KTHREAD | PF_MEMALLOC_NOFS | PF_MEMALLOC_NOIO | PF_MEMALLOC_PIN)
/* Flags that change how far an allocation goes into reserves, reclaim and the OOM killer. */
#define ALLOCATOR_FLAGS (PF_EXITING | PF_DUMPCORE | PF_LOCAL_THROTTLE | PF_USER_WORKER)

/**
 * tclock_may_delegate() - Test whether the running task could run on another thread.
 * @request: Its call, after lt_request_begin().
 *
 * Return: True if it may queue, and depends on its thread for nothing but its identity.
 */
noinline bool tclock_may_delegate(const struct lt_request *request)
{
	/* The graph tracer keeps return addresses where a combiner would not find them. */
	if (!lt_may_queue(request) || (current->flags & (PF_WQ_WORKER | PF_IO_WORKER)) ||
	    current->migration_disabled || current->pagefault_disabled || lt_has_graph_frames())
		return false;

	/* A sleep would submit the thread's plugged I/O, on a stack that is not its own. */
	return request->kind == LT_SPINLOCK ||
	       !(current->plug || current->bio_list || current->journal_info);
}

/**
 * tclock_may_combine() - Test whether the current thread may run another section under a
 * sleeping lock.
 *
 * Return: False if a signal is pending. It would cut short the section's waits and
 * allocations.
 */
noinline bool tclock_may_combine(void)
{
	return !signal_pending(current);
}

/**
 * tclock_identify() - Describe the current thread as a section can see it.
 * @identity: Receives the description.
 * @named: The plan's entry for the lock, which says what the section can see.
 *
 * The pointers in @identity are compared, never followed. Only the thread itself can change
 * them, apart from its cgroup: a section may run in the one that its thread has just left.
 *
 * Return: The number of bytes of @identity that are in use.
 */
noinline size_t tclock_identify(struct identity *identity, const struct lt_named_lock *named)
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
	unsigned int shares = named->shares, share;
	const void **shared = identity->shared;

	memset(identity, 0, sizeof(*identity));
	identity->named = named;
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
		*shared++ = current->active_memcg;
#endif
	}
	for (share = 0; share < LT_SHARES; share++) {
		if (shares & BIT(share))
			*shared++ = all[share];
	}
	return (char *)shared - (char *)identity;
}
