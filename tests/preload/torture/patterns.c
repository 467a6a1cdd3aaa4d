// SPDX-License-Identifier: MIT
/* The ways in which the torture takes its locks, and the checks inside each section. */
#include "torture.h"

#define TOKENS 2

static struct guarded {
	_Alignas(64) union any_lock lock;
	struct worker *volatile writer;
	atomic_int readers;
	volatile long lines[LINES][8];
} guarded[LOCKS];

static const struct lock_type *type;
static pthread_cond_t token_returned = PTHREAD_COND_INITIALIZER;
static int tokens = TOKENS;

/* Through a pointer, or the compiler would reuse what these gave before the lock was taken. */
static pthread_t (*volatile self)(void) = pthread_self;
static int *(*volatile errno_address)(void) = __errno_location;

unsigned random_below(struct worker *worker, unsigned limit)
{
	worker->random = worker->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (worker->random >> 33) % limit;
}

/* The rare long ones outlast a waiter's spin, so that it parks. */
static void dawdle(struct worker *worker)
{
	unsigned draw = random_below(worker, 1024);

	if (draw < 64)
		spin_for(draw ? 3 * US : 200 * US);
}

static void check_identity(struct worker *worker)
{
	CHECK(current == worker);
	CHECK(pthread_equal(self(), worker->self));
	CHECK(on_own_stack(__builtin_frame_address(0)));
	EQUAL(*errno_address(), 1000 + worker->index);
	if (away())
		worker->delegated++;
}

static void check_excluded(bool excluded)
{
	if (!excluded)
		FAIL("two threads were in one section");
}

static void write_section(struct worker *worker, int n)
{
	struct guarded *data = &guarded[n];
	long count = data->lines[0][0];

	check_excluded(!data->writer && !data->readers);
	data->writer = worker;
	check_identity(worker);
	dawdle(worker);
	for (int line = 0; line < LINES; line++)
		check_excluded(data->lines[line][0]++ == count);
	worker->writes[n]++;
	check_excluded(data->writer == worker && !data->readers);
	data->writer = NULL;
}

static void read_section(struct worker *worker)
{
	struct guarded *data = &guarded[0];
	long count = data->lines[0][0];

	data->readers++;
	check_identity(worker);
	dawdle(worker);
	for (int line = 0; line < LINES; line++)
		check_excluded(!data->writer && data->lines[line][0] == count);
	data->readers--;
}

static void enter(struct worker *worker, int n)
{
	OK(type->lock(&guarded[n].lock));
	write_section(worker, n);
}

static void leave(int n)
{
	OK(type->unlock(&guarded[n].lock));
}

static void plain(struct worker *worker)
{
	enter(worker, 0);
	leave(0);
}

static void recurse(struct worker *worker)
{
	enter(worker, 0);
	plain(worker);
	write_section(worker, 0);
	leave(0);
}

static void relock(struct worker *worker)
{
	enter(worker, 0);
	EQUAL(type->lock(&guarded[0].lock), EDEADLK);
	leave(0);
	EQUAL(type->unlock(&guarded[0].lock), EPERM);
}

static void read_or_write(struct worker *worker)
{
	if (random_below(worker, 2))
		return plain(worker);
	OK(pthread_rwlock_rdlock(&guarded[0].lock.rwlock));
	read_section(worker);
	leave(0);
}

/* Attempts that may fail must mix with those that queue. */
static void after_attempt(struct worker *worker, int result, int refusal)
{
	if (result) {
		EQUAL(result, refusal);
	} else {
		write_section(worker, 0);
		leave(0);
	}
	plain(worker);
}

static void try(struct worker *worker)
{
	after_attempt(worker, type->trylock(&guarded[0].lock), EBUSY);
}

static void timed(struct worker *worker)
{
	struct timespec end = time_in(CLOCK_REALTIME, random_below(worker, 100 * US));

	after_attempt(worker, pthread_mutex_timedlock(&guarded[0].lock.mutex, &end), ETIMEDOUT);
}

/* Starts at any level, so that the inner locks have waiters too. */
static void nested(struct worker *worker)
{
	int first = random_below(worker, LOCKS);
	const void *home = runner(), *outer = home;

	for (int n = first; n < LOCKS; n++) {
		enter(worker, n);
		if (outer != home && runner() != outer && runner() != home)
			worker->delegated_again++;
		outer = runner();
	}
	for (int n = LOCKS - 1; n >= first; n--) {
		write_section(worker, n);
		leave(n);
	}
}

static void hand_over_hand(struct worker *worker)
{
	int n = random_below(worker, LOCKS);

	for (enter(worker, n); n + 1 < LOCKS; n++) {
		enter(worker, n + 1);
		leave(n);
		write_section(worker, n + 1);
	}
	leave(n);
}

/* A semaphore, where a lost wake-up leaves a thread for the watchdog to find. */
static void condition(struct worker *worker)
{
	for (enter(worker, 0); !tokens; write_section(worker, 0))
		OK(pthread_cond_wait(&token_returned, &guarded[0].lock.mutex));
	tokens--;
	leave(0);

	enter(worker, 0);
	tokens++;
	OK(random_below(worker, 8) ? pthread_cond_signal(&token_returned) : pthread_cond_broadcast(&token_returned));
	leave(0);
}

/* Tests and then sets, in two steps. */
static void broken(struct worker *worker)
{
	static atomic_bool taken;

	SPIN_UNTIL(!taken);
	dawdle(worker);
	taken = true;
	write_section(worker, 0);
	taken = false;
}

const struct pattern patterns[] = {
	{ "mutex", MUTEX, plain },
	{ "adaptive", ADAPTIVE, plain },
	{ "recursive", RECURSIVE, recurse },
	{ "errorcheck", ERRORCHECK, relock },
	{ "spinlock", SPINLOCK, plain },
	{ "rwlock", RWLOCK, read_or_write },
	{ "writer-rwlock", WRITER_RWLOCK, read_or_write },
	{ "try", MUTEX, try },
	{ "timed", MUTEX, timed },
	{ "nested", MUTEX, nested },
	{ "hand-over-hand", MUTEX, hand_over_hand },
	{ "condition", MUTEX, condition },
	{ "broken", MUTEX, broken },
	{},
};

void set_up_locks(const struct pattern *pattern)
{
	type = &lock_types[pattern->type];
	memset(guarded, 0, sizeof(guarded));
	for (int n = 0; n < LOCKS; n++)
		init_lock(pattern->type, &guarded[n].lock);
}

void tear_down_locks(const struct worker *workers, int count)
{
	EQUAL(tokens, TOKENS);
	for (int n = 0; n < LOCKS; n++) {
		long writes = 0;

		for (int i = 0; i < count; i++)
			writes += workers[i].writes[n];
		EQUAL(guarded[n].lines[LINES - 1][0], writes);
		OK(type->trylock(&guarded[n].lock));
		leave(n);
		OK(type->destroy(&guarded[n].lock));
	}
}
