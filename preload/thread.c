/* SPDX-License-Identifier: MIT */
#include "thread.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "hazards.h"
#include "objects.h"
#include "shared.h"

#define MAX_THREADS 16384
/* Each new thread examines this many records, so dead ones cannot long outnumber live ones. */
#define RECORDS_EXAMINED 4

__thread struct thread *own_record;
bool locks_are_left_to_glibc;

static struct registry {
	struct lt_word pauses;
	unsigned int count LT_OWN_LINE;
	unsigned int examined;
	struct thread threads[MAX_THREADS];
} *registry;

#define for_each_thread(thread) \
	for (struct thread *thread = registry->threads; \
	     thread < registry->threads + load(registry->count); thread++)

bool threads_init(void)
{
	registry = zalloc_per_process(sizeof(*registry));
	return registry;
}

bool has_met_contention(void)
{
	return registry && __atomic_load_n(&registry->count, __ATOMIC_SEQ_CST);
}

/*
 * Reuses a dead thread's record. A TLS destructor could not free it, because allocators take
 * locks after the last destructor has run.
 */
static struct thread *inherit_record(void)
{
	unsigned int count = load(registry->count);

	for (int look = 0; count && look < RECORDS_EXAMINED; look++) {
		struct thread *thread = &registry->threads[__sync_fetch_and_add(&registry->examined, 1) % count];

		/* A record has an id once its first thread holds its mutex. */
		if (__atomic_load_n(&thread->tid, __ATOMIC_ACQUIRE) &&
		    GLIBC(pthread_mutex_trylock)(&thread->alive) == EOWNERDEAD) {
			GLIBC(pthread_mutex_consistent)(&thread->alive);
			return thread;
		}
	}
	return NULL;
}

static struct thread *new_record(void)
{
	pthread_mutexattr_t robust;
	unsigned int index;

	do {
		index = load(registry->count);
		if (index == MAX_THREADS)
			return NULL;
	} while (!__sync_bool_compare_and_swap(&registry->count, index, index + 1));
	if (!index) {
		objects_publish();
		publish_hazard();
	}

	struct thread *thread = &registry->threads[index];

	GLIBC(pthread_mutexattr_init)(&robust);
	GLIBC(pthread_mutexattr_setrobust)(&robust, PTHREAD_MUTEX_ROBUST);
	GLIBC(pthread_mutex_init)(&thread->alive, &robust);
	GLIBC(pthread_mutex_trylock)(&thread->alive);
	return thread;
}

struct thread *thread_register(void)
{
	struct thread *self = inherit_record() ?: new_record();

	if (!self) {
		note_unseen("it has more threads than the library has room for");
		return NULL;
	}
	self->task.context.identity = __builtin_thread_pointer();
	self->carrier = self;
	self->stack = own_stack();
	self->in_library = self->dispatch_enabled = self->is_winding_up = false;
	self->pace = (struct pace){ 0 };
	self->known_policy = (struct known_policy){ 0 };
	memset(self->unmasked_frames, 0, sizeof(self->unmasked_frames));
	if (self->saved)
		memset(self->saved, 0, sizeof(*self->saved));
	__atomic_store_n(&self->tid, current_tid(), __ATOMIC_RELEASE);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return own_record = self;
}

bool thread_prepare_to_delegate(struct thread *thread)
{
	struct lt_word *callers = likely(thread->saved) ? NULL : optional_calls_begin();

	if (callers) {
		char *memory = map_memory(PAGE_BYTES + EPHEMERAL_STACK_BYTES + sizeof(*thread->saved));

		if (memory) {
			sys(mprotect, memory, PAGE_BYTES, PROT_NONE);
			thread->saved = (void *)(memory + PAGE_BYTES + EPHEMERAL_STACK_BYTES);
		}
		optional_calls_end(callers);
	}
	return thread->saved;
}

struct thread *thread_in_window(void)
{
	/* A thread in a window can only have the TLS of a thread that is in a window too. */
	if (!own_record || !load(own_record->window))
		return NULL;

	long tid = sys(gettid);

	for_each_thread(thread)
		if (load(thread->tid) == tid && load(thread->window))
			return thread;
	return NULL;
}

bool thread_open_window(struct thread *thread)
{
	/* Pairs with the increment in threads_pause_delegation(). */
	__sync_fetch_and_add(&thread->window, 1);
	if (likely(!lt_read(&registry->pauses)))
		return true;
	thread_close_window(thread);
	return false;
}

void thread_close_window(struct thread *thread)
{
	__atomic_store_n(&thread->window, thread->window - 1, __ATOMIC_RELEASE);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

bool thread_must_not_sleep(struct thread *thread)
{
	return thread->window && (signals_are_held(thread) || lt_read(&registry->pauses));
}

/* Each of the three is set before the one before it is cleared, so they are read in that order. */
static bool is_busy_delegating(struct thread *thread)
{
	return __atomic_load_n(&thread->window, __ATOMIC_ACQUIRE) || signals_are_held(thread) ||
	       __atomic_load_n(&thread->is_winding_up, __ATOMIC_ACQUIRE);
}

void threads_pause_delegation(void)
{
	lt_fetch_add(&registry->pauses, 1);
	for_each_thread(thread) {
		/* The caller can be in a handler that interrupted its own winding up. */
		while (thread != thread_if_known() && is_busy_delegating(thread)) {
			lt_wake(&thread->delegation.waiter);
			sleep_briefly();
		}
	}
}

void threads_resume_delegation(void)
{
	lt_fetch_sub(&registry->pauses, 1);
}
