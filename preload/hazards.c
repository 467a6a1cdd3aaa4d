/* SPDX-License-Identifier: MIT */
#include "hazards.h"

#include <asm/hwcap2.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

#include "delegate.h"
#include "objects.h"
#include "signals.h"
#include "slice.h"

#define SHADOW_STACK "the program runs with a shadow stack"

static const char *forbidden;
static bool generates_code;
static bool has_ended; /* It is set once forbid_delegation() has done all its work. */

void publish_hazard(void)
{
	const char *reason = load(forbidden);

	if (reason && has_met_contention())
		note_once(&segment->hazard, reason);
}

void note_hazard(const char *reason)
{
	if (!load(forbidden) && __sync_bool_compare_and_swap(&forbidden, NULL, reason))
		publish_hazard();
}

void forbid_delegation(const char *reason)
{
	note_hazard(reason);
	if (!tid_offset || __atomic_load_n(&has_ended, __ATOMIC_ACQUIRE))
		return;
	delegate_come_home(CAUSE_SYSCALL);
	/*
	 * Delegation is never resumed, because a thread may have passed the check of
	 * `forbidden` already.
	 */
	threads_pause_delegation();
	if (signals_unprotect())
		__atomic_store_n(&has_ended, true, __ATOMIC_RELEASE);
}

const char *delegation_hazard(void)
{
	return load(forbidden) ?: optional_calls_obstacle() ?: note_text(&segment->code_hazard);
}

void note_generated_code(void)
{
	store(generates_code, true);
}

const char *unasked_delegation_hazard(void)
{
	const char *hazard = delegation_hazard();

	if (hazard)
		return hazard;
	if (load(generates_code))
		return "the program generates code while it runs, which cannot be checked";
	return objects_are_cleared() ? NULL : "not all of the program's code is known to be safe for that";
}

const char *combining_hazard(struct thread *thread)
{
	if (likely(thread->dispatch_enabled))
		return NULL;
	if (has_shadow_stack())
		return SHADOW_STACK;
	if (sys(prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, library_start,
		library_end - library_start, &thread->dispatch))
		return "syscall user dispatch is unavailable (it needs Linux 5.11)";
	thread->dispatch_enabled = true;
	return NULL;
}

/*
 * A delegated section would use its own thread's rseq area, which the kernel does not watch on
 * the combiner.
 */
void hazards_check_object(const struct link_map *object)
{
	if ((object_mentions(object, "__rseq_offset") || object_mentions(object, "__rseq_abi")) &&
	    !object_mentions(object, "_rtld_global_ro")) {
		forbid_delegation("the program uses restartable sequences");
		slice_leave_to_program();
	}
	if (object_mentions(object, "jump_fcontext"))
		forbid_delegation(RUNS_FIBERS);
	/* A program that is built for gprof takes over the hook by which objects.c sees new libraries. */
	if (object_mentions(object, "__monstartup") && !object_mentions(object, "_rtld_global_ro"))
		forbid_delegation("the program is built for gprof");
}

void hazards_init(const struct process_status *status)
{
	if (!(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE))
		note_hazard("the CPU or the kernel does not offer FSGSBASE");
	if (has_shadow_stack())
		note_hazard(SHADOW_STACK);
	if (!glibc_rseq.is_known)
		note_hazard("this glibc is older than 2.35");
	if (!glibc_rseq.size)
		note_hazard("glibc has left restartable sequences to the program");
	if (!own_stack().high)
		note_hazard("this glibc does not show where a thread's stack is");
	if (status->is_traced)
		note_hazard("the program runs under a debugger or a tracer");
	if (is_filtered())
		note_hazard(optional_calls_obstacle());
}
