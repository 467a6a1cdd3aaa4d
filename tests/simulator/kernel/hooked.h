/* SPDX-License-Identifier: GPL-2.0-only */
/* Lets the module redirect a function of a stock lock, as ftrace does. */
#ifndef HOOKED_H
#define HOOKED_H

#include "core/policy.h"

/* The kernel's trampoline saves and restores the registers in this many instructions. */
#define TRAMPOLINE_INSTRUCTIONS 32

typedef long hooked_function(void *lock, unsigned long second, unsigned long third,
			     unsigned long fourth, unsigned long fifth, unsigned long sixth);

extern unsigned long installed_hooks;

/*
 * Runs @hook's callback, and returns the function to run in place of @body, with its sixth argument.
 * The real trampoline jumps there, so it leaves no frame behind either.
 */
struct redirection {
	hooked_function *function;
	unsigned long sixth;
} run_hook(enum lt_hook hook, void *body, void *lock, unsigned long second);

/* Calls @body with one or two arguments, through @hook if that is installed. */
#define call_hooked(hook, body, lock, second)                                             \
	({                                                                                \
		struct redirection to = { (hooked_function *)(void (*)(void))(body) };    \
		if (installed_hooks & BIT(hook))                                          \
			to = run_hook(hook, body, lock, second);                          \
		to.function(lock, second, 0, 0, 0, to.sixth);                             \
	})

#endif
