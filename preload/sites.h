/* SPDX-License-Identifier: MIT */
/*
 * A site is the place in the code after which a lock is named: the call that initialises it,
 * or that first locks it. One wrapper may make many unrelated locks, so a site can also have
 * the call to its own function. It is then the address of a struct site_pair.
 */
#ifndef SITES_H
#define SITES_H

#include "glibc.h"

/* This bit is set in a site that is a call to the lock's init function. */
#define INIT_SITE (1UL << 63)

struct site_pair {
	const void *call;
	const void *outer_call; /* It is NULL for a site that has none. */
};

/* Whether sites get their outer call. They do while measuring, and if a rule names one. */
extern HIDDEN bool sites_have_callers;

unsigned long site_with_caller(void *const *frame);

/*
 * Gives the site of the program's call that returns to @caller. The outer call is found only
 * in the function that was called, or in one to which that has jumped with a tail call. It
 * makes the function keep a frame pointer, so a fast path leaves it to such a helper.
 */
#define SITE_OF(caller) \
	(unlikely(sites_have_callers) && CALL_SITE == (caller) ? \
		site_with_caller(__builtin_frame_address(0)) : (unsigned long)(caller))

/* Accepts any value, since a lock's memory may have come from another process. */
struct site_pair site_calls(unsigned long site);

#endif
