/* SPDX-License-Identifier: MIT */
/* The library's memory. It is mapped at start-up, since a seccomp filter may forbid that later. */
#ifndef MEMORY_H
#define MEMORY_H

#include <stdbool.h>

#define PAGE_BYTES 4096UL

/* Returns zeroed pages, or NULL. It makes a system call. */
void *map_memory(unsigned long bytes);
/* Does the same, but a forked child finds the pages zeroed again. */
void *zalloc_per_process(unsigned long bytes);

/* Reserves the address space that lt_zalloc() hands out, and never takes back. */
bool arena_init(unsigned long bytes);

#endif
