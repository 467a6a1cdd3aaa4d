// SPDX-License-Identifier: MIT
/* A delegated section that takes a second lock. */
#include "support.h"

#include "queue_state.h"

static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;
static const void *_Atomic third_runner;
static atomic_bool inner_held, inner_wanted;
static _Atomic pthread_t inner_waiters[2];

static void enter_inner(void *)
{
	OK(pthread_mutex_lock(&inner));
	if (away() || !third_runner)
		third_runner = runner();
	OK(pthread_mutex_unlock(&inner));
	CHECK(!away());
}

static void queue_for_inner(void)
{
	for (int i = 0; i < 2; i++)
		inner_waiters[i] = spawn(enter_inner, NULL);
	for (int i = 0; i < 2; i++)
		join(inner_waiters[i]);
}

static bool inner_has_queued_waiter(void)
{
	for (int i = 0; i < 2; i++) {
		if (inner_waiters[i] && is_queued(inner_waiters[i], &inner))
			return true;
	}
	return false;
}

static bool combine(void)
{
	const void *combiner = runner();
	bool combined, was_queued;
	long cued, waited;

	third_runner = NULL;
	inner_waiters[0] = inner_waiters[1] = 0;
	OK(pthread_mutex_lock(&inner));
	cued = now();
	cue();
	spin_for(2 * MS);
	CHECK(!third_runner);
	was_queued = inner_has_queued_waiter();
	OK(pthread_mutex_unlock(&inner));
	waited = now() - cued;
	combined = third_runner == combiner;
	OK(pthread_mutex_unlock(&outer));
	if (combined || !policy_delegates())
		return true;
	if (!was_queued)
		return repeat_because("no waiter had queued for the inner lock");
	return waited > ON_TIME && repeat_because("the waiters for the inner lock had waited too long");
}

CASE(a_delegated_section_combines)
{
	play(&(struct scene){ .lock = &outer, .section = combine, .interfere = queue_for_inner,
			      .provokes = REASONS(LONG_SECTIONS) });
	CHECK(third_runner);
}

/*
 * Holds the inner lock briefly, because a section that has to wait long is sent home. The time
 * differs a little in each attempt.
 */
static void hold_inner(void)
{
	OK(pthread_mutex_lock(&inner));
	third_runner = runner();
	inner_held = true;
	SPIN_UNTIL(inner_wanted);
	spin_for(rand() % (30 * US));
	inner_held = inner_wanted = false;
	OK(pthread_mutex_unlock(&inner));
}

static bool move_on(void)
{
	bool from_combiner, moved, took_it_itself;
	const void *combiner = runner();

	cue();
	SPIN_UNTIL(inner_held);
	from_combiner = away();
	inner_wanted = true;
	OK(pthread_mutex_lock(&inner));
	CHECK(!inner_held && pthread_equal(pthread_self(), waiter));
	took_it_itself = runner() == combiner;
	moved = from_combiner && runner() == third_runner;
	OK(pthread_mutex_unlock(&inner));
	CHECK(runner() != third_runner);
	OK(pthread_mutex_unlock(&outer));
	CHECK(!away());
	if (moved == policy_delegates())
		return true;
	/* A delegated section stays in a queue for microseconds only, so the unlock often misses it. */
	if (was_sent_home())
		return repeat_because("the section was sent home before the inner lock was released");
	return took_it_itself && repeat_because("the section was not in the queue when the inner lock was released");
}

CASE(a_delegated_section_is_delegated_again)
{
	play(&(struct scene){ .lock = &outer, .section = move_on, .interfere = hold_inner,
			      .provokes = REASONS(INNER_LOCKS, LONG_SECTIONS) });
}

static void try_both(void)
{
	EQUAL(pthread_mutex_trylock(&inner), EBUSY);
	SLEEP_UNTIL(!pthread_mutex_trylock(&outer));
	OK(pthread_mutex_unlock(&outer));
}

static bool unlock_outer_first(void)
{
	OK(pthread_mutex_lock(&inner));
	OK(pthread_mutex_unlock(&outer));
	cue();
	SPIN_UNTIL(has_interfered());
	return !pthread_mutex_unlock(&inner);
}

CASE(out_of_order_unlock)
{
	play(&(struct scene){ .lock = &outer, .section = unlock_outer_first, .interfere = try_both });
	OK(try_elsewhere(MUTEX, &inner));
}
