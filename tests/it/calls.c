// SPDX-License-Identifier: MIT
/*
 * Two processes of two threads each, which call pread for a while.
 * usage: calls short|long|sleepy|filtered SECONDS
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *mode;
static int zero;

/* The test finds the site by these bytes: a syscall, and a no-op that nothing else has. */
__attribute__((noinline, noclone)) static void read_a_byte(void)
{
	register long offset __asm__("r10") = 0;
	long result = SYS_pread64;
	char byte;

	__asm__ volatile("syscall; nopl 0x45544953(%%rax)"
			 : "+a"(result)
			 : "D"(zero), "S"(&byte), "d"(1), "r"(offset)
			 : "rcx", "r11", "memory");
	if (result != 1)
		abort();
}

static void *call(void *unused)
{
	long steps = strcmp(mode, "long") ? 0 : 200000;
	int sleepy = !strcmp(mode, "sleepy");

	for (;;) {
		read_a_byte();
		for (long i = 0; i < steps; i++)
			__asm__ volatile("");
		if (sleepy)
			poll(NULL, 0, 1);
	}
	return unused;
}

int main(int argc, char **argv)
{
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	pthread_t thread;

	zero = open("/dev/zero", O_RDONLY);
	if (argc != 3 || zero < 0)
		return 2;
	mode = argv[1];
	if (!strcmp(mode, "filtered") &&
	    (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	     prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 1, &allow })))
		return 1;
	if (fork() < 0 || pthread_create(&thread, NULL, call, NULL) || pthread_create(&thread, NULL, call, NULL))
		return 1;
	usleep(atof(argv[2]) * 1e6);
	wait(NULL);
	return 0;
}
