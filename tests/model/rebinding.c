// SPDX-License-Identifier: MIT
/*
 * A model for spin of how the preload library binds a queue table entry, without counting waiters.
 *
 * Each of the CPUS threads asks twice for the same entry. The last one does so for a second lock.
 * The entry may seem idle at any moment, so a thread always takes it from the other lock. With
 * TAKE_OVER=1 it also takes it from a thread that is setting it up. A thread that spin does not
 * schedule is one that has vanished, and so a thread that runs undisturbed must get the entry
 * wherever the others stand.
 */
#include "coroutines.h"

#include "binding.h"

#define ROUNDS 2
#define STACK_BYTES 256

struct thread {
	struct coroutine coroutine;
	bool rebinding;
	bool disturbed; /* Another thread has taken a step during this round. */
	_Alignas(16) char stack[STACK_BYTES];
};

uint32_t model_state[MODEL_STATE_BYTES / 4] __attribute__((aligned(16)));

static struct state {
	struct thread threads[CPUS];
	struct binding binding;
	/* These hold the key of the lock for which they were written. */
	struct lt_word class, site;
} *const state = (void *)model_state;

_Static_assert(sizeof(*state) <= sizeof(model_state), "raise MODEL_STATE_BYTES");

/* This makes the calls of entry_bind() in preload/queue_table.c, in the same order. */
static bool bind(struct thread *self, unsigned long key)
{
	unsigned long seen = binding_key(&state->binding);
	bool bound;

	if (seen == key)
		return true;
	if ((seen == BINDING_REBINDING && !TAKE_OVER) || !binding_begin_rebind(&state->binding, seen))
		return false;
	self->rebinding = true;
	lt_write(&state->class, key);
	lt_write(&state->site, key);
	bound = binding_end_rebind(&state->binding, key);
	self->rebinding = false;
	return bound;
}

static void run_thread(void)
{
	struct thread *self = (struct thread *)running;

	for (int round = 0; round < ROUNDS; round++) {
		/* Another thread's buffered store may take effect during the round. */
		self->disturbed = false;
		for (int cpu = 0; cpu < CPUS; cpu++)
			self->disturbed |= state->threads[cpu].coroutine.stores;

		bool bound = bind(self, self == &state->threads[CPUS - 1] ? 8 : 4);

		require(bound || self->disturbed || !TAKE_OVER, "a vanished thread keeps the entry");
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
	struct thread *self = &state->threads[cpu];

	advance_on_stack(&self->coroutine, self->stack, STACK_BYTES, run_thread);
	for (struct thread *thread = state->threads; thread < state->threads + CPUS; thread++)
		thread->disturbed |= thread != self;
}

static void check_state(void)
{
	unsigned long key = state->binding.key.value;
	bool rebinding = false;

	for (struct thread *thread = state->threads; thread < state->threads + CPUS; thread++)
		rebinding |= thread->rebinding || thread->coroutine.stores;
	/* After a take-over, the entry need only be right once both rebinders have finished. */
	if (key > BINDING_REBINDING && !(TAKE_OVER && rebinding) &&
	    (state->class.value != key || state->site.value != key))
		violation = "the entry describes another lock";
}
