// SPDX-License-Identifier: MIT
/*
 * A model for spin of the module's RON queue. Each of the CPUS threads takes the turn again and
 * again. With LOCKS=2 they reach the queue through a binding, and the last one wants a second lock
 * that hashes to the same queue table entry.
 */
#include "coroutines.h"

#include "binding.h"
#include "ron.h"

#define STACK_BYTES 192

struct thread {
	struct coroutine coroutine;
	struct ron_waiter waiter;
	uint8_t passed_over;
	bool holding;
	_Alignas(16) char stack[STACK_BYTES];
};

uint32_t model_state[MODEL_STATE_BYTES / 4] __attribute__((aligned(16)));

static struct state {
	struct thread threads[CPUS];
	struct binding binding;
	struct lt_word queue[1 + RON_WORDS(CPUS)];
} *const state = (void *)model_state;

_Static_assert(sizeof(*state) <= sizeof(model_state), "raise MODEL_STATE_BYTES");

static unsigned long lock_of(const struct thread *thread)
{
	return 4 * (thread == &state->threads[CPUS - 1] ? LOCKS : 1);
}

static void enter(struct thread *self)
{
	for (struct thread *other = state->threads; other < state->threads + CPUS; other++) {
		require(!other->holding, "two CPUs hold the lock");
		if (!other->coroutine.awaited)
			continue;
		require(lock_of(other) == lock_of(self), "two locks share a queue");
		require(++other->passed_over < CPUS, "a waiter is passed over too often");
	}
	self->passed_over = 0;
	self->holding = true;
}

static void leave_binding(void)
{
	if (LOCKS > 1)
		binding_leave(&state->binding);
}

/* This makes the calls of the module's RON slow path, in the same order. */
static void take_turn(struct thread *self)
{
	struct ron_lock *queue = (void *)state->queue;
	unsigned int position = self - state->threads, next;

	if (!ron_try_acquire(queue))
		ron_acquire(queue, position, &self->waiter);
	enter(self);

	next = ron_reserve(queue, CPUS, position);
	if (next != RON_NOBODY)
		leave_binding();

	next_step();
	self->holding = false;
	if (next == RON_NOBODY) {
		next = ron_leave(queue, CPUS, position);
		leave_binding();
	}
	if (next != RON_NOBODY)
		ron_grant(&state->threads[next].waiter);
}

static void run_round(void)
{
	struct thread *self = (struct thread *)running;

	if (LOCKS == 1 || binding_enter(&state->binding, lock_of(self)))
		take_turn(self);
	self->coroutine.finished = true;
	next_step();
}

static struct coroutine *coroutine_of(int cpu)
{
	return &state->threads[cpu].coroutine;
}

static void advance(int cpu)
{
	struct thread *self = &state->threads[cpu];

	advance_in_rounds(&self->coroutine, self->stack, STACK_BYTES, run_round);
}

static void check_state(void)
{
}
