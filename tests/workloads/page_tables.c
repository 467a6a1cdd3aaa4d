// SPDX-License-Identifier: MIT
/*
 * Writes to one page in each of many page tables, and keeps them until SIGTERM.
 *
 * usage: page_tables COUNT
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "must.h"

/* The bytes that one page table maps. */
#define SPAN (2L << 20)

int main(int argc, char **argv)
{
	long bytes = argc == 2 ? atol(argv[1]) * SPAN : 0;
	volatile char *area;
	sigset_t term;

	if (bytes <= 0)
		errx(2, "usage: page_tables COUNT");
	area = (char *)must((long)mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
				       -1, 0), "mmap");
	must(madvise((void *)area, bytes, MADV_NOHUGEPAGE), "madvise");
	for (long offset = 0; offset < bytes; offset += SPAN)
		area[offset] = 1;

	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	sigprocmask(SIG_BLOCK, &term, NULL);
	must(sigwaitinfo(&term, NULL), "sigwaitinfo");
	return 0;
}
