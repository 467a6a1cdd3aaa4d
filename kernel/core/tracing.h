/* SPDX-License-Identifier: GPL-2.0-only */
/* The contention tracepoints, so that tracers also see the waiters in our queues. */
#ifndef LOCKTUNE_TRACING_H
#define LOCKTUNE_TRACING_H

#ifdef HAVE_CONTENTION_EVENTS
#include <trace/events/lock.h>
#endif

#ifndef HAVE_CONTENTION_EVENTS

/* Without them the lock probe watches the slow paths, and a wait in our queues is inside one. */
static inline void lt_find_tracepoints(void) { }
static inline void lt_trace_begin(void *lock, unsigned int flags) { }
static inline void lt_trace_end(void *lock, int err) { }

enum { LCB_F_SPIN, LCB_F_WRITE, LCB_F_MUTEX };

#elif defined(CONFIG_TRACEPOINTS) && !defined(HAVE_CONTENTION_EXPORTS)

/* This kernel does not export them, so they are looked up by name. */
void lt_find_tracepoints(void);
void lt_trace_begin(void *lock, unsigned int flags);
void lt_trace_end(void *lock, int err);

#else

static inline void lt_find_tracepoints(void) { }
#define lt_trace_begin trace_contention_begin
#define lt_trace_end trace_contention_end

#endif
#endif /* LOCKTUNE_TRACING_H */
