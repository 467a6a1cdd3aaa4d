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
/* With nobody new in its queue for so long, a lock returns to the fast path. */
#define LULL_NS 4000
/* And after so long, which outlasts any loan, another lock may take its gate. */
#define ABANDONED_NS (4 * REST_NS)
/* About what lending a section costs. */
#define LENDING_NS 450

/* An exclusive lock of glibc's. */
struct lock_type {
	enum kind kind;
	bool (*is_free)(void *lock);
	bool (*try_lock)(void *lock);
	int (*wait)(void *lock); /* glibc's lock function */
	/* The same, with a deadline on CLOCK_MONOTONIC. NULL for a lock that only spins. */
	int (*wait_until)(void *lock, const struct timespec *deadline);
	/* These change the recorded owner of a lock that stays held. */
	void (*adopt)(void *lock);
	void (*disown)(void *lock);
	void (*release)(void *lock); /* after disown() */
};

struct gate {
	void *lock;
	struct lock_class *class;
	unsigned long site;
	unsigned long stirred_ns; /* when someone last waited, roughly */
	/* Each is made when its policy is first used here. */
	struct lt_word ring;
	struct lt_word cst;
	struct lt_word tclock;
	bool open; /* the head is not running, so newcomers may take the lock past it */
	bool heavy; /* moving the data costs more than lending a section */

	unsigned long watched_ns LT_OWN_LINE; /* when someone last queued, roughly */
	unsigned long stalled_ns; /* when the first of the stalls was seen */
	unsigned int stalls; /* waiters that gave up on a free lock since a head last left */
	unsigned int weight; /* a running mean of the one cost over the other */

	/* For measure.c. */
	struct lt_word waiters LT_OWN_LINE;
	uint64_t held_since_ns LT_OWN_LINE; /* 0 unless this hold is timed */
	unsigned int held_weight;
	bool held_after_move;
	unsigned int holder_position;
};

/*
 * Locks whose every lock and unlock must look at their gate. This is all that the fast paths read.
 * A waiter puts its lock here. Only a holder takes it out, so a guest's unlock is never missed.
 */
extern HIDDEN void *watched_locks[1 << GATE_BITS];
extern HIDDEN struct gate *gates;

static inline unsigned int gate_index(const void *lock)
{
	return (uint32_t)(uintptr_t)lock * 0x9e3779b1U >> (32 - GATE_BITS);
}

static inline bool is_watched(const void *lock)
{
	return load(watched_locks[gate_index(lock)]) == lock;
}

static inline void unwatch(void *lock)
{
	__sync_bool_compare_and_swap(&watched_locks[gate_index(lock)], lock, NULL);
}

static inline struct gate *gate_of(const void *lock)
{
	struct gate *gate = &gates[gate_index(lock)];

	return __atomic_load_n(&gate->lock, __ATOMIC_ACQUIRE) == lock ? gate : NULL;
}

bool gates_init(void);
/* The class of a lock that must be waited for, without a search if it has a gate. */
struct lock_class *gate_class(void *lock, enum kind kind, unsigned long site);
/* Finds or takes the lock's gate. NULL if another contended lock has it. */
struct gate *gate_bind(void *lock, struct lock_class *class, unsigned long site);
void gate_watch(struct gate *gate, void *lock);
/* Notes a waiter that gave up although the lock was free. Returns whether the queue is dead. */
bool gate_note_stall(struct gate *gate);
/* Notes how long a section took that had to fetch its data, and its thread's usual gap. */
void gate_weigh_section(struct gate *gate, unsigned long section_ns, unsigned long gap_ns);

#endif
