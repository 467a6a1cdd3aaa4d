// SPDX-License-Identifier: MIT
/* Installs a filter with its own syscall instruction, which the library cannot see. */
#include "load.h"

#include <linux/seccomp.h>

CASE(unseen_filter)
{
	struct sock_fprog *filter = filter_allowing((const int[]){ BARE_CALLS, -1 });
	long result;

	start_load();
	await_load();
	__asm__ volatile("mov %1, %%eax; syscall"
			 : "=&a"(result)
			 : "i"(SYS_seccomp), "D"(SECCOMP_SET_MODE_FILTER), "S"(SECCOMP_FILTER_FLAG_TSYNC), "d"(filter)
			 : "rcx", "r11", "memory");
	OK(result);
	finish_load();
}
