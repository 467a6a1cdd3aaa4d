/* SPDX-License-Identifier: MIT */
#ifndef TORTURE_H
#define TORTURE_H

#include "support.h"

#define LOCKS 3
#define LINES 8

struct worker {
	_Alignas(64) pthread_t thread, self;
	unsigned index;
	uint64_t random;
	long writes[LOCKS];
	atomic_long steps, signals;
	atomic_long delegated;       /* sections that ran on another thread */
	atomic_long delegated_again; /* inner ones that moved on to a third */
	atomic_bool started, finished;
};

struct pattern {
	const char *name;
	int type;
	void (*step)(struct worker *worker);
};

/* Ends with a NULL name. The one called "broken" must fail. */
extern const struct pattern patterns[];
extern __thread struct worker *volatile current;

unsigned random_below(struct worker *worker, unsigned limit);
void set_up_locks(const struct pattern *pattern);
void tear_down_locks(const struct worker *workers, int count);

#endif
