/* SPDX-License-Identifier: MIT */
#include "hazards.h"

#include <asm/hwcap2.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/rseq.h>

#include "delegate.h"
#include "signals.h"

#define SHADOW_STACK "the program runs with a shadow stack"

static const char *forbidden;

void forbid_delegation(const char *reason)
{
	__sync_bool_compare_and_swap(&forbidden, NULL, reason);
	if (!tid_offset)
		return;
	delegate_come_home(CAUSE_SYSCALL);
	/* Never resumed: a thread may have passed the check of `forbidden` already. */
	threads_pause_delegation();
}

const char *delegation_hazard(void)
{
	const char *reason = load(forbidden);

	if (likely(!reason))
		signals_protect();
	return reason;
}

const char *hosting_hazard(struct thread *thread)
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

static bool mentions(const struct link_map *object, const char *symbol)
{
	unsigned long strings = 0, size = 0;

	for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_STRTAB)
			strings = entry->d_un.d_ptr;
		else if (entry->d_tag == DT_STRSZ)
			size = entry->d_un.d_val;
	}
	/* The loader relocates the address only where it can write. */
	if (strings < object->l_addr)
		strings += object->l_addr;
	return memmem((void *)strings, size, symbol, strlen(symbol) + 1);
}

/* A guest would use its own thread's rseq area, which the kernel does not watch on the host. */
static void check_for_rseq(const struct link_map *object)
{
	if ((mentions(object, "__rseq_offset") || mentions(object, "__rseq_abi")) &&
	    !mentions(object, "_rtld_global_ro"))
		forbid_delegation("the program uses restartable sequences");
}

/*
 * An object's start-up code calls this, if it exists, before its constructors. Wrapping dlopen()
 * instead would change the caller, and with it the search path.
 */
EXPORT void __gmon_start__(void)
{
	struct dl_find_object found;

	if (tid_offset && !_dl_find_object(CALL_SITE, &found))
		check_for_rseq(found.dlfo_link_map);
}

void hazards_init(void)
{
	if (!(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE))
		forbid_delegation("the CPU or the kernel does not offer FSGSBASE");
	if (has_shadow_stack())
		forbid_delegation(SHADOW_STACK);
	if (!__rseq_size)
		forbid_delegation("glibc has left restartable sequences to the program");
	for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next)
		check_for_rseq(object);
}

/* glibc installs the cancellation handler and sends its signal in one call, unseen. */
EXPORT int pthread_cancel(pthread_t thread)
{
	int type, error;

	/* The caller may be cancelled at any instruction, but not in the middle of this. */
	pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
	forbid_delegation("the program cancels threads");
	error = GLIBC(pthread_cancel)(thread);
	pthread_setcanceltype(type, NULL);
	return error;
}

/* The rights are in a register that does not travel with a task. */
EXPORT int pkey_alloc(unsigned int flags, unsigned int rights)
{
	int key = GLIBC(pkey_alloc)(flags, rights);

	if (key >= 0)
		forbid_delegation("the program uses memory protection keys");
	return key;
}
