/* SPDX-License-Identifier: MIT */
/* Threads that contend for every kind of lock. On glibc they need no system call but futex(). */
#ifndef LOAD_H
#define LOAD_H

#include "support.h"

#include <sys/syscall.h>

#define BARE_CALLS SYS_futex, SYS_write, SYS_exit_group

/* Half of the threads start at once, on the first set of locks. */
void start_load(void);
/* Waits until the policy has been at work on those locks. */
void await_load(void);
/* Moves on to locks and threads that the library has not met, lets them contend, and exits. */
__attribute__((noreturn)) void finish_load(void);

#endif
