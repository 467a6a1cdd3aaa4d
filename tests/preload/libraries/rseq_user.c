// SPDX-License-Identifier: MIT
/* Finds its thread's rseq area, as allocators with per-CPU caches do. */
#include <sys/rseq.h>

unsigned cpu_from_rseq(void)
{
	return ((struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset))->cpu_id;
}
