/* SPDX-License-Identifier: MIT */
/* Finds the caller of a function of the program's, which need not have a frame pointer. */
#ifndef FRAMES_H
#define FRAMES_H

#include <stdbool.h>
#include <stdint.h>

/* Where a function's return address is, at one place in it: just below a register plus an offset. */
struct frame_rule {
	uint32_t offset;
	bool uses_frame_pointer; /* Otherwise the register is the stack pointer. */
};

/* Reads the rule for the call that returns to @site from the unwind tables of its file. */
bool frame_rule_at(const void *site, struct frame_rule *rule);

#endif
