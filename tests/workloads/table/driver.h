/* SPDX-License-Identifier: MIT */
#ifndef DRIVER_H
#define DRIVER_H

#include <stdbool.h>

#include "../../guest/module/table/abi.h"

#define MAX_TASKS 64
/* For what emulated CPUs get to in their own time. */
#define PATIENCE_S 90
#define BIT(event) (1U << (event))

struct options {
	unsigned int until, never; /* events */
	const char *stranger;
	int guests, signal, linger;
	bool endless;
};

int race(const struct options *options, int count, char **roles);
int scene(const struct options *options, int count, char **words);

/* Exits with the message and the names of @events, if there are any. */
void fail_on(unsigned int events, const char *message);

int open_table(void);
void copy_name(char name[TABLE_NAME_BYTES], const char *text);
double now_s(void);
/* Zeroed, and shared with child processes. */
void *shared_memory(unsigned long bytes);
bool pin_to(int cpu);
/* Makes the calling thread, and those that it starts, differ from the others in one respect. */
void become_stranger(const char *respect);

#endif
