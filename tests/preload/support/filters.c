// SPDX-License-Identifier: MIT
#include "support.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static struct sock_fprog *make_filter(const int *calls, unsigned int listed, unsigned int others)
{
	static struct sock_filter code[64];
	static struct sock_fprog filter = { .filter = code };
	int length = 0;

	code[length++] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
	for (; *calls >= 0; calls++) {
		code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, *calls, 0, 1);
		code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, listed);
	}
	code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, others);
	filter.len = length;
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return &filter;
}

struct sock_fprog *filter_allowing(const int *calls)
{
	return make_filter(calls, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

struct sock_fprog *filter_forbidding(const int *calls)
{
	return make_filter(calls, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
}

void install_filter(struct sock_fprog *filter)
{
	OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, filter));
}
