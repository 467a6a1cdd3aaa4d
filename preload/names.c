/* SPDX-License-Identifier: MIT */
/*
 * Naming runs inside lock calls, perhaps the allocator's, so it can use neither malloc, the
 * loader's lock nor a system call. That rules out dladdr(). Names stay mangled here, and the
 * locktune command demangles them.
 */
#include "names.h"

#include <string.h>

#include "classes.h"

#define OFFSET_BYTES sizeof("+0x123456789abcdef0")

struct text {
	char *next, *end;
};

static void append(struct text *text, const char *from, size_t length)
{
	for (; length && text->next < text->end; length--, from++)
		*text->next++ = printable(*from);
	*text->next = '\0';
}

static void append_offset(struct text *text, unsigned long offset)
{
	text->end += OFFSET_BYTES - 1;
	append(text, "+0x", 3);
	for (int shift = (63 - __builtin_clzl(offset | 1)) & ~3; shift >= 0; shift -= 4)
		append(text, &"0123456789abcdef"[offset >> shift & 15], 1);
}

/* Appends the file's name without folder or version, so that an upgrade keeps the name. */
static void append_file(struct text *text, const char *path)
{
	const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
	const char *version = strstr(file, ".so.");

	append(text, file, version ? version + 3 - file : (long)strlen(file));
}

/* Looks for the symbol that covers *@offset, and makes that relative to it. */
static const char *find_symbol(const struct object *object, unsigned long *offset)
{
	for_each_symbol(object, table, symbol) {
		if (*offset - symbol->st_value < symbol->st_size) {
			*offset -= symbol->st_value;
			return table->names + symbol->st_name;
		}
	}
	return NULL;
}

/* Starts a name, and leaves space for an offset. */
static struct text begin_name(const struct link_map *map, const char *symbol, char name[PLACE_BYTES])
{
	struct text text = { name, name + PLACE_BYTES - OFFSET_BYTES };
	bool is_library = *map->l_name;

	if (is_library || !symbol)
		append_file(&text, object_path(map));
	if (is_library && symbol)
		append(&text, ":", 1);
	/* The compiler's suffixes, as in `lock.0` or `get.isra.0`, vary from build to build. */
	if (symbol)
		append(&text, symbol, strcspn(symbol, ".@"));
	return text;
}

void name_file(const struct link_map *map, char name[PLACE_BYTES])
{
	begin_name(map, NULL, name);
}

void name_symbol(const struct link_map *map, const char *symbol, char name[PLACE_BYTES])
{
	begin_name(map, symbol, name);
}

static bool describe(const void *address, char name[PLACE_BYTES], bool with_offset)
{
	const struct link_map *map = object_at(address);

	if (!map)
		return false;

	unsigned long offset = (unsigned long)address - map->l_addr;
	const char *symbol = find_symbol(object_of(map), &offset);
	struct text text = begin_name(map, symbol, name);

	if (with_offset)
		append_offset(&text, offset);
	return symbol || with_offset;
}

bool name_variable(const void *address, char name[PLACE_BYTES])
{
	return describe(address, name, false);
}

bool name_location(const void *address, char name[PLACE_BYTES])
{
	return describe(address, name, true);
}
