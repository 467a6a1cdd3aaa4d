// SPDX-License-Identifier: MIT
/*
 * A model for spin of RON's use of a queued spinlock's pending bit, beside stock waiters.
 *
 * ROLES has a letter for each of the CPUS threads: r takes the lock through the RON queue, R does
 * so twice, and s takes it in the stock way. The stock lock follows kernel/locking/qspinlock.c.
 */
#include "coroutines.h"

#include "ron.h"

#define STACK_BYTES 224
#define _Q_LOCKED_VAL 0x1U
#define _Q_LOCKED_MASK 0xffU
#define _Q_PENDING_VAL 0x100U
#define _Q_TAIL_MASK 0xffff0000U
#define TAIL_OF(cpu) (((cpu) + 1U) << 16)

typedef uint32_t u32;

struct qspinlock {
	union {
		struct lt_word val;
		uint16_t locked_pending;
	};
};

/* Waits until the word changes, for as long as @condition is false of its value VAL. */
#define atomic_cond_read_acquire(word, condition)                       \
	({                                                              \
		u32 VAL = lt_read(word);                                \
		while (!(condition))                                    \
			VAL = block_while(word, VAL);                   \
		VAL;                                                    \
	})
#define atomic_cmpxchg lt_cmpxchg
#define smp_store_release(half, value) store_bits((struct lt_word *)(half), 0xffff, value)

#include "pending.h"

struct thread {
	struct coroutine coroutine;
	struct ron_waiter waiter;
	bool has_pending;
	/* These two are the thread's node in the stock queue. */
	struct lt_word next, is_first;
	_Alignas(16) char stack[STACK_BYTES];
};

uint32_t model_state[MODEL_STATE_BYTES / 4] __attribute__((aligned(16)));

static struct state {
	struct thread threads[CPUS];
	struct qspinlock lock;
	struct lt_word queue[1 + RON_WORDS(CPUS)];
	bool occupied;
} *const state = (void *)model_state;

_Static_assert(sizeof(*state) <= sizeof(model_state), "raise MODEL_STATE_BYTES");

static bool take_as_pending(struct lt_word *word)
{
	u32 val;

	if (lt_read(word) & ~_Q_LOCKED_MASK)
		return false;
	val = LOCKED(__sync_fetch_and_or(&word->value, _Q_PENDING_VAL));
	if (val & ~_Q_LOCKED_MASK) {
		if (!(val & _Q_PENDING_VAL))
			store_bits(word, 0xff00, 0);
		return false;
	}
	block_while_bits(word, _Q_LOCKED_MASK, _Q_LOCKED_VAL);
	store_bits(word, 0xffff, _Q_LOCKED_VAL);
	return true;
}

static void take_in_stock_queue(struct lt_word *word, struct thread *self)
{
	u32 tail = TAIL_OF(self - state->threads), val;

	self->next.value = self->is_first.value = 0;
	val = LOCKED(word->value);
	word->value = tail | (val & ~_Q_TAIL_MASK);
	if (val & _Q_TAIL_MASK) {
		lt_write(&state->threads[(val >> 16) - 1].next, 1 + self - state->threads);
		block_while(&self->is_first, 0);
	}
	val = atomic_cond_read_acquire(word, !(VAL & ~_Q_TAIL_MASK));
	if (val == tail && lt_cmpxchg(word, val, _Q_LOCKED_VAL) == val)
		return;
	store_bits(word, _Q_LOCKED_MASK, _Q_LOCKED_VAL);
	lt_write(&state->threads[block_while(&self->next, 0) - 1].is_first, 1);
}

static void stock_lock(struct thread *self)
{
	struct lt_word *word = &state->lock.val;

	if (lt_cmpxchg(word, 0, _Q_LOCKED_VAL) && !take_as_pending(word))
		take_in_stock_queue(word, self);
}

/* This makes the calls of the module's RON slow path, in the same order. */
static void ron_lock(struct thread *self)
{
	struct ron_lock *queue = (void *)state->queue;
	unsigned int position = self - state->threads, next;
	bool inherited = ron_acquire(queue, position, &self->waiter) && self->has_pending;
	bool has_pending = false;

	next = ron_reserve(queue, CPUS, position);
	if (inherited)
		has_pending = pending_take(&state->lock, next != RON_NOBODY);
	else
		stock_lock(self);
	require(!WITNESS || !has_pending, "the pending bit was kept");

	if (next == RON_NOBODY)
		next = ron_leave(queue, CPUS, position);
	if (next == RON_NOBODY)
		return;
	state->threads[next].has_pending = inherited ? has_pending : pending_claim(&state->lock);
	ron_grant(&state->threads[next].waiter);
}

static void run_thread(void)
{
	struct thread *self = (struct thread *)running;
	char role = ROLES[self - state->threads];

	for (int rounds = role == 'R' ? 2 : 1; rounds; rounds--) {
		if (role == 's')
			stock_lock(self);
		else
			ron_lock(self);
		require(!state->occupied, "two CPUs hold the lock");
		state->occupied = true;
		next_step();
		state->occupied = false;
		store_bits(&state->lock.val, _Q_LOCKED_MASK, 0);
	}
	self->coroutine.finished = true;
	next_step();
}

static struct coroutine *coroutine_of(int cpu)
{
	return &state->threads[cpu].coroutine;
}

static void advance(int cpu)
{
	advance_on_stack(coroutine_of(cpu), state->threads[cpu].stack, STACK_BYTES, run_thread);
}

static void check_state(void)
{
	if (all_are_at_rest() && state->lock.val.value)
		violation = "the lock is not left free";
}
