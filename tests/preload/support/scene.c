// SPDX-License-Identifier: MIT
/*
 * Stages a delegation. The head of a queue waits in glibc and is never served, so a stand-in goes
 * first and the waiter parks behind it. Nothing tells the holder that they have queued, and a waiter
 * stays only some milliseconds, so a take can miss. It is then played again.
 */
#include "support.h"

pthread_t holder, waiter;

static const struct scene *scene;
static bool only_away, succeeded;
static _Atomic enum { STARTING, LEADING, ARRIVING, MISSED, ENTERED } progress;
static _Atomic enum { ABSENT, READY, CUED, MEDDLING, DONE, DISMISSED } meddler;

static void lead(void *)
{
	pin_to_nth_cpu(1);
	progress = LEADING;
	OK(lock_types[scene->type].lock(scene->lock));
	OK(lock_types[scene->type].unlock(scene->lock));
}

static void wait_and_enter(void *)
{
	const struct lock_type *type = &lock_types[scene->type];

	pin_to_nth_cpu(1);
	waiter = pthread_self();
	if (scene->prepare)
		scene->prepare();
	progress = ARRIVING;
	OK(type->lock(scene->lock));
	if (only_away && !away()) {
		progress = MISSED;
		OK(type->unlock(scene->lock));
		return;
	}
	progress = ENTERED;
	succeeded = true; /* stands if the section ends the thread */
	succeeded = scene->section ? scene->section() : !type->unlock(scene->lock);
}

static void await_cue(void *)
{
	pin_to_nth_cpu(1);
	meddler = READY;
	UNTIL(meddler != READY) sleep_for(20 * US);
	if (meddler == CUED) {
		meddler = MEDDLING;
		scene->meddle();
		meddler = DONE;
	}
}

void cue(void)
{
	meddler = CUED;
	SPIN_UNTIL(meddler != CUED);
}

bool meddled(void)
{
	return meddler == DONE;
}

static bool take(const struct scene *wanted, bool must_be_away)
{
	const struct lock_type *type = &lock_types[wanted->type];
	pthread_t first, second, third = 0;

	scene = wanted;
	only_away = must_be_away;
	succeeded = false;
	progress = STARTING;
	meddler = ABSENT;
	holder = pthread_self();
	pin_to_nth_cpu(0);
	if (scene->meddle) {
		third = spawn(await_cue, NULL);
		SLEEP_UNTIL(meddler == READY);
	}

	OK(type->lock(scene->lock));
	first = spawn(lead, NULL);
	SLEEP_UNTIL(progress == LEADING);
	sleep_for(100 * US);
	second = spawn(wait_and_enter, NULL);
	SLEEP_UNTIL(progress == ARRIVING);
	sleep_for(500 * US);
	if (scene->queued)
		scene->queued();
	EQUAL(progress, ARRIVING);
	OK(type->unlock(scene->lock));
	CHECK(!away());

	SLEEP_UNTIL(progress != ARRIVING);
	if (progress == ENTERED && scene->released)
		scene->released();
	join(first);
	join(second);
	if (scene->meddle) {
		if (meddler == READY)
			meddler = DISMISSED;
		join(third);
	}
	return succeeded;
}

void play(const struct scene *wanted)
{
	UNTIL(take(wanted, policy_delegates())) retry_fallen_locks();
}

bool delegates_once(const struct scene *wanted)
{
	return take(wanted, true);
}

void check_tuned(pthread_mutex_t *mutex)
{
	const struct scene plain = { .lock = mutex };
	uint64_t before = total(COUNT_HANDOVERS);

	play(&plain);
	UNTIL(!policy_queues() || total(COUNT_HANDOVERS) > before) play(&plain);
}

void check_fallen_back(pthread_mutex_t *mutex, const char *reason)
{
	for (int i = 0; i < 10; i++)
		CHECK(!delegates_once(&(struct scene){ .lock = mutex }));
	if (!policy_delegates())
		return;
	CHECK(fallback_reason());
	if (!strstr(fallback_reason(), reason))
		FAIL("the reason does not mention %s: %s", reason, fallback_reason());
}
