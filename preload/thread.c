/* SPDX-License-Identifier: MIT */
#include "thread.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#define GUARD_BYTES 4096
/* With four looks per newcomer, dead records cannot long outnumber live ones. */
#define RECORDS_EXAMINED 4

__thread struct thread *own_record;

static struct registry {
	struct lt_word pauses;
	struct thread *first LT_OWN_LINE;
	struct thread *examined;
} *registry;

#define for_each_thread(thread) \
	for (struct thread *thread = __atomic_load_n(&registry->first, __ATOMIC_ACQUIRE); thread; \
	     thread = thread->next)

bool threads_init(void)
{
	registry = zalloc_per_process(sizeof(*registry));
	return registry;
}

/* A TLS destructor would not do: allocators take locks after the last one has run. */
static struct thread *inherit_record(int tid)
{
	long pid = sys(getpid);

	for (int look = 0; look < RECORDS_EXAMINED; look++) {
		struct thread *last = load(registry->examined);
		struct thread *thread = last && last->next ? last->next : load(registry->first);

		if (!thread)
			break;
		store(registry->examined, thread);

		int owner = load(thread->tid);

		if (sys(tgkill, pid, owner, 0) == -ESRCH &&
		    __sync_bool_compare_and_swap(&thread->tid, owner, tid))
			return thread;
	}
	return NULL;
}

static struct thread *new_record(int tid)
{
	char *memory = lt_zalloc(GUARD_BYTES + EPHEMERAL_STACK_BYTES + sizeof(struct thread));

	if (!memory)
		return NULL;
	sys(mprotect, memory, GUARD_BYTES, PROT_NONE);

	struct thread *thread = (void *)(memory + GUARD_BYTES + EPHEMERAL_STACK_BYTES);

	thread->tid = tid;
	do
		thread->next = load(registry->first);
	while (!__sync_bool_compare_and_swap(&registry->first, thread->next, thread));
	return thread;
}

struct thread *thread_register(void)
{
	int tid = current_tid();
	struct thread *self = inherit_record(tid) ?: new_record(tid);

	if (!self)
		return NULL;
	self->task.context.identity = __builtin_thread_pointer();
	self->carrier = self;
	self->in_library = self->dispatch_enabled = false;
	self->were_blocked = 0;
	self->pace = (struct pace){ 0 };
	memset(self->overtaken, 0, sizeof(self->overtaken));
	memset(self->admitted_frames, 0, sizeof(self->admitted_frames));
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return own_record = self;
}

struct thread *thread_in_window(void)
{
	/* Any TLS that a thread in a window can have is that of a thread in a window. */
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

bool thread_must_hurry(struct thread *thread)
{
	return thread->window && (signals_are_held(thread) || lt_read(&registry->pauses));
}

void threads_pause_delegation(void)
{
	/* A real sleep, so that a real-time caller lets the others run. */
	const struct timespec moment = { .tv_nsec = 20000 };

	lt_fetch_add(&registry->pauses, 1);
	for_each_thread(thread) {
		while (__atomic_load_n(&thread->window, __ATOMIC_ACQUIRE)) {
			lt_wake(&thread->loan.waiter);
			sys(nanosleep, &moment);
		}
	}
}

void threads_resume_delegation(void)
{
	lt_fetch_sub(&registry->pauses, 1);
}
