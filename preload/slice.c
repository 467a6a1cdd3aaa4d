/* SPDX-License-Identifier: MIT */
#include "slice.h"

#include "filter.h"
#include "shared.h"

/* These are from Linux 7.0. */
#define PR_RSEQ_SLICE_EXTENSION 79
#define SET_EXTENSION 2
#define ENABLE 1
#define SYS_rseq_slice_yield 471
#define FLAG_AVAILABLE (1 << 4)
#define FLAG_ENABLED (1 << 5)

/* This is struct rseq, as far as the kernel has extended it. */
struct rseq_area {
	uint32_t cpu_id_start, cpu_id;
	uint64_t rseq_cs;
	uint32_t flags, node_id, mm_cid;
	uint8_t request, granted;
	uint16_t reserved;
};

__thread const void *extended_lock;
/* This is the lock for which the thread has made a request and not yet finished, or NULL. */
static __thread const void *requested_for;
static bool is_available, is_programs;

static struct rseq_area *own_area(void)
{
	return (struct rseq_area *)((char *)__builtin_thread_pointer() + glibc_rseq.offset);
}

/* The kernel offers it only if glibc has registered more than the original 32 bytes. */
void slice_init(void)
{
	is_available = glibc_rseq.size > sizeof(struct rseq_area) && own_area()->flags & FLAG_AVAILABLE;
}

void slice_leave_to_program(void)
{
	store(is_programs, true);
}

bool slice_is_available(void)
{
	return is_available && !load(is_programs);
}

bool slice_enable(void)
{
	return !sys(prctl, PR_RSEQ_SLICE_EXTENSION, SET_EXTENSION, ENABLE);
}

static bool is_enabled(void)
{
	struct lt_word *callers;

	if (!(load(own_area()->flags) & FLAG_ENABLED) && !optional_calls_obstacle() &&
	    (callers = optional_calls_begin())) {
		slice_enable();
		optional_calls_end(callers);
	}
	return load(own_area()->flags) & FLAG_ENABLED;
}

void slice_extend_for(const void *lock)
{
	if (likely(!slice_is_available()) || !is_enabled())
		return slice_extend_for_none();
	extended_lock = lock;
}

void slice_extend_for_none(void)
{
	if (unlikely(extended_lock)) {
		extended_lock = NULL;
		slice_finish();
	}
}

void slice_request(void)
{
	if (!requested_for) {
		requested_for = extended_lock;
		store(own_area()->request, 1);
	}
}

static void give_back(void)
{
	struct lt_word *callers = optional_calls_begin();

	if (!callers) {
		extended_lock = NULL;
		return;
	}
	/* A container's filter may not know the call that is meant for this, and any other will do. */
	if (segment->settings.filters)
		sys(getpid);
	else
		sys(rseq_slice_yield);
	optional_calls_end(callers);
}

/*
 * The kernel clears a request when it grants it. The thread then owes it a system call, even if the
 * extension has run out: a kernel that checks the rules takes a new request before that for a fault.
 */
void slice_finish(void)
{
	if (requested_for && unlikely(!__atomic_exchange_n(&own_area()->request, 0, __ATOMIC_SEQ_CST)))
		give_back();
	requested_for = NULL;
}
