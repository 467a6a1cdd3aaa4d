// SPDX-License-Identifier: MIT
/* Sets up the tasks that call the module. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

#define NOBODY 65534
/* tests/guest/identity.sh makes it. */
#define OTHER_CGROUP "/sys/fs/cgroup/stranger/cgroup.threads"

int open_table(void)
{
	int fd = open("/sys/kernel/debug/locktune_table/ioctl", O_RDWR);

	if (fd < 0)
		err(2, "is locktune_table loaded?");
	return fd;
}

void copy_name(char name[TABLE_NAME_BYTES], const char *text)
{
	snprintf(name, TABLE_NAME_BYTES, "%s", text ?: "");
}

double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

void *shared_memory(unsigned long bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(2, "mmap");
	return memory;
}

bool pin_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return !sched_setaffinity(0, sizeof(set), &set);
}

/* glibc's own setresuid() and setresgid() would change every thread. */
void become_stranger(const char *respect)
{
	long failed;

	if (!strcmp(respect, "uid"))
		failed = syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY);
	else if (!strcmp(respect, "credentials"))
		failed = syscall(SYS_setresgid, NOBODY, NOBODY, NOBODY);
	else if (!strcmp(respect, "files"))
		failed = unshare(CLONE_FILES);
	else if (!strcmp(respect, "namespaces"))
		failed = unshare(CLONE_NEWUTS);
	else if (!strcmp(respect, "cgroup"))
		failed = write(open(OTHER_CGROUP, O_WRONLY), "0", 1) != 1;
	else if (!strcmp(respect, "mempolicy"))
		failed = syscall(SYS_set_mempolicy, MPOL_BIND, &(unsigned long){ 1 }, 2);
	else if (!strcmp(respect, "mm"))
		failed = false; /* The caller has forked. */
	else
		errx(2, "a stranger cannot differ in %s", respect);
	if (failed)
		err(2, "becoming a stranger in %s", respect);
}
