/* SPDX-License-Identifier: MIT */
#include "addresses.h"

#include <dlfcn.h>
#include <link.h>

#include "glibc.h"

#define MAX_FIRST_OBJECTS 1024

struct image_range {
	uintptr_t start, end;
	struct link_map *object;
	const void *frame_index;
};

/* These are filled only where glibc has no _dl_find_object(). */
static struct image_range first_objects[MAX_FIRST_OBJECTS];
static unsigned int first_object_count;

static bool holds(const struct image_range *range, const void *address)
{
	return range->start <= (uintptr_t)address && (uintptr_t)address < range->end;
}

static struct image_range range_of(const struct dl_phdr_info *loaded)
{
	struct image_range range = { .start = UINTPTR_MAX, .object = _r_debug.r_map };

	while (range.object && range.object->l_name != loaded->dlpi_name)
		range.object = range.object->l_next;
	for (const Elf64_Phdr *part = loaded->dlpi_phdr; part < loaded->dlpi_phdr + loaded->dlpi_phnum; part++) {
		uintptr_t start = loaded->dlpi_addr + part->p_vaddr;

		if (part->p_type == PT_GNU_EH_FRAME)
			range.frame_index = (void *)start;
		if (part->p_type == PT_LOAD) {
			range.start = at_most(range.start, start);
			range.end = start + part->p_memsz;
		}
	}
	return range;
}

static int remember(struct dl_phdr_info *loaded, size_t size, void *unused)
{
	(void)size, (void)unused;
	first_objects[first_object_count++] = range_of(loaded);
	return first_object_count == MAX_FIRST_OBJECTS;
}

void addresses_init(void)
{
	if (!GLIBC(_dl_find_object))
		GLIBC(dl_iterate_phdr)(remember, NULL);
}

static struct image_range range_at(const void *address)
{
	__auto_type find = GLIBC(_dl_find_object);
	struct dl_find_object found;

	if (find && !find((void *)address, &found))
		return (struct image_range){ .object = found.dlfo_link_map, .frame_index = found.dlfo_eh_frame };
	for (unsigned int i = 0; i < first_object_count; i++)
		if (holds(&first_objects[i], address))
			return first_objects[i];
	return (struct image_range){ 0 };
}

struct link_map *object_at(const void *address)
{
	return range_at(address).object;
}

const void *frame_index_at(const void *address)
{
	return range_at(address).frame_index;
}

struct query {
	const void *address;
	struct link_map *object;
};

static int answer(struct dl_phdr_info *loaded, size_t size, void *data)
{
	struct image_range range = range_of(loaded);
	struct query *query = data;

	(void)size;
	if (holds(&range, query->address))
		query->object = range.object;
	return !!query->object;
}

struct link_map *object_at_while_loading(const void *address)
{
	struct query query = { address, object_at(address) };

	if (!query.object && first_object_count)
		GLIBC(dl_iterate_phdr)(answer, &query);
	return query.object;
}
