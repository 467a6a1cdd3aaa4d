/* SPDX-License-Identifier: MIT */
#include "objects.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "classes.h"
#include "detours.h"
#include "hazards.h"

#define MAX_OBJECTS 1024
#define OWN_PROGRAM "/proc/self/exe"

/* Only start-up and dlopen() write these, and the loader's lock keeps them apart. */
static struct object objects[MAX_OBJECTS];
static unsigned int object_count;
static unsigned int additions;
static bool has_unlisted_object;
static char program_path[PATH_MAX];

struct image {
	const char *bytes;
	size_t size;
};

static const void *within(struct image image, size_t offset, size_t size)
{
	return offset <= image.size && size <= image.size - offset ? image.bytes + offset : NULL;
}

static void read_segments(struct object *object, struct image image, const Elf64_Ehdr *header)
{
	const Elf64_Phdr *part = within(image, header->e_phoff, header->e_phnum * sizeof(*part));

	for (int left = header->e_phnum; part && left; left--, part++) {
		if (part->p_type != PT_LOAD)
			continue;
		object->image_end = part->p_vaddr + part->p_memsz;
		if ((part->p_flags & (PF_R | PF_X)) == (PF_R | PF_X) &&
		    part->p_memsz > object->text_end - object->text_start) {
			object->text_start = part->p_vaddr;
			object->text_end = object->image_end;
		}
	}
}

static void read_build_id(struct object *object, struct image image, const Elf64_Shdr *section)
{
	const struct {
		Elf64_Nhdr header;
		char owner[4];
		uint64_t id;
	} __attribute__((packed)) *note = within(image, section->sh_offset, sizeof(*note));

	if (note && note->header.n_type == NT_GNU_BUILD_ID && !memcmp(note->owner, "GNU", 4) &&
	    note->header.n_descsz >= sizeof(note->id))
		object->build = __builtin_bswap64(note->id);
}

static void read_symbols(struct object *object, struct image image, const Elf64_Shdr *symbols,
			 const Elf64_Shdr *names)
{
	struct symbol_table table = {
		within(image, symbols->sh_offset, symbols->sh_size), symbols->sh_size / sizeof(Elf64_Sym),
		within(image, names->sh_offset, names->sh_size), names->sh_size,
	};

	if (!table.symbols || !table.names || !table.name_bytes || table.names[table.name_bytes - 1])
		return;
	if (symbols->sh_type == SHT_SYMTAB) {
		object->tables[1] = table;
	} else if (object_at((void *)(object->base + symbols->sh_addr)) == object->map &&
		   object_at((void *)(object->base + names->sh_addr)) == object->map) {
		table.symbols = (void *)(object->base + symbols->sh_addr);
		table.names = (void *)(object->base + names->sh_addr);
		object->tables[0] = table;
	}
}

static bool is_own(const struct link_map *map)
{
	return map == own_object();
}

static bool is_cleared(const struct object *object)
{
	for (const struct cleared_file *file = segment->cleared; file < segment->cleared + MAX_FILES; file++)
		if (load(file->inode) == object->inode && load(file->size) == object->size)
			return true;
	return is_own(object->map) || is_part_of_glibc(object->map);
}

/* Without section headers, the whole file counts as constants. */
static void check_constants(struct image image, const Elf64_Shdr *sections, int count)
{
	if (!sections || !count)
		return detours_check_constants(image.bytes, image.size);
	for (const Elf64_Shdr *section = sections; section < sections + count; section++)
		if (section->sh_type == SHT_PROGBITS && (section->sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC)
			detours_check_constants(within(image, section->sh_offset, section->sh_size), section->sh_size);
}

static void read_image(struct object *object, struct image image)
{
	const Elf64_Ehdr *header = within(image, 0, sizeof(*header));

	if (!header)
		return;
	read_segments(object, image, header);

	const Elf64_Shdr *sections = within(image, header->e_shoff, header->e_shnum * sizeof(*sections));

	if (object->looks_up_names && !is_cleared(object))
		check_constants(image, sections, header->e_shnum);
	for (int i = 0; sections && i < header->e_shnum; i++) {
		const Elf64_Shdr *section = &sections[i];

		if (section->sh_type == SHT_NOTE)
			read_build_id(object, image, section);
		if ((section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM) &&
		    section->sh_link < header->e_shnum)
			read_symbols(object, image, section, &sections[section->sh_link]);
	}
}

static void unmap(uintptr_t start, uintptr_t end)
{
	if (start < end)
		sys(munmap, start, end - start);
}

/* Unmaps all of the file but the full symbol table, which the loader does not load. */
static void keep_symbols(struct object *object, struct image image)
{
	const struct symbol_table *table = &object->tables[1];
	uintptr_t symbols = (uintptr_t)table->symbols, symbols_end = (uintptr_t)(table->symbols + table->count);
	uintptr_t names = (uintptr_t)table->names, names_end = names + table->name_bytes;
	uintptr_t start = (uintptr_t)image.bytes, end = start;

	if (table->count) {
		start = at_most(symbols, names) & -PAGE_BYTES;
		end = ((symbols_end > names_end ? symbols_end : names_end) + PAGE_BYTES - 1) & -PAGE_BYTES;
	}
	unmap((uintptr_t)image.bytes, start);
	unmap(end, (uintptr_t)image.bytes + image.size);
	object->kept = (void *)start;
	object->kept_bytes = end - start;
}

/* Finds or adds the file in the list that all of the program's processes share. */
static struct listed_file *list_file(const char *path, const struct stat *status)
{
	uint64_t hash = (status->st_ino * 0x9e3779b97f4a7c15 + status->st_dev) << 1 | 1;

	for (unsigned int step = 0; strlen(path) < PATH_BYTES && step < MAX_FILES; step++) {
		struct listed_file *file = &segment->files[((hash >> 32) + step) % MAX_FILES];
		uint64_t found = __sync_val_compare_and_swap(&file->hash, 0, hash);

		if (found && found != hash)
			continue;
		if (!found) {
			file->inode = status->st_ino;
			file->size = status->st_size;
			strcpy(file->path, path);
		}
		return file;
	}
	return NULL;
}

static void read_file(struct object *object)
{
	const char *path = object_path(object->map);
	bool is_program = !*object->map->l_name;
	long address = -1, file = -1;
	struct stat status;

	if (*path)
		file = sys(openat, AT_FDCWD, is_program ? OWN_PROGRAM : path, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return;
	if (!file_status(file, &status))
		address = sys(mmap, 0, status.st_size, PROT_READ, MAP_PRIVATE, file);
	sys(close, file);
	if (address < 0)
		return;

	struct image image = { (char *)address, status.st_size };

	object->inode = status.st_ino;
	object->size = status.st_size;
	read_image(object, image);
	keep_symbols(object, image);
	object->listed = list_file(path, &status);
}

static bool is_current(const struct object *object, const struct link_map *map)
{
	return map && load(object->map) == map && object->base == map->l_addr && object->dynamic == map->l_ld;
}

/* Returns the entry of an object that has been unloaded, or a new one. */
static struct object *free_entry(const struct link_map *map)
{
	for (struct object *object = objects; object < objects + object_count; object++) {
		if (object->map == map || !is_current(object, object_at_while_loading(object->dynamic))) {
			store(object->map, NULL);
			unmap((uintptr_t)object->kept, (uintptr_t)object->kept + object->kept_bytes);
			return object;
		}
	}
	return object_count < MAX_OBJECTS ? &objects[object_count++] : NULL;
}

static void add_object(const struct link_map *map, bool is_permanent)
{
	struct object read = { .map = map, .base = map->l_addr, .dynamic = map->l_ld, .is_permanent = is_permanent };
	struct object *entry = free_entry(map);

	if (!is_own(map)) {
		hazards_check_object(map);
		read.looks_up_names = detours_check_imports(map);
	}
	if (entry) {
		read_file(&read);
		read.map = NULL;
		*entry = read;
		__atomic_store_n(&entry->map, map, __ATOMIC_SEQ_CST);
	}
	if (read.looks_up_names && !read.size)
		detours_check_constants(NULL, 0);
	if (!read.listed)
		store(has_unlisted_object, true);
	__sync_fetch_and_add(&additions, 1);
	if (has_met_contention())
		objects_publish();
}

const struct object *object_of(const struct link_map *map)
{
	static const struct object unread;

	for (const struct object *object = objects; object < objects + load(object_count); object++)
		if (is_current(object, map))
			return object;
	return &unread;
}

const char *object_path(const struct link_map *map)
{
	return *map->l_name ? map->l_name : program_path;
}

bool objects_are_cleared(void)
{
	/* Bit 0 is the last answer. The other bits say for which rules and objects it was given. */
	static uint64_t known;
	uint64_t asked = (uint64_t)load(segment->settings.generation) << 32 | load(additions) << 1;
	uint64_t answer = load(known);

	if (likely((answer & ~1UL) == asked))
		return answer & 1;

	bool are_cleared = !load(has_unlisted_object);

	for (const struct object *object = objects; object < objects + load(object_count); object++)
		are_cleared &= !load(object->map) || is_cleared(object);
	store(known, asked | are_cleared);
	return are_cleared;
}

void objects_publish(void)
{
	for (const struct object *object = objects; object < objects + load(object_count); object++)
		if (load(object->map) && object->listed)
			store(object->listed->is_in_use, 1);
	if (load(has_unlisted_object))
		store(segment->settings.has_unlisted_files, 1);
}

/* The kernel's virtual library has no file. */
static bool is_vdso(const struct link_map *map)
{
	return map == object_at((void *)getauxval(AT_SYSINFO_EHDR));
}

void objects_init(void)
{
	/* If the loader was run as a command, the kernel knows only the loader's path. */
	if (getauxval(AT_BASE))
		sys(readlink, OWN_PROGRAM, program_path, sizeof(program_path) - 1);
	for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
		if (!is_vdso(map))
			add_object(map, true);
}

/*
 * An object's start-up code calls this, if it exists, before its constructors. Waiting for dlopen()
 * to return instead would change its caller, and with it the search path.
 */
EXPORT void __gmon_start__(void)
{
	const struct link_map *caller = tid_offset ? object_at_while_loading(CALL_SITE) : NULL;
	int saved_errno = errno;

	if (!caller || object_of(caller)->is_permanent)
		return;
	/* The entry may describe an earlier file that was loaded at the same place. */
	add_object(caller, false);
	/* Some objects have no start-up code. */
	for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
		if (!object_of(map)->map && !is_vdso(map))
			add_object(map, false);
	errno = saved_errno;
}
