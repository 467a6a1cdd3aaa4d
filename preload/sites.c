/* SPDX-License-Identifier: MIT */
#include "sites.h"

#include "frames.h"
#include "objects.h"

#define RULE_BITS 12
#define PAIR_BITS 14
#define PROBES 16
#define MAX_FRAME_BYTES (1 << 20)

#define FRAME_POINTER_BIT 1
#define NO_RULE 0

bool sites_have_callers;

/* A cache of frame rules. An entry is call << 16 | offset | FRAME_POINTER_BIT. */
static uint64_t rules[1 << RULE_BITS];

static struct {
	uint64_t hash;
	struct site_pair calls;
} pairs[1 << PAIR_BITS];

static uint64_t mix(uint64_t value)
{
	return value * 0x9e3779b97f4a7c15;
}

static uint16_t packed_rule(const void *call)
{
	uint64_t *slot = &rules[mix((uintptr_t)call) >> (64 - RULE_BITS)], entry = load(*slot);
	struct frame_rule rule;

	if (entry >> 16 == (uintptr_t)call)
		return entry;
	entry = (uintptr_t)call << 16;
	if (frame_rule_at(call, &rule) && rule.offset % sizeof(void *) == 0)
		entry |= rule.offset | rule.uses_frame_pointer * FRAME_POINTER_BIT;
	/* Another file can later be loaded at the address of one that has been unloaded. */
	if (object_of(object_at(call))->is_permanent)
		store(*slot, entry);
	return entry;
}

/* A frame starts with the caller's frame pointer, and the return address follows. */
static const void *outer_call_of(void *const *frame)
{
	uintptr_t stack = (uintptr_t)(frame + 2);
	uint16_t rule = packed_rule(frame[1]);
	uintptr_t base = rule & FRAME_POINTER_BIT ? (uintptr_t)frame[0] : stack;
	uintptr_t place = base + (rule & ~FRAME_POINTER_BIT) - sizeof(void *);

	return rule != NO_RULE && place - stack < MAX_FRAME_BYTES ? *(void **)place : NULL;
}

unsigned long site_with_caller(void *const *frame)
{
	struct site_pair calls = { frame[1], outer_call_of(frame) };
	uint64_t hash = mix(mix((uintptr_t)calls.call) ^ (uintptr_t)calls.outer_call) | 1;

	for (int probe = 0; calls.outer_call && probe < PROBES; probe++) {
		__auto_type pair = &pairs[((hash >> (64 - PAIR_BITS)) + probe) % (1 << PAIR_BITS)];
		uint64_t found = load(pair->hash) ?: __sync_val_compare_and_swap(&pair->hash, 0, hash);

		if (found && found != hash)
			continue;
		/* Racing threads write the same values, so none has to wait for another. */
		if (!__atomic_load_n(&pair->calls.call, __ATOMIC_ACQUIRE)) {
			store(pair->calls.outer_call, calls.outer_call);
			__atomic_store_n(&pair->calls.call, calls.call, __ATOMIC_RELEASE);
		}
		return (uintptr_t)pair;
	}
	return (uintptr_t)calls.call;
}

struct site_pair site_calls(unsigned long site)
{
	uintptr_t address = site & ~INIT_SITE, index = (address - (uintptr_t)pairs) / sizeof(*pairs);

	if (index >= 1 << PAIR_BITS)
		return (struct site_pair){ (void *)address, NULL };
	return (struct site_pair){ load(pairs[index].calls.call), load(pairs[index].calls.outer_call) };
}
