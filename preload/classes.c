/* SPDX-License-Identifier: MIT */
#include "classes.h"

#include <sched.h>
#include <string.h>

#include "names.h"
#include "queues.h"
#include "selectors.h"

#define KNOWN_BITS 16
#define KNOWN_PROBES 32

/* A cache of the addresses already named. An entry is address << 16 | kind << 14 | class. */
static uint64_t known[1 << KNOWN_BITS];

_Static_assert(MAX_CLASSES <= 1 << 14, "a class must fit in known[]");

struct place current_place(void)
{
	struct place place = segment->places[(unsigned int)sched_getcpu() % MAX_CPUS];

	/* These become indices, and a less trusted process of the program can write to them. */
	return likely(place.position < ring_size && place.node < node_count) ? place : (struct place){ 0 };
}

static unsigned int class_named(const char *name, enum kind kind, const void *place)
{
	uint64_t hash = 0xcbf29ce484222325 + kind; /* FNV-1a */

	for (const char *letter = name; *letter; letter++)
		hash = (hash ^ *letter) * 0x100000001b3;
	hash |= 1;

	for (unsigned int step = 0; step < MAX_CLASSES - 1; step++) {
		unsigned int index = 1 + (hash / 2 + step) % (MAX_CLASSES - 1);
		struct lock_class *class = &segment->classes[index];
		uint64_t found = __sync_val_compare_and_swap(&class->hash, 0, hash);

		if (found && found != hash)
			continue;
		/* Racing threads write the same bytes, so none has to wait for another. */
		if (!__atomic_load_n(&class->ready, __ATOMIC_ACQUIRE)) {
			strcpy(class->name, name);
			class->kind = kind;
			class->build = object_of(object_at(place))->build;
			__atomic_store_n(&class->ready, 1, __ATOMIC_RELEASE);
		}
		return index;
	}
	return 0;
}

/* The site of a first lock can differ between runs, so a fixed address is the better name. */
static unsigned int class_by_naming(const void *lock, enum kind kind, unsigned long site)
{
	struct site_pair calls = site_calls(site);
	char name[NAME_BYTES];

	if (name_variable(lock, name) || (!(site & INIT_SITE) && name_location(lock, name)))
		return class_named(name, kind, lock);
	if (!name_location(calls.call, name))
		return 0;

	char *end = name + strlen(name);

	if (!calls.outer_call || !name_location(calls.outer_call, stpcpy(end, FROM)))
		*end = '\0';
	return class_named(name, kind, calls.call);
}

static unsigned int class_index(const void *lock, enum kind kind, unsigned long site)
{
	uint64_t key = (object_at(lock) ? (unsigned long)lock : site) << 2 | kind;
	uint64_t start = key * 0x9e3779b97f4a7c15 >> (64 - KNOWN_BITS);

	for (int probe = 0; probe < KNOWN_PROBES; probe++) {
		uint64_t *slot = &known[(start + probe) % (1 << KNOWN_BITS)];
		uint64_t entry = __atomic_load_n(slot, __ATOMIC_ACQUIRE);

		if (!entry) {
			entry = key << 14 | class_by_naming(lock, kind, site);
			__sync_bool_compare_and_swap(slot, 0, entry);
		}
		if (entry >> 14 << 14 == key << 14)
			return entry % (1 << 14);
	}
	return 0;
}

struct lock_class *class_of(const void *lock, enum kind kind, unsigned long site)
{
	struct lock_class *class = &segment->classes[class_index(lock, kind, site)];

	if (unlikely(!load(class->ready))) {
		strcpy(class->name, "(unnamed)");
		__atomic_store_n(&class->ready, 1, __ATOMIC_RELEASE);
	}
	return class;
}

enum policy class_choose_policy(struct lock_class *class, uint32_t generation)
{
	const struct rule *rule = class == segment->classes ? NULL : rule_for(class->name);
	uint32_t policy = rule ? rule->policy : load(segment->settings.policy);
	struct lt_parameters parameters = rule ? rule->parameters : (struct lt_parameters){ 0 };

	store(class->rule, rule ? rule - segment->rules + 1 : 0);
	store(class->parameters.batch, parameters.batch);
	store(class->parameters.spin_ns, parameters.spin_ns);
	store(class->parameters.prefetch_lines, parameters.prefetch_lines);
	if (policy >= POLICIES || segment->settings.measuring)
		policy = POLICY_STOCK;
	/* If the rules were changing meanwhile, a later generation follows. */
	store(class->choice, generation << 8 | policy);
	return policy;
}

void class_fall_back(struct lock_class *class, const char *reason)
{
	uint32_t generation = load(segment->settings.generation), rule = load(class->rule) - 1;

	if (load(class->fallen_back) == generation)
		return;
	strncpy(class->fallback_reason, reason, REASON_BYTES - 1);
	store(class->penalty, 0);
	if (__atomic_exchange_n(&class->fallen_back, generation, __ATOMIC_RELEASE) != generation)
		SAY(rule < MAX_RULES ? segment->rules[rule].name : class->name, " falls back to stock: ", reason);
}

void class_stop_combining(struct lock_class *class, const char *reason)
{
	uint32_t generation = load(segment->settings.generation);

	if (load(class->forwent_delegation) == generation || load(class->fallen_back) == generation)
		return;
	strncpy(class->fallback_reason, reason, REASON_BYTES - 1);
	store(class->penalty, 0);
	__atomic_store_n(&class->forwent_delegation, generation, __ATOMIC_RELEASE);
}

void class_forgo_delegation(struct lock_class *class, const char *reason)
{
	if (class_policy(class) == POLICY_TCLOCK)
		class_fall_back(class, reason);
	else
		class_stop_combining(class, reason);
}
