/* SPDX-License-Identifier: MIT */
/* The plan is checked at start-up, while the library may still write to stderr. */
#include "plan_check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "classes.h"
#include "names.h"
#include "selectors.h"

/* A script can start the same program again and again. */
#define MAX_WARNINGS 16
#define LONGEST_CALL_BYTES 7

/* The first place in a rule's selector, as `stem` or `stem+0x1c`. */
struct place_name {
	char stem[NAME_BYTES];
	bool has_offset;
	unsigned long offset;
};

static struct place_name split(const char *name)
{
	struct place_name place = { 0 };
	char *from = strstr(strncpy(place.stem, name, NAME_BYTES - 1), FROM);

	if (from)
		*from = '\0';

	char *plus = strrchr(place.stem, '+');

	place.has_offset = plus && !strncmp(plus, "+0x", 3);
	if (place.has_offset) {
		place.offset = strtoul(plus + 3, NULL, 16);
		*plus = '\0';
	}
	return place;
}

/* A lock is named after the place to which a call returns. */
static bool follows_call(const struct object *object, unsigned long offset)
{
	const unsigned char *code = (void *)(object->base + offset);

	if (offset < object->text_start + LONGEST_CALL_BYTES || offset > object->text_end)
		return false;
	for (int back = 2; back <= LONGEST_CALL_BYTES; back++)
		if (code[-back] == 0xff && (code[1 - back] >> 3 & 7) == 2)
			return true;
	return code[-5] == 0xe8;
}

static bool has_place(const struct object *object, const struct place_name *place)
{
	char name[NAME_BYTES];

	name_file(object->map, name);
	if (place->has_offset && after_selector(place->stem, name))
		return follows_call(object, place->offset) ||
		       (place->offset > object->text_end && place->offset < object->image_end);
	if (*object->map->l_name && strncmp(name, place->stem, strlen(name)))
		return false;

	for_each_symbol(object, table, symbol) {
		name_symbol(object->map, table->names + symbol->st_name, name);
		if (after_selector(place->stem, name) &&
		    (!place->has_offset || (place->offset <= symbol->st_size &&
					    follows_call(object, symbol->st_value + place->offset))))
			return true;
	}
	return false;
}

/* Shells and other wrappers have no locks, and the plan is not meant for them. */
static bool has_threads(const struct link_map *program)
{
	static const char *const signs[] = {
		"pthread_create", "pthread_mutex_init", "pthread_mutex_lock", "pthread_rwlock_wrlock",
		"pthread_spin_lock", "thrd_create", "_ZNSt6thread4joinEv", "GOMP_parallel",
	};

	for (size_t i = 0; i < sizeof(signs) / sizeof(*signs); i++)
		if (object_mentions(program, signs[i]))
			return true;
	return false;
}

/* Returns the end of a warning about the rule, or NULL. */
static const char *fault_of(const struct rule *rule)
{
	struct place_name place = split(rule->selector);
	bool names_library = strstr(place.stem, ".so"), is_loaded = false;
	char file[NAME_BYTES];

	for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
		const struct object *object = object_of(map);

		if (!object->map)
			continue;
		if (has_place(object, &place))
			return place.has_offset && rule->build && rule->build != object->build ?
				"has been rebuilt since, so that name may select another lock or none" : NULL;
		name_file(map, file);
		is_loaded |= *map->l_name && !strncmp(file, place.stem, strlen(file));
	}
	if (names_library && is_loaded)
		return "has no such lock, so the rule has no effect";
	if (!has_threads(_r_debug.r_map))
		return NULL;
	return names_library ? "has not loaded that library, so the rule has no effect unless it does" :
			       "has no such lock, so the rule has no effect";
}

void check_plan_names(void)
{
	uint32_t count = at_most(load(segment->settings.rule_count), MAX_RULES);
	uint32_t *warnings = &segment->settings.name_warnings;

	for (const struct rule *rule = segment->rules; rule < segment->rules + count; rule++) {
		bool is_checked = rule->policy != POLICY_STOCK && load(*warnings) < MAX_WARNINGS;
		const char *fault = is_checked && load(segment->settings.generation) == 1 ? fault_of(rule) : NULL;
		char name[NAME_BYTES] = "";

		if (!fault)
			continue;
		for (int i = 0; i < NAME_BYTES - 1 && rule->name[i]; i++)
			name[i] = printable(rule->name[i]);
		__sync_fetch_and_add(warnings, 1);
		dprintf(2, "locktune: warning: the plan tunes %s, but %s %s (fix: probe and plan again)\n",
			name, program_name(), fault);
	}
}
