/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * This header supplies the atomics, the clock and the types that the lock headers in this
 * folder are written against.
 *
 * This is the kernel's version. Any other user defines LT_PLATFORM_H and the same names before
 * including a lock header, as tests/model does.
 *
 * Reads are relaxed, and every read-modify-write is fully ordered.
 */
#ifndef LT_PLATFORM_H
#define LT_PLATFORM_H

#include <linux/atomic.h>
#include <linux/bitops.h>
#include <linux/cache.h>
#include <linux/prefetch.h>
#include <linux/sched/clock.h>
#include <linux/types.h>

#define LT_WORD_BITS BITS_PER_LONG

struct lt_word {
	atomic_long_t value;
};

#define lt_read(word)			((unsigned long)atomic_long_read(&(word)->value))
#define lt_read_acquire(word)		((unsigned long)atomic_long_read_acquire(&(word)->value))
#define lt_write(word, new)		atomic_long_set(&(word)->value, new)
#define lt_write_release(word, new)	atomic_long_set_release(&(word)->value, new)
#define lt_wait_nonzero_acquire(word)	atomic_long_cond_read_acquire(&(word)->value, VAL)

/* These return the value that they found. */
#define lt_fetch_add(word, n)		((unsigned long)atomic_long_fetch_add(n, &(word)->value))
#define lt_fetch_sub(word, n)		((unsigned long)atomic_long_fetch_sub(n, &(word)->value))
#define lt_fetch_clear(word, bits)	\
	((unsigned long)atomic_long_fetch_andnot(bits, &(word)->value))
#define lt_xchg(word, new)		((unsigned long)atomic_long_xchg(&(word)->value, new))
#define lt_cmpxchg(word, old, new)	((unsigned long)atomic_long_cmpxchg(&(word)->value, old, new))

#define lt_lowest_bit(bits)		__ffs(bits)
#define lt_prefetch_write(address)	prefetchw(address)
#define lt_now_ns()			((unsigned long)local_clock())
#define LT_OWN_LINE			____cacheline_aligned
#define LT_ALWAYS_INLINE		__always_inline

/**
 * struct lt_context - A task that is not running.
 * @stack: Its stack pointer. The rest of its state is saved on that stack.
 */
struct lt_context {
	void *stack;
};

#endif /* LT_PLATFORM_H */
