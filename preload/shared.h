/* SPDX-License-Identifier: MIT */
/* How the library reports to locktune, through the segment, and to the user, on stderr. */
#ifndef SHARED_H
#define SHARED_H

#include "glibc.h"
#include "segment.h"

extern HIDDEN struct segment *segment;

/* This is why the helpers that a service runs as root have no segment. It is no cause for a warning. */
extern HIDDEN const char not_for_root[];

/* Returns why there is no segment. If it returns NULL, the caller must close *@file. */
const char *segment_map(const char *path, int *file);
/* Keeps locktune from removing the segment while this process maps it. */
void segment_hold(int file);

/* Returns the policy of the locks that no rule names. */
static inline enum policy default_policy(void)
{
	uint32_t policy = load(segment->settings.policy);

	return policy < POLICIES && !segment->settings.measuring ? policy : POLICY_STOCK;
}

/* Does nothing if the note already has a text. */
void note_once(struct note *note, const char *text);

static inline const char *note_text(struct note *note)
{
	return __atomic_load_n(&note->state, __ATOMIC_ACQUIRE) == NOTE_READY ? note->text : NULL;
}

/* Tells locktune why some of this process's waits are neither counted nor tuned. */
void note_unseen(const char *reason);

/* Writes a line to stderr, unless that could do harm. It takes up to three strings. */
#define SAY(...) say((const char *[3]){ __VA_ARGS__ })
void say(const char *words[3]);

/* Anything that a terminal or a plan might not carry becomes '?'. */
static inline char printable(char letter)
{
	return letter >= ' ' && letter <= '~' ? letter : '?';
}

/* Returns the last part of the name by which the program was started, made printable. */
const char *program_name(void);

#endif
