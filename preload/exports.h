/* SPDX-License-Identifier: MIT */
/*
 * Looks up what the loaded objects export. dlsym() would not do, because before glibc 2.34 it
 * allocates, and the allocator's first lock may be the very call that needs the lookup.
 */
#ifndef EXPORTS_H
#define EXPORTS_H

#include <elf.h>
#include <stdbool.h>

struct link_map;

/* Returns this library. */
const struct link_map *own_object(void);
/* Returns whether the object is one of the libraries among which glibc has spread its functions. */
bool is_part_of_glibc(const struct link_map *object);
/* Returns whether @symbol is among the object's dynamic strings, as an import or an export. */
bool object_mentions(const struct link_map *object, const char *symbol);

/* Returns the address of this @version of @name in the object, or NULL. Any version may be NULL, for the default. */
void *export_of(const struct link_map *object, const char *name, const char *version);

/* The symbols that an object exports. Their values are relative to `base`. */
struct symbols {
	Elf64_Addr base;
	Elf64_Sym *first;
	unsigned int count;
};

/* Returns the object's symbols, or none if it has no GNU hash table. */
struct symbols symbols_of(const struct link_map *object);
/* Returns the first object that exports @name, from @first onwards in the order of loading, or NULL. */
const struct link_map *exporter_of(const struct link_map *first, const char *name);

#endif
