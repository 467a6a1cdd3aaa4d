/* SPDX-License-Identifier: MIT */
/*
 * Puts signals.c in front of the program's handlers, from the first delegation on, while the
 * program goes on seeing its own. Until then, and under other policies, nothing is changed.
 */
#include "delegate.h"
#include "hazards.h"
#include "signals.h"

struct kernel_action program_actions[NSIG];

static struct {
	struct lt_word guard;
	bool protected;
} *state;

bool signals_init(void)
{
	state = zalloc_per_process(sizeof(*state));
	return state;
}

static uint64_t take_guard(void)
{
	uint64_t mask = change_mask(SIG_BLOCK, ~0ULL);
	const struct timespec moment = { .tv_nsec = 20000 };

	while (lt_xchg(&state->guard, 1))
		sys(nanosleep, &moment);
	return mask;
}

static void drop_guard(uint64_t mask)
{
	lt_write_release(&state->guard, 0);
	change_mask(SIG_SETMASK, mask);
}

static bool is_ours(const struct kernel_action *action)
{
	return action->handler == on_signal || action->handler == on_sigsys;
}

static bool read_action(int number, struct kernel_action *action)
{
	return !sys(rt_sigaction, number, NULL, action, sizeof(action->mask));
}

void handlers_install(int number)
{
	const unsigned long has_restorer = 0x04000000;
	struct kernel_action action = program_actions[number];

	action.handler = on_signal;
	action.flags |= SA_SIGINFO;
	if (number == SIGSYS)
		action = (struct kernel_action){
			.handler = on_sigsys,
			.flags = SA_SIGINFO | SA_NODEFER | SA_RESTART | has_restorer,
			.restorer = signal_restorer,
		};
	sys(rt_sigaction, number, &action, NULL, sizeof(action.mask));
}

static void wrap(int number)
{
	struct kernel_action action;

	if (!read_action(number, &action) || is_ours(&action) ||
	    (number != SIGSYS && !has_handler(&action)))
		return;
	program_actions[number] = action;
	handlers_install(number);
}

static void unwrap(int number)
{
	struct kernel_action action;

	if (read_action(number, &action) && is_ours(&action))
		sys(rt_sigaction, number, &program_actions[number], NULL, sizeof(action.mask));
}

void signals_protect(void)
{
	if (likely(__atomic_load_n(&state->protected, __ATOMIC_ACQUIRE)))
		return;

	uint64_t mask = take_guard();

	/* This includes the handler by which glibc spreads setuid() to all threads. */
	for (int number = 1; number < NSIG; number++)
		wrap(number);
	__atomic_store_n(&state->protected, true, __ATOMIC_RELEASE);
	drop_guard(mask);
}

struct change {
	int number;
	bool guarded, paused;
	uint64_t mask;
};

/* glibc's function then sees, and replaces, the program's own action. */
static struct change begin_change(int number)
{
	struct change change = { .number = number };

	delegate_come_home(CAUSE_SYSCALL);
	/* A child of vfork() has handlers of its own, but its parent's memory. */
	change.guarded = tid_offset && sys(gettid) == current_tid();
	if (change.guarded) {
		change.mask = take_guard();
		change.paused = state->protected;
	}
	if (change.paused)
		threads_pause_delegation();
	unwrap(number);
	return change;
}

static void end_change(struct change change)
{
	if (change.paused) {
		wrap(change.number);
		threads_resume_delegation();
	}
	if (change.guarded)
		drop_guard(change.mask);
}

#define CHANGES_ACTION(type, name, parameters, arguments) \
	EXPORT type name parameters \
	{ \
		__auto_type function = GLIBC(name); \
		struct change change = begin_change(number); \
		type result = function arguments; \
		end_change(change); \
		return result; \
	}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

CHANGES_ACTION(int, sigaction, (int number, const struct sigaction *action, struct sigaction *old),
	       (number, action, old))
CHANGES_ACTION(sighandler_t, signal, (int number, sighandler_t handler), (number, handler))
CHANGES_ACTION(sighandler_t, sysv_signal, (int number, sighandler_t handler), (number, handler))
CHANGES_ACTION(int, sigignore, (int number), (number))
CHANGES_ACTION(int, siginterrupt, (int number, int interrupts), (number, interrupts))

#define ALIAS(name, target) \
	EXPORT extern __typeof__(target) name __THROW __attribute__((alias(#target)))

ALIAS(__sigaction, sigaction);
ALIAS(bsd_signal, signal);
ALIAS(ssignal, signal);
ALIAS(__sysv_signal, sysv_signal);

/* It reads and changes the mask too, so it cannot run under the guard. */
EXPORT sighandler_t sigset(int number, sighandler_t handler)
{
	forbid_delegation("the program calls sigset()");
	unwrap(number);
	return GLIBC(sigset)(number, handler);
}
