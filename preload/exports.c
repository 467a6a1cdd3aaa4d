/* SPDX-License-Identifier: MIT */
/*
 * The formats are those of the System V ABI, with GNU's hash table and symbol versions. A sanitizer
 * asks for functions before its own strcmp() is ready, so the lookups call nothing in glibc.
 */
#include "exports.h"

#include <link.h>
#include <string.h>

#define HIDDEN_VERSION 0x8000

/* The symbol that is wanted, and the tables of the object in which it is sought. */
struct search {
	const char *name, *version;
	const Elf64_Sym *symbols;
	const char *strings;
	const Elf64_Versym *versions;
	const Elf64_Verdef *definitions;
};

static bool are_equal(const char *one, const char *other)
{
	while (*one && *one == *other)
		one++, other++;
	return *one == *other;
}

/* Returns 0 if the object's dynamic section has no such entry. */
static unsigned long dynamic_value(const struct link_map *object, long tag)
{
	for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

static const void *dynamic_table(const struct link_map *object, long tag)
{
	unsigned long address = dynamic_value(object, tag);

	/* The loader relocates only some of the addresses, and only where it can write. */
	return (void *)(address && address < object->l_addr ? address + object->l_addr : address);
}

const struct link_map *own_object(void)
{
	const struct link_map *object = _r_debug.r_map;

	while (object && object->l_ld != _DYNAMIC)
		object = object->l_next;
	return object;
}

bool is_part_of_glibc(const struct link_map *object)
{
	const char *strings = dynamic_table(object, DT_STRTAB);
	const char *name = strings ? strings + dynamic_value(object, DT_SONAME) : "";

	return are_equal(name, "libc.so.6") || are_equal(name, "libpthread.so.0") || are_equal(name, "libdl.so.2");
}

bool object_mentions(const struct link_map *object, const char *symbol)
{
	return memmem(dynamic_table(object, DT_STRTAB), dynamic_value(object, DT_STRSZ), symbol, strlen(symbol) + 1);
}

static const char *version_name(const struct search *search, Elf64_Versym number)
{
	const Elf64_Verdef *definition = search->definitions;

	while (definition && definition->vd_ndx != number)
		definition = definition->vd_next ? (void *)definition + definition->vd_next : NULL;
	if (!definition)
		return "";
	return search->strings + ((const Elf64_Verdaux *)((void *)definition + definition->vd_aux))->vda_name;
}

static bool is_wanted(const struct search *search, uint32_t index)
{
	const Elf64_Sym *symbol = &search->symbols[index];
	Elf64_Versym version = search->versions ? search->versions[index] : 0;

	if (symbol->st_shndx == SHN_UNDEF || !are_equal(search->strings + symbol->st_name, search->name))
		return false;
	if (!search->version)
		return !(version & HIDDEN_VERSION);
	return are_equal(version_name(search, version & ~HIDDEN_VERSION), search->version);
}

struct gnu_table {
	uint32_t bucket_count, first_hashed;
	const uint32_t *buckets, *hashes;
};

static struct gnu_table gnu_table_at(const uint32_t *words)
{
	uint32_t bucket_count = words[0], first_hashed = words[1], bloom_words = words[2];
	const uint32_t *buckets = words + 4 + 2 * bloom_words;

	return (struct gnu_table){ bucket_count, first_hashed, buckets, buckets + bucket_count };
}

/* The lowest bit of its hash marks a bucket's last symbol. */
static bool ends_bucket(const struct gnu_table *table, uint32_t index)
{
	return table->hashes[index - table->first_hashed] & 1;
}

/* These two return the symbol's index, or 0. */

static uint32_t search_gnu_table(const struct search *search, const uint32_t *words)
{
	struct gnu_table table = gnu_table_at(words);
	uint32_t hash = 5381;

	for (const char *letter = search->name; *letter; letter++)
		hash = 33 * hash + (unsigned char)*letter;
	for (uint32_t index = table.bucket_count ? table.buckets[hash % table.bucket_count] : 0; index; index++) {
		if (is_wanted(search, index))
			return index;
		if (ends_bucket(&table, index))
			break;
	}
	return 0;
}

/* Few objects have only the older table, so this takes just the number of symbols from it. */
static uint32_t search_every_symbol(const struct search *search, const uint32_t *table)
{
	for (uint32_t index = 1; table && index < table[1]; index++)
		if (is_wanted(search, index))
			return index;
	return 0;
}

void *export_of(const struct link_map *object, const char *name, const char *version)
{
	const uint32_t *gnu_table = dynamic_table(object, DT_GNU_HASH);
	struct search search = {
		name, version, dynamic_table(object, DT_SYMTAB), dynamic_table(object, DT_STRTAB),
		dynamic_table(object, DT_VERSYM), dynamic_table(object, DT_VERDEF),
	};
	uint32_t index = gnu_table ? search_gnu_table(&search, gnu_table) :
				     search_every_symbol(&search, dynamic_table(object, DT_HASH));

	if (!index)
		return NULL;

	void *address = (void *)(object->l_addr + search.symbols[index].st_value);

	/* An indirect function returns the address of the real one. */
	return ELF64_ST_TYPE(search.symbols[index].st_info) == STT_GNU_IFUNC ? ((void *(*)(void))address)() : address;
}

struct symbols symbols_of(const struct link_map *object)
{
	Elf64_Sym *all = (Elf64_Sym *)dynamic_table(object, DT_SYMTAB);
	const uint32_t *words = dynamic_table(object, DT_GNU_HASH);

	if (!words)
		return (struct symbols){ 0 };

	struct gnu_table table = gnu_table_at(words);
	uint32_t last = 0;

	/* The symbols are in the order of their buckets. */
	for (uint32_t bucket = table.bucket_count; bucket-- && !last;)
		last = table.buckets[bucket];
	while (last && !ends_bucket(&table, last))
		last++;
	return (struct symbols){ object->l_addr, all + table.first_hashed, last ? last + 1 - table.first_hashed : 0 };
}

const struct link_map *exporter_of(const struct link_map *first, const char *name)
{
	while (first && !export_of(first, name, NULL))
		first = first->l_next;
	return first;
}
