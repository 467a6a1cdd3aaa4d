/* SPDX-License-Identifier: MIT */
/*
 * This runs inside lock calls, perhaps the allocator's, so it can use neither malloc nor the
 * loader's lock. That rules out dladdr() and the demangler; dladdr() also misses static symbols.
 */
#include "names.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "x86_64.h"

#define OFFSET_BYTES sizeof("+0x123456789abcdef0")

struct text {
	char *next, *end;
};

struct image {
	const char *bytes;
	size_t size;
};

/* Anything that a terminal or a plan might not carry becomes '?'. */
static void append(struct text *text, const char *from, size_t length)
{
	for (; length && text->next < text->end; length--, from++)
		*text->next++ = *from >= ' ' && *from <= '~' ? *from : '?';
	*text->next = '\0';
}

static void append_offset(struct text *text, unsigned long offset)
{
	text->end += OFFSET_BYTES - 1;
	append(text, "+0x", 3);
	for (int shift = (63 - __builtin_clzl(offset | 1)) & ~3; shift >= 0; shift -= 4)
		append(text, &"0123456789abcdef"[offset >> shift & 15], 1);
}

/* Without folder or version, so that an upgrade keeps the name. */
static void append_file(struct text *text, const char *path)
{
	const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
	const char *version = strstr(file, ".so.");

	append(text, file, version ? version + 3 - file : (long)strlen(file));
}

/* Spells out a C++ name as far as it is plain: scopes and a constructor, but no arguments. */
static bool append_scoped(struct text *text, const char *mangled)
{
	const char *part = NULL;
	size_t length = 0;
	bool nested = *mangled == 'N';

	for (mangled += strspn(mangled, "NK"); !part || nested; mangled += length) {
		mangled += *mangled == 'L';
		if (part && *mangled == 'C') {
			append(text, "::", 2);
			append(text, part, length);
		}
		for (length = 0; *mangled >= '0' && *mangled <= '9' && length < NAME_BYTES;)
			length = 10 * length + *mangled++ - '0';
		if (!length || strnlen(mangled, length) < length)
			break;
		append(text, "::", part ? 2 : 0);
		append(text, part = mangled, length);
	}
	return part;
}

static void append_symbol(struct text *text, const char *symbol)
{
	/* The compiler's suffixes, as in `lock.0` or `get.isra.0`, vary from build to build. */
	if (strncmp(symbol, "_Z", 2) || !append_scoped(text, symbol + 2))
		append(text, symbol, strcspn(symbol, ".@"));
}

static const void *within(struct image image, size_t offset, size_t size)
{
	return offset <= image.size && size <= image.size - offset ? image.bytes + offset : NULL;
}

/* Looks in both symbol tables for what covers *@offset, and makes that relative to it. */
static const char *find_symbol(struct image image, unsigned long *offset)
{
	const Elf64_Ehdr *header = within(image, 0, sizeof(*header));
	const Elf64_Shdr *sections =
		header ? within(image, header->e_shoff, header->e_shnum * sizeof(*sections)) : NULL;

	for (int i = 0; sections && i < header->e_shnum; i++) {
		const Elf64_Shdr *table = &sections[i];

		if ((table->sh_type != SHT_SYMTAB && table->sh_type != SHT_DYNSYM) ||
		    table->sh_link >= header->e_shnum)
			continue;

		const Elf64_Shdr *strings = &sections[table->sh_link];
		const Elf64_Sym *symbol = within(image, table->sh_offset, table->sh_size);
		const char *names = within(image, strings->sh_offset, strings->sh_size);

		if (!symbol || !names || !strings->sh_size || names[strings->sh_size - 1])
			continue;
		for (size_t left = table->sh_size / sizeof(*symbol); left; left--, symbol++) {
			if (*offset - symbol->st_value < symbol->st_size &&
			    symbol->st_shndx != SHN_UNDEF && symbol->st_name < strings->sh_size &&
			    ELF64_ST_TYPE(symbol->st_info) != STT_TLS) {
				*offset -= symbol->st_value;
				return names + symbol->st_name;
			}
		}
	}
	return NULL;
}

static struct image map_file(const char *path)
{
	long file = sys(open, path, O_RDONLY | O_CLOEXEC), address = -1;
	struct stat status;

	if (file < 0)
		return (struct image){ 0 };
	if (!sys(fstat, file, &status))
		address = sys(mmap, 0, status.st_size, PROT_READ, MAP_PRIVATE, file);
	sys(close, file);
	if (address < 0)
		return (struct image){ 0 };
	return (struct image){ (char *)address, status.st_size };
}

static struct link_map *find_object(const void *address)
{
	struct dl_find_object found;

	return _dl_find_object((void *)address, &found) ? NULL : found.dlfo_link_map;
}

bool is_in_image(const void *address)
{
	return find_object(address);
}

static bool describe(const void *address, char name[NAME_BYTES], bool with_offset)
{
	struct link_map *object = find_object(address);

	if (!object)
		return false;

	struct text text = { name, name + NAME_BYTES - OFFSET_BYTES };
	bool is_library = *object->l_name;
	struct image image = map_file(is_library ? object->l_name : "/proc/self/exe");
	unsigned long offset = (unsigned long)address - object->l_addr;
	const char *symbol = find_symbol(image, &offset);

	if (is_library) {
		append_file(&text, object->l_name);
		append(&text, ":", symbol ? 1 : 0);
	} else if (!symbol) {
		char path[1024] = "";

		sys(readlink, "/proc/self/exe", path, sizeof(path) - 1);
		append_file(&text, path);
	}
	if (symbol)
		append_symbol(&text, symbol);
	if (with_offset)
		append_offset(&text, offset);
	sys(munmap, image.bytes, image.size);
	return symbol || with_offset;
}

bool name_variable(const void *address, char name[NAME_BYTES])
{
	return describe(address, name, false);
}

bool name_location(const void *address, char name[NAME_BYTES])
{
	return describe(address, name, true);
}
