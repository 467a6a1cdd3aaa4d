/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A lookahead lists the next waiters of a wait set in ring order, so that a combiner can prefetch
 * what it will need of them. It grows by one word of the set at a time.
 *
 * It can claim a word's waiters all at once, as it reads the word. That saves an atomic
 * operation for each waiter, and the wait for earlier stores that comes with one. But a claimed
 * waiter cannot leave, so this is only for waiters that neither sleep nor see signals. Otherwise
 * the list holds mere hints, and each waiter is claimed when its turn has come.
 */
#ifndef LT_LOOKAHEAD_H
#define LT_LOOKAHEAD_H

#include "parameters.h"
#include "wait_set.h"

#ifndef LOOKAHEAD_SLOTS
#define LOOKAHEAD_SLOTS LT_MAX_BATCH
#endif

/**
 * struct lookahead - The next waiters of a wait set.
 * @size: The number of slots in the set.
 * @slot: The slot at which the search for more waiters starts.
 * @claims_early: Whether waiters are claimed as soon as they are listed.
 * @listed: The number of entries in @slots.
 * @passed: How many of those have had their turn.
 * @slots: The waiters' slots.
 *
 * Its user sets the first three fields, and zeroes the others.
 */
struct lookahead {
	unsigned int size;
	unsigned int slot;
	bool claims_early;
	unsigned int listed;
	unsigned int passed;
	unsigned short slots[LOOKAHEAD_SLOTS];
};

/* Returns the lowest @count bits that are set in @bits. */
static inline unsigned long lookahead_lowest(unsigned long bits, unsigned int count)
{
	unsigned long rest = bits;

	while (rest && count--)
		rest &= rest - 1;
	return bits ^ rest;
}

/**
 * lookahead_extend() - List the waiters of the next word round the ring that has any.
 * @ahead: The lookahead.
 * @set: Its wait set.
 * @most: The most entries that the list may then have, which is more than it has.
 */
static inline void lookahead_extend(struct lookahead *ahead, struct wait_set *set, unsigned int most)
{
	unsigned int base, listed = ahead->listed;
	/* Hints that went round the ring would name the same waiters again. */
	bool may_wrap = ahead->claims_early || ahead->passed == listed;
	unsigned long bits;

	if (!may_wrap && !ahead->slot)
		return;
	/* Reading a word and then claiming in it would otherwise take two transfers. */
	if (ahead->claims_early)
		lt_prefetch_write(wait_set_word(set, ahead->slot));
	do {
		base = ahead->slot;
		bits = wait_set_scan(set, ahead->size, &base);
		if (!bits && ahead->slot && may_wrap) {
			base = 0;
			bits = wait_set_scan(set, ahead->size, &base);
		}
		if (!bits)
			return;
		bits = lookahead_lowest(bits, most - listed);
		if (ahead->claims_early)
			bits &= lt_fetch_clear(wait_set_word(set, base), bits);
	} while (!bits);

	for (; bits; bits &= bits - 1)
		ahead->slots[listed++] = base + lt_lowest_bit(bits);
	ahead->listed = listed;
	/* Those who join this word from now on wait for the next lap, so it is fetched only once. */
	ahead->slot = (listed < most ? base + LT_WORD_BITS : ahead->slots[listed - 1] + 1U) % ahead->size;
	lt_prefetch_write(wait_set_word(set, ahead->slot));
}

/**
 * lookahead_claim() - Give the next listed waiter its turn.
 * @ahead: A lookahead that has such a waiter.
 * @set: Its wait set.
 *
 * Return: A claimed waiter, to which the caller must give a verdict, or NULL if it has left.
 */
static inline struct lt_waiter *lookahead_claim(struct lookahead *ahead, struct wait_set *set)
{
	unsigned int slot = ahead->slots[ahead->passed++];

	return ahead->claims_early || wait_set_try_claim(set, slot) ? wait_set_waiter(set, slot) : NULL;
}

/**
 * lookahead_release() - Drop the waiters that have not had their turn. Claimed ones retry.
 * @ahead: The lookahead. Its search goes back to the first of them.
 * @set: Its wait set.
 */
static inline void lookahead_release(struct lookahead *ahead, struct wait_set *set)
{
	if (ahead->passed < ahead->listed)
		ahead->slot = ahead->slots[ahead->passed];
	while (ahead->claims_early && ahead->passed < ahead->listed)
		waiter_tell_awake(lookahead_claim(ahead, set), VERDICT_RETRY);
	ahead->passed = ahead->listed;
}

#endif /* LT_LOOKAHEAD_H */
