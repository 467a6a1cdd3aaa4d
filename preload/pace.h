/* SPDX-License-Identifier: MIT */
/*
 * Threads that do next to nothing between two sections gain nothing from running side by side,
 * and lose by moving the data each time. One that keeps coming straight back therefore lets the
 * holder run on for a while before it queues. No other thread ever waits for this.
 *
 * Only a few gaps after a wait are timed, and while they are long, only after some waits.
 */
#ifndef PACE_H
#define PACE_H

#include "user_platform.h"

#define STAND_BACK_NS 8000
/* A gap is short below most of a section that had to fetch its data, within these limits. */
#define SHORT_GAP_MIN_NS 90
#define SHORT_GAP_MAX_NS 1000
#define LONG_GAP_NS 4000
#define HASTY_AFTER 8
#define GAPS_TIMED 3
#define TIMED_EVERY 8

struct pace {
	unsigned long entered_ns; /* 0 unless a section is being timed */
	unsigned long left_ns;	  /* 0 unless a gap is */
	unsigned short gap_ns;	  /* a running mean */
	unsigned short short_gap_ns;
	unsigned char short_gaps; /* in a row */
	unsigned char gaps_to_time;
	unsigned char waits; /* wraps */
};

static inline void pace_arrive(struct pace *pace)
{
	if (likely(!pace->left_ns))
		return;

	long gap = ns_since(pace->left_ns);

	if (gap > 0)
		pace->gap_ns = (3 * pace->gap_ns + at_most(gap, LONG_GAP_NS)) / 4;
	if (gap > SHORT_GAP_MIN_NS && gap > pace->short_gap_ns)
		pace->short_gaps = pace->gaps_to_time = 0;
	else if (pace->short_gaps < HASTY_AFTER)
		pace->short_gaps++;
	pace->left_ns = 0;
}

static inline bool pace_is_hasty(const struct pace *pace)
{
	return pace->short_gaps == HASTY_AFTER;
}

static inline bool pace_is_timing(const struct pace *pace)
{
	return pace->gaps_to_time || pace->left_ns;
}

/* Returns whether what follows this wait will be timed, for which the lock must be watched. */
static inline bool pace_begin_wait(struct pace *pace)
{
	bool timed = ++pace->waits % TIMED_EVERY == 0 || pace->short_gaps;

	pace->gaps_to_time = timed ? GAPS_TIMED : 0;
	return timed;
}

static inline void pace_stand_back(const struct pace *pace)
{
	if (pace_is_hasty(pace))
		for (unsigned long started = rough_ns(); ns_since(started) < STAND_BACK_NS;)
			cpu_relax();
}

/* At the end of a wait, if the thread runs the section itself. */
static inline void pace_enter(struct pace *pace)
{
	pace->entered_ns = pace->gaps_to_time ? settled_ns() : 0;
}

/* A guest's way home, with its stack in another cache, is no part of its gap. */
static inline void pace_discount(struct pace *pace, unsigned long ns)
{
	if (pace->left_ns)
		pace->left_ns += ns;
}

/* After an unlock. Returns how long the section took, or 0 if it was not timed. */
static inline unsigned long pace_leave(struct pace *pace)
{
	unsigned long section_ns = 0;

	if (likely(!pace->gaps_to_time))
		return 0;
	pace->gaps_to_time--;
	pace->left_ns = settled_ns();
	if (pace->entered_ns) {
		section_ns = pace->left_ns - pace->entered_ns;
		pace->short_gap_ns += at_most(section_ns * 3 / 4, SHORT_GAP_MAX_NS);
		pace->short_gap_ns /= 2;
		pace->entered_ns = 0;
	}
	return section_ns;
}

#endif
