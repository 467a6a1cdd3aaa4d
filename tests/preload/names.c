// SPDX-License-Identifier: MIT
/* Contends a lock of each sort of name, for the runner to look up in `locktune status`. */
#include "support.h"

pthread_mutex_t *lock_in_library(void);

static pthread_mutex_t first_lock = PTHREAD_MUTEX_INITIALIZER, second_lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noipa)) static pthread_mutex_t *make_lock(void)
{
	pthread_mutex_t *mutex = malloc(sizeof(*mutex));

	OK(pthread_mutex_init(mutex, NULL));
	return mutex;
}

__attribute__((noipa)) static void use_zeroed_lock(void *mutex)
{
	for (int i = 0; i < 5; i++) {
		OK(pthread_mutex_lock(mutex));
		sleep_for(1 * MS);
		OK(pthread_mutex_unlock(mutex));
	}
}

static void contend(pthread_mutex_t *mutex)
{
	uint64_t before = total(COUNT_CONTENDED);

	UNTIL(total(COUNT_CONTENDED) > before) delegates_once(&(struct scene){ .lock = mutex });
}

CASE(every_sort)
{
	pthread_mutex_t *zeroed = calloc(1, sizeof(*zeroed));

	UNTIL(total(COUNT_CONTENDED)) run_threads(2, use_zeroed_lock, zeroed);
	contend(&first_lock);
	contend(lock_in_library());
	contend(make_lock());
	contend(make_lock());
}

static void check_only_delegated(pthread_mutex_t *tuned, pthread_mutex_t *stock)
{
	uint64_t handovers;

	play_delegated(&(struct scene){ .lock = tuned });
	handovers = total(COUNT_HANDOVERS);
	for (int i = 0; i < 10; i++)
		CHECK(!delegates_once(&(struct scene){ .lock = stock }));
	contend(stock);
	EQUAL(total(COUNT_HANDOVERS), handovers);
}

/* The runner's plan gives tclock to first_lock and to the locks of make_lock(). */
CASE(planned)
{
	check_only_delegated(&first_lock, &second_lock);
	check_only_delegated(make_lock(), &second_lock);
}

CASE(switched_by_name)
{
	contend(&first_lock);
	contend(&second_lock);
	switch_policy("tclock", "second_lock");
	check_only_delegated(&second_lock, &first_lock);
	switch_policy("stock", "second_lock");
	switch_policy("tclock", "first_lock");
	check_only_delegated(&first_lock, &second_lock);
}
