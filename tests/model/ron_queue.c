// SPDX-License-Identifier: MIT
/*
 * This model of the module's RON queue runs the real lock headers one memory access at a time,
 * for spin.
 *
 * A CPU's state is the list of values that its accesses have returned in this round. To advance
 * it, the round is run again from the top: known accesses are answered from the list, one new
 * one is performed, and the next jumps out. Memory is sequentially consistent, so barriers are
 * not checked.
 *
 * CPUS is the number of CPUs. With LOCKS=2 they reach the queue through a binding, and the last
 * CPU wants a second lock that hashes to the same queue table entry.
 */
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

#define MAX_ACCESSES 28

struct cpu {
	uint32_t seen[MAX_ACCESSES];
	uint8_t accesses;
	uint8_t waiting;
	uint8_t passed_over;
	uint8_t holding;
};

static struct cpu *self;
static unsigned int replayed;
static bool stepped, failed;
static jmp_buf suspend;

static void require(bool holds, const char *violation)
{
	if (holds)
		return;
	printf("violation: %s\n", violation);
	failed = true;
	longjmp(suspend, 1);
}

static bool is_new_access(void)
{
	if (replayed < self->accesses)
		return false;
	if (stepped)
		longjmp(suspend, 1);
	require(self->accesses < MAX_ACCESSES, "a loop does not end");
	stepped = true;
	return true;
}

static uint32_t record(uint32_t value)
{
	replayed++;
	return self->seen[self->accesses++] = value;
}

static uint32_t replay(void)
{
	return self->seen[replayed++];
}

#define ACCESS(result) (is_new_access() ? record(result) : replay())

/* This is the platform layer. Two-bit words make a small ring span several of them. */
#define LT_PLATFORM_H
#define LT_WORD_BITS 2

struct lt_word {
	uint32_t value;
};

#define lt_read(word) ACCESS((word)->value)
#define lt_read_acquire lt_read
#define lt_write(word, new) ACCESS(((word)->value = (new), 0))
#define lt_write_release lt_write
#define lt_fetch_add(word, n) ACCESS(__sync_fetch_and_add(&(word)->value, n))
#define lt_fetch_sub(word, n) ACCESS(__sync_fetch_and_sub(&(word)->value, n))
#define lt_cmpxchg(word, old, new) ACCESS(__sync_val_compare_and_swap(&(word)->value, old, new))
#define lt_lowest_bit __builtin_ctzl

/* model_can_step() holds the CPU back until its flag is set. */
static inline void lt_wait_nonzero_acquire(struct lt_word *word)
{
	if (replayed == self->accesses)
		self->waiting = stepped;
	lt_read(word);
}

#include "binding.h"
#include "ron.h"

uint32_t model_state[MODEL_STATE_BYTES / 4];

static struct state {
	struct cpu cpus[CPUS];
	struct ron_waiter waiters[CPUS];
	struct binding binding;
	struct lt_word queue[1 + RON_WORDS(CPUS)];
} *const state = (void *)model_state;

_Static_assert(sizeof(*state) <= sizeof(model_state), "raise MODEL_STATE_BYTES");

static unsigned long lock_of(int cpu)
{
	return 4 * (cpu == CPUS - 1 ? LOCKS : 1);
}

static uint32_t enter(void)
{
	for (int i = 0; i < CPUS; i++) {
		struct cpu *other = &state->cpus[i];

		require(!other->holding, "two CPUs hold the lock");
		if (!other->waiting)
			continue;
		require(lock_of(i) == lock_of(self - state->cpus), "two locks share a queue");
		require(++other->passed_over < CPUS, "a waiter is passed over too often");
	}
	self->passed_over = 0;
	return self->holding = true;
}

static void leave_binding(void)
{
	if (LOCKS > 1)
		binding_leave(&state->binding);
}

/* This makes the calls of the module's RON slow path, in the same order. */
static void run_round(int cpu)
{
	struct ron_lock *queue = (void *)state->queue;
	unsigned int next;

	if (LOCKS > 1 && !binding_enter(&state->binding, lock_of(cpu)))
		return;
	if (!ron_try_acquire(queue))
		ron_acquire(queue, cpu, &state->waiters[cpu]);
	ACCESS(enter());

	next = ron_reserve(queue, CPUS, cpu);
	if (next != RON_NOBODY)
		leave_binding();

	ACCESS(self->holding = false);
	if (next == RON_NOBODY) {
		next = ron_leave(queue, CPUS, cpu);
		leave_binding();
	}
	if (next != RON_NOBODY)
		ron_grant(&state->waiters[next]);
}

int model_can_step(int cpu)
{
	return !state->cpus[cpu].waiting || state->waiters[cpu].granted.value;
}

int model_is_idle(int cpu)
{
	return !state->cpus[cpu].accesses;
}

int model_step(int cpu)
{
	self = &state->cpus[cpu];
	replayed = 0;
	stepped = failed = false;
	if (!setjmp(suspend)) {
		run_round(cpu);
		memset(self, 0, sizeof(*self));
	}
	return !failed;
}
