/* SPDX-License-Identifier: GPL-2.0-only */
/* The kernel's atomics and barriers, as x86 has them. */
#ifndef ATOMICS_H
#define ATOMICS_H

#include "engine/engine.h"

typedef struct {
	int counter;
} atomic_t;

typedef struct {
	long counter;
} atomic_long_t;

/* These go through the store buffer, so one variable must not also be accessed plainly. */
#define simulated_load(pointer) ((typeof(*(pointer)))memory_load(pointer, sizeof(*(pointer))))
#define simulated_store(pointer, value) memory_store(pointer, sizeof(*(pointer)), (uint64_t)(value))
#define simulated_update(pointer, how, operand, expected)                                     \
	({ (typeof(*(pointer)))memory_update(pointer, sizeof(*(pointer)), how, (uint64_t)(operand), \
					     (uint64_t)(expected)); })

#define xchg(pointer, new) simulated_update(pointer, UPDATE_EXCHANGE, new, 0)
#define cmpxchg(pointer, old, new) simulated_update(pointer, UPDATE_IF_EQUAL, new, old)
#define smp_cond_load_acquire(pointer, condition)                  \
	({                                                         \
		typeof(*(pointer)) VAL;                            \
		while (VAL = simulated_load(pointer), !(condition)) \
			cpu_relax();                               \
		VAL;                                               \
	})

#define smp_load_acquire simulated_load
#define smp_store_release simulated_store

#define atomic_read(atomic) simulated_load(&(atomic)->counter)
#define atomic_cmpxchg(atomic, old, new) cmpxchg(&(atomic)->counter, (unsigned int)(old), new)
#define atomic_fetch_or(bits, atomic) simulated_update(&(atomic)->counter, UPDATE_OR, bits, 0)
#define atomic_cond_read_acquire(atomic, condition) smp_cond_load_acquire(&(atomic)->counter, condition)

#define atomic_long_read atomic_read
#define atomic_long_read_acquire atomic_read
#define atomic_long_set(atomic, new) simulated_store(&(atomic)->counter, new)
#define atomic_long_set_release atomic_long_set
#define atomic_long_cond_read_acquire atomic_cond_read_acquire
#define atomic_long_xchg(atomic, new) xchg(&(atomic)->counter, new)
#define atomic_long_cmpxchg(atomic, old, new) cmpxchg(&(atomic)->counter, old, new)
#define atomic_long_cmpxchg_acquire atomic_long_cmpxchg
#define atomic_long_fetch_add(n, atomic) simulated_update(&(atomic)->counter, UPDATE_ADD, n, 0)
#define atomic_long_fetch_sub(n, atomic) atomic_long_fetch_add(-(long)(n), atomic)
#define atomic_long_fetch_andnot(bits, atomic) simulated_update(&(atomic)->counter, UPDATE_CLEAR, bits, 0)
#define atomic_long_try_cmpxchg(atomic, old, new)                       \
	({                                                              \
		long expected = *(old);                                 \
		(*(old) = atomic_long_cmpxchg(atomic, expected, new)) == expected; \
	})

/* These are plain accesses: their time is modelled, but a store's value is seen at once. */
#define READ_ONCE(variable) (*(const volatile typeof(variable) *)&(variable))
#define WRITE_ONCE(variable, value) (*(volatile typeof(variable) *)&(variable) = (value))

#define barrier() __asm__ volatile("" ::: "memory")
#define smp_mb() memory_fence()
#define cpu_relax() memory_relax()
#define prefetch(address) memory_prefetch(address, false)
#define prefetchw(address) memory_prefetch(address, true)

#endif
