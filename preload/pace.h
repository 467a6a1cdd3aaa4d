/* SPDX-License-Identifier: MIT */
/*
 * Threads that do next to nothing between two sections gain nothing from running side by side,
 * and lose by moving the data each time. One that keeps coming straight back therefore lets the
 * holder run on for a while before it queues. No other thread ever waits for this.
 *
 * Only the few sections and gaps that follow a wait are timed.
 */
#ifndef PACE_H
#define PACE_H

#include "user_platform.h"

#ifndef STAND_BACK_NS
#define STAND_BACK_NS 8000
#endif
/* A gap is short below half of a section that had to fetch its data, within these limits. */
#ifndef SHORT_GAP_MIN_NS
#define SHORT_GAP_MIN_NS 200
#endif
#ifndef SHORT_GAP_MAX_NS
#define SHORT_GAP_MAX_NS 1000
#endif
#define HASTY_AFTER 8
#define GAPS_TIMED 3

struct pace {
	unsigned long entered_ns; /* 0 unless a section is being timed */
	unsigned long left_ns;	  /* 0 unless a gap is */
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

	if (gap > SHORT_GAP_MIN_NS && gap > pace->short_gap_ns)
		pace->short_gaps = 0;
	else if (pace->short_gaps < HASTY_AFTER)
		pace->short_gaps++;
	pace->left_ns = 0;
}

static inline bool pace_is_hasty(const struct pace *pace)
{
	return pace->short_gaps == HASTY_AFTER;
}

/* At the start of a wait. Returns whether the thread stood back. */
static inline bool pace_stand_back(struct pace *pace)
{
	pace->waits++;
	pace->gaps_to_time = GAPS_TIMED;
	if (!pace_is_hasty(pace))
		return false;
	for (unsigned long started = rough_ns(); ns_since(started) < STAND_BACK_NS;)
		cpu_relax();
	return true;
}

/* At the end of a wait, if the thread runs the section itself. */
static inline void pace_enter(struct pace *pace)
{
	pace->entered_ns = settled_ns();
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
		pace->short_gap_ns = section_ns / 2 < SHORT_GAP_MAX_NS ? section_ns / 2 : SHORT_GAP_MAX_NS;
		pace->entered_ns = 0;
	}
	return section_ns;
}

#endif
