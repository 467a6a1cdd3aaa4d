/* SPDX-License-Identifier: MIT */
/* Waiting and allocating, for the lock headers. Nothing here touches TLS or calls libc. */
#include <linux/futex.h>
#include <sys/mman.h>
#include <time.h>

#include "gate.h"

#define SPIN_BEFORE_YIELD_NS 2000

unsigned long lt_spin_while(struct lt_word *word, unsigned long value, unsigned long ns)
{
	unsigned long started = rough_ns(), found;

	while ((found = lt_read_acquire(word)) == value && ns_since(started) < (long)ns)
		cpu_relax();
	return found;
}

unsigned long lt_yield_while(struct lt_word *word, unsigned long value, unsigned long ns)
{
	unsigned long started = rough_ns(), found;

	while ((found = lt_spin_while(word, value, SPIN_BEFORE_YIELD_NS)) == value &&
	       ns_since(started) < (long)ns)
		sys(sched_yield);
	return found;
}

/* The futex is the low half of the state. */
unsigned long lt_sleep_while(struct lt_waiter *waiter, unsigned long value, unsigned long ns)
{
	struct timespec limit = { .tv_nsec = ns };

	if (thread_must_hurry(thread_of(waiter)))
		sys(sched_yield);
	else
		sys(futex, &waiter->state, FUTEX_WAIT_PRIVATE, value, &limit);
	return lt_read_acquire(&waiter->state);
}

void lt_wake(struct lt_waiter *waiter)
{
	sys(futex, &waiter->state, FUTEX_WAKE_PRIVATE, 1);
}

bool lt_lock_is_free(struct lt_waiter *waiter)
{
	return thread_of(waiter)->awaited->is_free(waiter->lock);
}

void *lt_zalloc(unsigned long bytes)
{
	long address = sys(mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	return address < 0 ? NULL : (void *)address;
}

void *zalloc_per_process(unsigned long bytes)
{
	void *memory = lt_zalloc(bytes);

	/* Unlike an atfork handler, this comes before the program's own, and covers _Fork(). */
	return memory && !sys(madvise, memory, bytes, MADV_WIPEONFORK) ? memory : NULL;
}
