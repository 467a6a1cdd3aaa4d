/* SPDX-License-Identifier: MIT */
/* Gives addresses names that stay the same under another address layout. */
#ifndef NAMES_H
#define NAMES_H

#include "objects.h"
#include "segment.h"

/* A class's name has room for two places, and for the word between them. */
#define PLACE_BYTES (NAME_BYTES / 2 - 8)

/* Writes `[library:]symbol`. Fails unless a symbol covers the address. */
bool name_variable(const void *address, char name[PLACE_BYTES]);

/* Writes `[library:]function+0x1c`, or without symbols `file+0x1a2b`. Fails outside any image. */
bool name_location(const void *address, char name[PLACE_BYTES]);

/* These write the parts of those names that come before an offset. */
void name_file(const struct link_map *map, char name[PLACE_BYTES]);
void name_symbol(const struct link_map *map, const char *symbol, char name[PLACE_BYTES]);

/* Visits the symbols that can give a lock its name. */
#define for_each_symbol(object, table, symbol) \
	for (const struct symbol_table *table = (object)->tables; table < (object)->tables + 2; table++) \
		for (const Elf64_Sym *symbol = table->symbols; symbol < table->symbols + table->count; symbol++) \
			if (symbol->st_shndx != SHN_UNDEF && symbol->st_name < table->name_bytes && \
			    ELF64_ST_TYPE(symbol->st_info) != STT_TLS)

#endif
