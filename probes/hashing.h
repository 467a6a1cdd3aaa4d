/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Hash tables on top of array maps. A hash map takes a spinlock, which a probe
 * must not do inside the scheduler or inside a spinlock's slow path.
 */
#ifndef HASHING_H
#define HASHING_H

#include "libbpf.h"

/* The number of neighbouring slots in which a key may lie. */
#define PROBES		8

static __always_inline __u64 mix(__u64 value)
{
	return value * 0x9e3779b97f4a7c15ULL;
}

static __always_inline __u32 index_of(__u64 hash, __u32 step, __u32 bits)
{
	return ((hash >> (64 - bits)) + step) & ((1 << bits) - 1);
}

static __always_inline void *slot(void *map, __u64 hash, __u32 step, __u32 bits)
{
	__u32 index = index_of(hash, step, bits);

	return bpf_map_lookup_elem(map, &index);
}

#define only_entry(map)	slot(map, 0, 0, 1)

#endif /* HASHING_H */
