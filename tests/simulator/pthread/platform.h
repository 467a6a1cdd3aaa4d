/* SPDX-License-Identifier: MIT */
/*
 * Puts the pthread library on the simulated machine. The Makefile includes this in each of the
 * library's files, where it takes the place of x86_64.h. Each CPU runs one thread.
 */
#ifndef PLATFORM_H
#define PLATFORM_H
#define X86_64_H

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <threads.h>
#include <time.h>

#include "engine/engine.h"
/* The library has a limit of its own by this name. */
#undef MAX_CPUS

/* A task's thread-local storage, which moves with it. */
struct tls {
	_Alignas(LINE_BYTES) struct thread *record;
	int tid;
};

/* Returns the TLS that this CPU has now. */
struct tls *own_tls(void);
struct thread **own_record_address(void);
#define __thread
#define own_record (*own_record_address())
#define __builtin_thread_pointer() ((void *)own_tls())
#define read_thread_block(offset) (own_tls()->tid)
#define sched_getcpu() this_cpu

long simulated_syscall(long number, long a, long b, long c, long d);
#define sys(name, ...) sys_padded(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0)
#define sys_padded(number, a, b, c, d, ...) simulated_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d))

#define cpu_relax() memory_relax()
#define prefetch_for_write(address) memory_prefetch(address, true)

unsigned long rough_ns(void);
#define settled_ns() rough_ns()
#define true_ns(rough, tick_ps) (rough)
int simulated_clock(clockid_t clock, struct timespec *time);
#define clock_gettime(clock, time) simulated_clock(clock, time)

/* The engine's own C library keeps its functions. */
#define pthread_mutex_init library_mutex_init
#define pthread_mutex_lock library_mutex_lock
#define pthread_mutex_unlock library_mutex_unlock
#define mutex_lock_until simulated_clocklock
#define mtx_init library_mtx_init
#define mtx_lock library_mtx_lock
#define mtx_unlock library_mtx_unlock
int pthread_mutex_init(pthread_mutex_t *mutex, const pthread_mutexattr_t *attributes);
int pthread_mutex_lock(pthread_mutex_t *mutex);
int pthread_mutex_unlock(pthread_mutex_t *mutex);
int mutex_lock_until(pthread_mutex_t *mutex, clockid_t clock, const struct timespec *deadline);

#endif
