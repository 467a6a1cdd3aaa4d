// SPDX-License-Identifier: MIT
/*
 * A model for spin of the module's RON queue in a guest. Each thread takes the turn again and again,
 * in the role that ROLES gives it:
 *
 *   p  patient: it waits for as long as that takes
 *   t  its wait may run out at any moment
 *   d  patient, but the others always take it to be preempted
 */
#include "coroutines.h"

#include "ron_guest.h"

#define STACK_BYTES 192

struct thread {
	struct coroutine coroutine;
	struct lt_word state;
	bool holding;
	_Alignas(16) char stack[STACK_BYTES];
};

uint32_t model_state[MODEL_STATE_BYTES / 4] __attribute__((aligned(16)));

static struct state {
	struct thread threads[CPUS];
	struct lt_word queue[1 + RON_WORDS(CPUS)];
} *const state = (void *)model_state;

_Static_assert(sizeof(*state) <= sizeof(model_state), "raise MODEL_STATE_BYTES");

static bool get_turn(struct ron_lock *queue, unsigned int position)
{
	struct lt_word *own = &state->threads[position].state;

	if (ron_try_acquire(queue))
		return true;
	if (ron_guest_is_absent(own))
		return false;
	if (!ron_guest_join(queue, position, own))
		return true;
	if (ROLES[position] != 't')
		block_while(own, RON_WAITING);
	return ron_guest_stop_waiting(own) == RON_GRANTED;
}

/* This makes the calls of the module's RON slow path, in the same order. */
static void take_turn(struct thread *self)
{
	struct ron_lock *queue = (void *)state->queue;
	unsigned int position = self - state->threads, next;

	if (!get_turn(queue, position))
		return;
	for (struct thread *other = state->threads; other < state->threads + CPUS; other++)
		require(!other->holding, "two CPUs hold the lock");
	self->holding = true;
	next = ron_reserve(queue, CPUS, position);

	next_step();
	self->holding = false;
	if (next == RON_NOBODY)
		next = ron_leave(queue, CPUS, position);
	while (next != RON_NOBODY && !ron_guest_offer(&state->threads[next].state, ROLES[next] != 'd')) {
		require(!WITNESS, "a waiter was left for");
		next = ron_leave(queue, CPUS, next);
	}
}

static void run_round(void)
{
	struct thread *self = (struct thread *)running;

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
	for (unsigned int word = 0; word < 1 + RON_WORDS(CPUS); word++) {
		if (state->queue[word].value > (word ? (1U << LT_WORD_BITS) - 1 : 2 * CPUS))
			violation = "the queue is corrupt";
		else if (state->queue[word].value && all_are_at_rest())
			violation = "the queue is not left empty";
	}
}
