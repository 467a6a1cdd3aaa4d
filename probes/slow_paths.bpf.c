// SPDX-License-Identifier: GPL-2.0-only
/*
 * Times the waits for kernel locks by kprobes on their slow paths, where the contention
 * tracepoints are missing or silent. A BPF trampoline would be cheaper, but before Linux 6.0 it
 * cannot share a function with locktune's module.
 *
 * Three probes are on each function, and run in this order:
 *
 *   enter_*       begins the wait
 *   (the kernel takes over the return address, if it has a free record for that)
 *   check_armed   counts the wait as lost if it has not
 *   leave         ends the wait, when the function returns
 *
 * A return probe does not know the lock, so a wait belongs to its task and its stack pointer.
 * Everything here must load in Linux 5.10, whose only atomic operation is an addition.
 */
#define FOR_OLD_KERNELS
#include "libbpf.h"

/* A stack begins with the slow path, whose callers may all have jumped to it. */
#define SKIPPED_FRAMES		1
#define STARTS_IN_LOCK_CODE	true

/* Returns what the word held. If two claim it at once, both may be turned away. */
static __always_inline __u64 claim_word(volatile __u64 *word, __u64 value)
{
	__u64 found = *word;

	if (found)
		return found;
	__sync_fetch_and_add(word, value);
	if (*word == value)
		return 0;
	__sync_fetch_and_add(word, -value);
	return ~value;
}

static __always_inline void release_word(__u64 *word, __u64 value)
{
	__sync_fetch_and_add(word, -value);
}

static __always_inline __u64 count_up(volatile __u64 *word)
{
	__sync_fetch_and_add(word, 1);
	return *word;
}

#include "lock_waits.h"

static __always_inline __u64 return_address(const struct pt_regs *regs)
{
	__u64 address = 0;

	bpf_probe_read_kernel(&address, sizeof(address), (void *)regs->sp);
	return address;
}

static __always_inline int enter(struct pt_regs *regs, __u64 flags)
{
	struct wait *wait;
	__u64 caller;

	if (!in_workload(running_task()))
		return 0;
	/* RON calls the slow path again, inside the wait that it has taken over. */
	caller = return_address(regs);
	if (within(module_text, caller))
		return 0;

	wait = begin_wait(regs, wait_owner(regs->sp), regs->di, flags);
	if (wait)
		wait->return_address = caller;
	return 0;
}

#define ENTER(kind, flags)			\
	SEC("kprobe")				\
	int enter_##kind(struct pt_regs *regs)	\
	{					\
		return enter(regs, flags);	\
	}

ENTER(spinlock, LCB_F_SPIN)
ENTER(rwlock_reader, LCB_F_SPIN | LCB_F_READ)
ENTER(rwlock_writer, LCB_F_SPIN | LCB_F_WRITE)
ENTER(mutex, LCB_F_MUTEX)
ENTER(rwsem_reader, LCB_F_READ)
ENTER(rwsem_writer, LCB_F_WRITE)

SEC("kprobe")
int check_armed(struct pt_regs *regs)
{
	__u64 owner = wait_owner(regs->sp);
	struct wait *wait = in_workload(running_task()) ? find_wait(owner) : NULL;

	if (wait && wait->return_address == return_address(regs))
		end_wait(owner, false);
	return 0;
}

SEC("kretprobe")
int leave(struct pt_regs *regs)
{
	/* The return address has been popped. */
	if (in_workload(running_task()))
		end_wait(wait_owner(regs->sp - sizeof(long)), true);
	return 0;
}
