/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What a plan can set for one lock. src/plan/parameters.rs states the same limits. */
#ifndef LT_PARAMETERS_H
#define LT_PARAMETERS_H

#define LT_MAX_BATCH 64
#define LT_MAX_SPIN_NS 2000000
#define LT_MAX_PREFETCH_LINES 16

/* 0 leaves each at its default. */
struct lt_parameters {
	unsigned int batch; /* TCLocks: sections in a batch. CST: turns that a node keeps the lock */
	unsigned int spin_ns; /* how long a waiter spins before it rests */
	unsigned int prefetch_lines; /* TCLocks: of a guest's stack */
};

#endif /* LT_PARAMETERS_H */
