// SPDX-License-Identifier: MIT
/* A delegated section that takes a second lock. */
#include "support.h"

static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;
static const void *_Atomic third_runner;
static atomic_bool inner_held, inner_wanted;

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
	run_threads(2, enter_inner, NULL);
}

static bool combine(void)
{
	const void *host = runner();
	bool hosted;

	third_runner = NULL;
	OK(pthread_mutex_lock(&inner));
	cue();
	spin_for(2 * MS);
	CHECK(!third_runner);
	OK(pthread_mutex_unlock(&inner));
	hosted = third_runner == host;
	OK(pthread_mutex_unlock(&outer));
	return hosted || !policy_delegates();
}

CASE(a_delegated_section_combines)
{
	play(&(struct scene){ .lock = &outer, .section = combine, .meddle = queue_for_inner });
	CHECK(third_runner);
}

/* Briefly, and a little differently each time: a section that has to wait long goes home. */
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
	bool from_host, moved;

	cue();
	SPIN_UNTIL(inner_held);
	from_host = away();
	inner_wanted = true;
	OK(pthread_mutex_lock(&inner));
	CHECK(!inner_held && pthread_equal(pthread_self(), waiter));
	moved = from_host && runner() == third_runner;
	OK(pthread_mutex_unlock(&inner));
	CHECK(runner() != third_runner);
	OK(pthread_mutex_unlock(&outer));
	CHECK(!away());
	return moved == policy_delegates();
}

CASE(a_delegated_section_is_delegated_again)
{
	play(&(struct scene){ .lock = &outer, .section = move_on, .meddle = hold_inner });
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
	SPIN_UNTIL(meddled());
	return !pthread_mutex_unlock(&inner);
}

CASE(out_of_order_unlock)
{
	play(&(struct scene){ .lock = &outer, .section = unlock_outer_first, .meddle = try_both });
	OK(try_elsewhere(MUTEX, &inner));
}
