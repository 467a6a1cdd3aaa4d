// SPDX-License-Identifier: MIT
/* A filter or a tracer arrives when a loop is already hot, and has to see every later call. */
#include "awkward.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

static atomic_bool filtered;
static atomic_long refused, escaped;

/* Installs the seccomp filter in every thread. */
static void refuse_seeks(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_lseek, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };

	must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program))
		err(1, "seccomp");
	filtered = true;
}

ONE_PATH static void try_seek(void)
{
	bool expected = filtered, allowed = seek(0) == 0;

	escaped += expected & allowed;
	refused += !allowed;
	/* A refused call never gets as far as the module, which could then give no reason. */
	getppid();
}

static void report_filter(void)
{
	while (refused + escaped < RUN_UP)
		usleep(1000);
	printf("%ld calls escaped the filter\n", escaped);
}

CASE(seccomp)
{
	for (begin_phase("unfiltered"); !told;)
		try_seek();
	refuse_seeks();
	for (begin_phase("filtered"); !told || refused + escaped < RUN_UP;)
		try_seek();
	report_filter();
}

static void *try_for_ever(void *unused)
{
	for (;;)
		try_seek();
	return unused;
}

CASE(seccomp_from_thread)
{
	start_thread(try_for_ever, NULL);
	sit_out_phase("unfiltered");
	refuse_seeks();
	sit_out_phase("filtered");
	report_filter();
}

/* The offset of the next seek that the child enters. */
static long next_seek(pid_t child)
{
	struct user_regs_struct registers;

	do {
		must(ptrace(PTRACE_SYSCALL, child, 0, 0), "PTRACE_SYSCALL");
		must(waitpid(child, NULL, 0), "waitpid");
		must(ptrace(PTRACE_GETREGS, child, 0, &registers), "PTRACE_GETREGS");
	} while (registers.orig_rax != SYS_lseek || (long)registers.rax != -ENOSYS);
	return registers.rsi;
}

CASE(ptrace)
{
	pid_t child = must(fork(), "fork");
	long unseen = 0, last;

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (long offset = 0;; offset++)
			seek(offset);
	}
	sit_out_phase("untraced");
	must(ptrace(PTRACE_SEIZE, child, 0, PTRACE_O_TRACESYSGOOD), "PTRACE_SEIZE");
	must(ptrace(PTRACE_INTERRUPT, child, 0, 0), "PTRACE_INTERRUPT");
	must(waitpid(child, NULL, 0), "waitpid");
	last = next_seek(child);
	begin_phase("traced");
	for (int calls = 0; !told || calls < RUN_UP; calls++) {
		long offset = next_seek(child);

		unseen += offset - last - 1;
		last = offset;
	}
	printf("%ld calls went unseen\n", unseen);
	must(ptrace(PTRACE_DETACH, child, 0, 0), "PTRACE_DETACH");
	sit_out_phase("untraced again");
	kill(child, SIGKILL);
	must(waitpid(child, NULL, 0), "waitpid");
}
