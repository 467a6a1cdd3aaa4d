/* SPDX-License-Identifier: MIT */
/*
 * Puts signals.c in front of the program's handlers, from the first delegation on, while the
 * program goes on seeing its own. Until then, under other policies, and once delegation has been
 * forbidden, nothing is changed and no system call is added.
 */
#include <stdlib.h>

#include "delegate.h"
#include "hazards.h"
#include "signals.h"

struct kernel_action program_actions[NSIG];
uint64_t handled_signals;

/*
 * It is set while some handlers may be this library's. A forked child inherits those, and so
 * this too.
 */
static bool may_be_wrapped;

static struct {
	struct lt_word guard;
	/* This counts the changes under way that do not hold the guard. */
	struct lt_word unguarded_changes;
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

	while (lt_xchg(&state->guard, 1))
		sleep_briefly();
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
	struct kernel_action action = program_actions[number];

	action.handler = on_signal;
	action.flags |= SA_SIGINFO;
	if (number == SIGSYS)
		action = (struct kernel_action){
			.handler = on_sigsys,
			.flags = SA_SIGINFO | SA_NODEFER | SA_RESTART | HAS_RESTORER,
			.restorer = signal_restorer,
		};
	sys(rt_sigaction, number, &action, NULL, sizeof(action.mask));
}

static void wrap(int number)
{
	struct kernel_action action;

	if (!read_action(number, &action) || is_ours(&action))
		return;
	handled_signals &= ~signal_bit(number);
	if (number != SIGSYS && !has_handler(&action))
		return;
	program_actions[number] = action;
	handled_signals |= signal_bit(number);
	handlers_install(number);
}

static void unwrap(int number)
{
	struct kernel_action action;

	if (read_action(number, &action) && is_ours(&action))
		sys(rt_sigaction, number, &program_actions[number], NULL, sizeof(action.mask));
}

bool signals_protect(void)
{
	if (likely(__atomic_load_n(&state->protected, __ATOMIC_ACQUIRE)))
		return true;

	struct lt_word *callers = optional_calls_begin();

	if (!callers)
		return false;

	uint64_t mask = take_guard();

	/* A thread that changes an action or forbids delegation either sees this, or is seen below. */
	__atomic_store_n(&may_be_wrapped, true, __ATOMIC_SEQ_CST);

	bool may_wrap = !lt_read(&state->unguarded_changes) && !delegation_hazard();

	/* This includes the handler by which glibc spreads setuid() to all threads. */
	for (int number = 1; may_wrap && number < NSIG; number++)
		wrap(number);
	if (may_wrap)
		__atomic_store_n(&state->protected, true, __ATOMIC_RELEASE);
	drop_guard(mask);
	optional_calls_end(callers);
	return may_wrap;
}

bool is_child_of_vfork(void)
{
	struct lt_word *callers = load(state->protected) ? optional_calls_begin() : NULL;
	bool is_child = callers && sys(gettid) != current_tid();

	if (callers)
		optional_calls_end(callers);
	return is_child;
}

bool signals_unprotect(void)
{
	if (is_child_of_vfork())
		return false;

	struct lt_word *callers = load(may_be_wrapped) ? optional_calls_begin() : NULL;

	if (!callers)
		return true;

	uint64_t mask = take_guard();

	for (int number = 1; number < NSIG; number++)
		unwrap(number);
	store(state->protected, false);
	store(may_be_wrapped, false);
	drop_guard(mask);
	optional_calls_end(callers);
	return true;
}

static void end_unguarded_change(void)
{
	/* A child that was forked in a signal handler finds the count at zero. */
	if (lt_read(&state->unguarded_changes))
		lt_fetch_sub(&state->unguarded_changes, 1);
}

struct action_change action_change_begin(int number)
{
	struct action_change change = { .number = number };

	if (!tid_offset)
		return change;
	delegate_come_home(CAUSE_SYSCALL);
	lt_fetch_add(&state->unguarded_changes, 1);
	change.callers = load(may_be_wrapped) ? optional_calls_begin() : NULL;
	change.counted = !change.callers;
	if (change.counted)
		return change;
	end_unguarded_change();

	/* A child of vfork() has handlers of its own, but its parent's memory. */
	change.guarded = sys(gettid) == current_tid();
	if (change.guarded) {
		change.mask = take_guard();
		change.paused = state->protected;
	}
	if (change.paused)
		threads_pause_delegation();
	unwrap(number);
	return change;
}

void action_change_end(struct action_change change)
{
	if (change.paused) {
		wrap(change.number);
		threads_resume_delegation();
	}
	if (change.guarded)
		drop_guard(change.mask);
	if (change.callers)
		optional_calls_end(change.callers);
	if (change.counted)
		end_unguarded_change();
}

#define CHANGES_ACTION(type, name, parameters, arguments) \
	EXPORT type name parameters \
	{ \
		__auto_type function = GLIBC(name); \
		struct action_change change = action_change_begin(number); \
		type result = function arguments; \
		action_change_end(change); \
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
	return GLIBC(sigset)(number, handler);
}

/* It puts two handlers aside while the command runs. They could not be wrapped meanwhile. */
EXPORT int system(const char *command)
{
	bool is_counted = tid_offset;

	if (is_counted)
		lt_fetch_add(&state->unguarded_changes, 1);

	int status = GLIBC(system)(command);

	if (is_counted)
		end_unguarded_change();
	return status;
}
