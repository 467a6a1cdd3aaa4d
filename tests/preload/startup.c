// SPDX-License-Identifier: MIT
/* Locks taken before any constructor, and by an allocator that the library must not call back. */
#include <gnu/libc-version.h>
#include <string.h>

#include "support.h"

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);

static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER, early_lock;
static pthread_rwlock_t early_rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t early_spinlock;
static __thread volatile bool in_allocator;
static long allocations, early_entries;

static void enter_allocator(void)
{
	if (in_allocator)
		abort(); /* A message would allocate. */
	in_allocator = true;
	OK(pthread_mutex_lock(&heap_lock));
	allocations++;
}

static void *leave_allocator(void *block)
{
	OK(pthread_mutex_unlock(&heap_lock));
	in_allocator = false;
	return block;
}

void *malloc(size_t size)
{
	enter_allocator();
	return leave_allocator(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
	enter_allocator();
	return leave_allocator(__libc_calloc(count, size));
}

void *realloc(void *block, size_t size)
{
	enter_allocator();
	return leave_allocator(__libc_realloc(block, size));
}

void free(void *block)
{
	enter_allocator();
	__libc_free(block);
	leave_allocator(NULL);
}

static void *enter_early(void *)
{
	OK(pthread_mutex_lock(&early_lock));
	early_entries++;
	OK(pthread_mutex_unlock(&early_lock));
	return NULL;
}

/* Contends one lock, and leaves all three held. */
static void before_constructors(void)
{
	pthread_t thread;

	/* Before glibc 2.34, no thread can be started this early. */
	if (strverscmp(gnu_get_libc_version(), "2.34") < 0)
		return;
	OK(pthread_mutex_init(&early_lock, NULL));
	OK(pthread_mutex_lock(&early_lock));
	OK(pthread_create(&thread, NULL, enter_early, NULL));
	sleep_for(1 * MS);
	OK(pthread_mutex_unlock(&early_lock));
	join(thread);

	OK(pthread_mutex_lock(&early_lock));
	OK(pthread_rwlock_wrlock(&early_rwlock));
	OK(pthread_spin_init(&early_spinlock, PTHREAD_PROCESS_PRIVATE));
	OK(pthread_spin_lock(&early_spinlock));
}

__attribute__((used, section(".preinit_array"))) static void (*preinit)(void) = before_constructors;

CASE(locks_held_since_before_constructors)
{
	EQUAL(early_entries, 1);
	EQUAL(try_elsewhere(MUTEX, &early_lock), EBUSY);
	EQUAL(try_elsewhere(RWLOCK, &early_rwlock), EBUSY);
	EQUAL(try_elsewhere(SPINLOCK, (void *)&early_spinlock), EBUSY);
	OK(pthread_mutex_unlock(&early_lock));
	OK(pthread_rwlock_unlock(&early_rwlock));
	OK(pthread_spin_unlock(&early_spinlock));
	check_tuned(&early_lock);
	play(&(struct scene){ .type = RWLOCK, .lock = &early_rwlock });
	OK(try_elsewhere(SPINLOCK, (void *)&early_spinlock));
}

#define BLOCKS 5000

static void allocate(void *)
{
	static atomic_uint cpu;

	pin_to_nth_cpu(cpu++);
	for (int i = 0; i < BLOCKS; i++) {
		void *volatile block = malloc(i + 1);

		CHECK(block);
		free(block);
	}
}

CASE(allocator_that_locks)
{
	run_threads(4, allocate, NULL);
	CHECK(allocations >= 4 * 2 * BLOCKS);
	UNTIL(!policy_queues() || total(COUNT_HANDOVERS)) run_threads(4, allocate, NULL);
}
