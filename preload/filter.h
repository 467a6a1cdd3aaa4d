/* SPDX-License-Identifier: MIT */
/*
 * How the library stays safe under seccomp. A filter can arrive at any time and from any
 * thread, and may kill the program for any system call that the program itself never makes.
 *
 * After start-up the library therefore makes no call but futex(), which glibc's locks make too.
 * Delegation and the policies that yield need more. They make those optional calls only between
 * optional_calls_begin() and optional_calls_end(), or in a thread's window, and a thread that
 * is about to install a filter first waits for both to end.
 */
#ifndef FILTER_H
#define FILTER_H

#include "glibc.h"

/* What /proc/self/status says of the process. */
struct process_status {
	unsigned int filters;
	bool is_traced;
};

/* Returns why the library must not even start, or NULL. */
const char *filter_read_status(struct process_status *status);
bool filter_init(const struct process_status *status);

/* Returns whether there is a filter that refuses the optional calls, or that might. */
bool is_filtered(void);
/* Returns why a policy must not begin to rely on optional calls, or NULL. */
const char *optional_calls_obstacle(void);

/* Returns NULL if there is a filter. Anything else must be given to optional_calls_end(). */
struct lt_word *optional_calls_begin(void);
void optional_calls_end(struct lt_word *callers);
/* Returns once no optional call is under way, and none will be again. */
void optional_calls_forbid(void);

#endif
