// SPDX-License-Identifier: MIT
/*
 * Stands in for the parts of the library that deal with a real process. This one has no signals,
 * no seccomp filter, no hazard and no real-time thread, and its one lock needs no name.
 */
#include <err.h>
#include <string.h>

#include "hazards.h"
#include "measure.h"
#include "names.h"
#include "objects.h"
#include "scheduling.h"
#include "selectors.h"
#include "signals.h"
#include "slice.h"
#include "system.h"

struct segment *segment;
long tid_offset = 1;
bool locks_are_foreign, sites_have_callers, uses_real_time;
const void *extended_lock;
uint64_t handled_signals;

static struct lt_word *optional_callers;

static int stock_init(pthread_mutex_t *mutex, const pthread_mutexattr_t *attributes)
{
	return 0;
}

static int stock_lock(pthread_mutex_t *mutex)
{
	return simulated_clocklock(mutex, CLOCK_MONOTONIC, NULL);
}

void *glibc_find(struct glibc_function *function)
{
	static const struct {
		const char *name;
		void *address;
	} known[] = {
		{ "library_mutex_init", stock_init },
		{ "library_mutex_lock", stock_lock },
		/* These serve only the mutex that shows a thread to be alive, which nobody waits for. */
		{ "pthread_mutexattr_init", pthread_mutexattr_init },
		{ "pthread_mutexattr_setrobust", pthread_mutexattr_setrobust },
		{ "pthread_mutex_trylock", pthread_mutex_trylock },
	};

	for (size_t i = 0; i < sizeof(known) / sizeof(*known); i++)
		if (!strcmp(function->name, known[i].name))
			return function->address = known[i].address;
	errx(1, "%s is not simulated", function->name);
}

void *map_memory(unsigned long bytes)
{
	return arena_alloc("an ephemeral stack", bytes);
}

void *zalloc_per_process(unsigned long bytes)
{
	return arena_alloc("the library's tables", bytes);
}

void *lt_zalloc(unsigned long bytes)
{
	return arena_alloc("a queue", bytes);
}

struct lt_word *optional_calls_begin(void)
{
	return optional_callers = optional_callers ?: lt_zalloc(sizeof(*optional_callers));
}

enum activity activity_of(int tid)
{
	return is_asleep(tid) ? ACTIVITY_STOPPED : ACTIVITY_RUNNING;
}

long cpu_time_of(int tid)
{
	return -1;
}

struct stack_range own_stack(void)
{
	return (struct stack_range){ 1, UINTPTR_MAX };
}

/* The one rule names every lock. */
const struct rule *rule_for(const char *name)
{
	return segment->rules;
}

bool name_variable(const void *address, char name[PLACE_BYTES])
{
	return strcpy(name, "simulated");
}

const struct object *object_of(const struct link_map *map)
{
	static const struct object object;

	return &object;
}

bool arena_init(unsigned long bytes) { return true; }
bool signals_protect(void) { return true; }
bool is_filtered(void) { return false; }
bool thread_is_real_time(struct thread *thread) { return false; }
const char *optional_calls_obstacle(void) { return NULL; }
const char *delegation_hazard(void) { return NULL; }
const char *unasked_delegation_hazard(void) { return NULL; }
const char *combining_hazard(struct thread *thread) { return NULL; }
const char *single_threaded_flag = "";
struct link_map *object_at(const void *address) { return NULL; }
struct site_pair site_calls(unsigned long site) { return (struct site_pair){ 0 }; }
void optional_calls_end(struct lt_word *callers) {}
void objects_publish(void) {}
void publish_hazard(void) {}
void mask_unblock(struct thread *thread, uint64_t signals, const void *frame) {}
void mask_restore(struct thread *thread) {}
void slice_extend_for(const void *lock) {}
void slice_extend_for_none(void) {}

/* Nothing in a simulation leads to these. */
#define NEVER(declaration) \
	declaration \
	{ \
		errx(1, "%s is not simulated", __func__); \
	}

NEVER(void say(const char *words[3]))
NEVER(void note_hazard(const char *reason))
NEVER(void note_unseen(const char *reason))
NEVER(bool name_location(const void *address, char name[PLACE_BYTES]))
NEVER(unsigned long site_with_caller(void *const *frame))
NEVER(void signals_recall(struct thread *combiner, enum cause cause))
NEVER(void signals_deliver_held(struct thread *self))
NEVER(void slice_request(void))
NEVER(void slice_finish(void))
NEVER(int measure_wait(struct wait *wait, bool exclusive))
NEVER(void measure_arrival(struct meter *meter, void *lock))
NEVER(void measure_hold_begins(struct meter *meter, struct queue_entry *entry))
NEVER(void measure_hold_ends(struct meter *meter, struct queue_entry *entry, void *lock, const struct lock_type *type))
