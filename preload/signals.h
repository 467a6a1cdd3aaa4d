/* SPDX-License-Identifier: MIT */
/*
 * How signals work under delegation. In its window (see thread.h) a thread has the wrong
 * stack or TLS for the program's handlers, so their signals are held back. SIGSYS is how a
 * delegated section is stopped and sent home.
 */
#ifndef SIGNALS_H
#define SIGNALS_H

#include "delegate.h"
#include "masks.h"

/* The linker puts all of this library's text between these two. */
extern HIDDEN const char library_start[] __asm__("__ehdr_start");
extern HIDDEN const char library_end[] __asm__("_DYNAMIC");

bool signals_init(void);
/* Puts this library in front of every handler, unless it is there already. Fails if it cannot now. */
bool signals_protect(void);
/* Undoes that, once delegation has ended for good. Fails in a child of vfork(). */
bool signals_unprotect(void);
/* The answer is known only while the handlers are protected. */
bool is_child_of_vfork(void);

struct action_change {
	int number;
	bool counted, guarded, paused;
	uint64_t mask;
	struct lt_word *callers;
};

/* Between these two, the kernel has the program's own action for the signal, to read or replace. */
struct action_change action_change_begin(int number);
void action_change_end(struct action_change change);

/* Asks the combiner to send home whichever section it is running. */
void signals_recall(struct thread *combiner, enum cause cause);

void signals_deliver_held(struct thread *self);

/* Lets in what was held back, once the thread has its own task again. */
static inline void signals_release(struct thread *self)
{
	if (!is_delegated(self) && unlikely(signals_are_held(self)))
		signals_deliver_held(self);
}

/* The rest is shared by handlers.c, which installs the handlers, and signals.c, which has them. */

#define HAS_RESTORER 0x04000000 /* SA_RESTORER */

struct kernel_action {
	void (*handler)(int, siginfo_t *, void *);
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

static inline bool has_handler(const struct kernel_action *action)
{
	return (void *)action->handler != SIG_DFL && (void *)action->handler != SIG_IGN;
}

/* The program's own action for each signal that one of the two handlers below has. */
extern HIDDEN struct kernel_action program_actions[NSIG];
/* A mask with a bit for each of those signals. */
extern HIDDEN uint64_t handled_signals;

void on_signal(int number, siginfo_t *info, void *context);
void on_sigsys(int number, siginfo_t *info, void *context);
void handlers_install(int number);

#endif
