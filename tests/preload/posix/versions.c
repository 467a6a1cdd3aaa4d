// SPDX-License-Identifier: MIT
/* glibc has two kinds of condition variable. Each caller must get all its functions from one. */
#include "support.h"

#include "versions.h"

#define OLD(name)                                     \
	extern __typeof__(pthread_cond_##name) old_##name; \
	__asm__(".symver old_" #name ", pthread_cond_" #name "@GLIBC_2.2.5")

OLD(init);
OLD(wait);
OLD(timedwait);
OLD(broadcast);

#define TURNS 400

static const struct condition_calls *calls;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static int turn;

static void take_turns(void *)
{
	static atomic_int players;
	struct timespec deadline = time_in(CLOCK_REALTIME, TIME_LIMIT);
	int self = players++ % 2;

	OK(pthread_mutex_lock(&mutex));
	for (int i = 0; i < TURNS / 2; i++) {
		while (turn % 2 != self)
			OK(i % 2 ? calls->wait(&changed, &mutex) : calls->timedwait(&changed, &mutex, &deadline));
		turn++;
		OK(calls->broadcast(&changed));
	}
	OK(pthread_mutex_unlock(&mutex));
}

static void play_with(const struct condition_calls *chosen)
{
	calls = chosen;
	OK(calls->init(&changed, NULL));
	run_threads(2, take_turns, NULL);
	EQUAL(turn, TURNS);
}

CASE(old_condition_variables)
{
	play_with(&(struct condition_calls){ old_init, old_wait, old_timedwait, old_broadcast });
}

CASE(unversioned_condition_variables)
{
	play_with(&unversioned_calls);
}
