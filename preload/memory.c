/* SPDX-License-Identifier: MIT */
#include "memory.h"

#include <sys/mman.h>

#include "user_platform.h"
#include "waiter.h"

#define LINE_BYTES 64

static struct arena {
	unsigned long used;
	char bytes[] LT_OWN_LINE;
} *arena;

static unsigned long arena_bytes;

void *map_memory(unsigned long bytes)
{
	long address = sys(mmap, 0, bytes, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);

	return address < 0 ? NULL : (void *)address;
}

void *zalloc_per_process(unsigned long bytes)
{
	void *memory = map_memory(bytes);

	/* Unlike an atfork handler, this comes before the program's own, and covers _Fork(). */
	if (!memory || sys(madvise, memory, bytes, MADV_WIPEONFORK))
		return NULL;
	/* Most of it is never touched, and a huge page would make it resident all the same. */
	sys(madvise, memory, bytes, MADV_NOHUGEPAGE);
	return memory;
}

bool arena_init(unsigned long bytes)
{
	arena = zalloc_per_process(sizeof(*arena) + bytes);
	arena_bytes = bytes;
	return arena;
}

void *lt_zalloc(unsigned long bytes)
{
	unsigned long size = (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES, start;

	do {
		start = load(arena->used);
		if (size > arena_bytes - start)
			return NULL;
	} while (!__sync_bool_compare_and_swap(&arena->used, start, start + size));
	return arena->bytes + start;
}
