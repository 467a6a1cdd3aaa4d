/* SPDX-License-Identifier: MIT */
/*
 * A gate holds the queues of one lock for as long as that lock is contended.
 *
 * Locks keep glibc's format, and their word alone gives exclusion. So a lock without a gate
 * costs no memory, glibc's own functions work on any lock at any time, and a race over a gate
 * can cost order but not safety.
 */
#ifndef GATE_H
#define GATE_H

#include "classes.h"
#include "thread.h"

#define GATE_BITS 9
/* How long a waiter rests in a queue before it leaves for glibc's wait. */
#define REST_NS 10000000

/* An exclusive lock of glibc's. */
struct lock_type {
	enum kind kind;
	bool (*is_free)(void *lock);
	bool (*try_lock)(void *lock);
	int (*wait)(void *lock); /* glibc's lock function */
	/* These change the recorded owner of a lock that stays held. */
	void (*adopt)(void *lock);
	void (*disown)(void *lock);
	void (*release)(void *lock); /* after disown() */
};

struct gate {
	struct lock_class *class;
	unsigned long site;
	unsigned long stirred_ns; /* when someone last waited, roughly */
	/* Each is made when its policy is first used here. */
	struct lt_word ring;
	struct lt_word cst;
	struct lt_word tclock;
	bool open; /* the head is not running, so newcomers may take the lock past it */

	/* For measure.c. */
	struct lt_word waiters LT_OWN_LINE;
	uint64_t held_since_ns;
};

/* The lock that each gate serves. Apart from the gates, so that fast paths read only this. */
extern HIDDEN void *gate_keys[1 << GATE_BITS];
extern HIDDEN struct gate *gates;

static inline unsigned int gate_index(const void *lock)
{
	return (uint32_t)(uintptr_t)lock * 0x9e3779b1U >> (32 - GATE_BITS);
}

static inline bool has_gate(const void *lock)
{
	return load(gate_keys[gate_index(lock)]) == lock;
}

static inline struct gate *gate_of(const void *lock)
{
	struct gate *gate = &gates[gate_index(lock)];

	/* A forked child has its parent's keys, and empty gates. */
	return has_gate(lock) && load(gate->class) ? gate : NULL;
}

bool gates_init(void);
/* The class of a lock that must be waited for, without a search if it has a gate. */
struct lock_class *gate_class(void *lock, enum kind kind, unsigned long site);
/* Finds or takes the lock's gate. NULL if another contended lock has it. */
struct gate *gate_bind(void *lock, struct lock_class *class, unsigned long site);
/* Frees the gate if nobody has needed it lately. The caller holds the lock. */
void gate_age(void *lock);

#endif
