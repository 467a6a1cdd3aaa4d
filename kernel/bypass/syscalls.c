// SPDX-License-Identifier: GPL-2.0-only
/*
 * The system calls that may be part of a chain. None changes the caller's
 * registers, mappings, signal handlers or filters, or makes a new task.
 */
#include <linux/nospec.h>
#include <linux/socket.h>

#include <asm/unistd.h>

#include "bypass.h"

enum {
	UNCHAINED,
	CHAINED,
	RESTARTABLE,	/* chained, and has had no effect yet while it sleeps interruptibly */
};

static const u8 kinds[NR_syscalls] = {
	[__NR_read] = RESTARTABLE,
	[__NR_readv] = RESTARTABLE,
	[__NR_pread64] = RESTARTABLE,
	[__NR_preadv] = RESTARTABLE,
	[__NR_preadv2] = RESTARTABLE,
	[__NR_recvfrom] = RESTARTABLE,
	[__NR_recvmsg] = RESTARTABLE,
	[__NR_recvmmsg] = CHAINED,
	[__NR_getdents64] = CHAINED,
	[__NR_getrandom] = CHAINED,

	[__NR_write] = CHAINED,
	[__NR_writev] = CHAINED,
	[__NR_pwrite64] = CHAINED,
	[__NR_pwritev] = CHAINED,
	[__NR_pwritev2] = CHAINED,
	[__NR_sendto] = CHAINED,
	[__NR_sendmsg] = CHAINED,
	[__NR_sendmmsg] = CHAINED,
	[__NR_sendfile] = CHAINED,

	[__NR_epoll_wait] = RESTARTABLE,
	[__NR_epoll_pwait] = RESTARTABLE,
	[__NR_epoll_ctl] = CHAINED,
	[__NR_poll] = RESTARTABLE,
	[__NR_ppoll] = RESTARTABLE,
	[__NR_accept] = RESTARTABLE,
	[__NR_accept4] = RESTARTABLE,
	[__NR_getsockopt] = CHAINED,
	[__NR_setsockopt] = CHAINED,
	[__NR_shutdown] = CHAINED,

	[__NR_open] = CHAINED,
	[__NR_openat] = CHAINED,
	[__NR_close] = CHAINED,
	[__NR_lseek] = CHAINED,
	[__NR_stat] = CHAINED,
	[__NR_lstat] = CHAINED,
	[__NR_fstat] = CHAINED,
	[__NR_newfstatat] = CHAINED,
	[__NR_statx] = CHAINED,

	[__NR_getpid] = CHAINED,
	[__NR_getppid] = CHAINED,
	[__NR_gettid] = CHAINED,
	[__NR_getuid] = CHAINED,
	[__NR_geteuid] = CHAINED,
	[__NR_getgid] = CHAINED,
	[__NR_getegid] = CHAINED,
	[__NR_clock_gettime] = CHAINED,
	[__NR_gettimeofday] = CHAINED,
};

static unsigned int kind_of(unsigned long nr)
{
	return nr < NR_syscalls ? kinds[array_index_nospec(nr, NR_syscalls)] : UNCHAINED;
}

/**
 * ub_is_chainable() - Test whether a system call may be part of a chain.
 * @nr: The call's number, which may be out of range.
 *
 * Return: True if it may.
 */
bool ub_is_chainable(unsigned long nr)
{
	return kind_of(nr) != UNCHAINED;
}

/**
 * ub_is_restartable() - Test whether a sleeping call can be interrupted and made again.
 * @regs: The user registers that hold the call.
 *
 * Return: True if the program could not tell that this happened.
 */
bool ub_is_restartable(const struct pt_regs *regs)
{
	unsigned int nr = regs->orig_ax;

	if ((nr == __NR_recvfrom && regs->r10 & MSG_WAITALL) ||
	    (nr == __NR_recvmsg && regs->dx & MSG_WAITALL))
		return false;
	return kind_of(nr) == RESTARTABLE;
}
