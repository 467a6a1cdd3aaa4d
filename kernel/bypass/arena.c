// SPDX-License-Identifier: GPL-2.0-only
/*
 * The arena is the part of the module's text that holds images. This file
 * allocates its pages and keeps its exception table.
 *
 * The kernel finds a fixup by bisecting the module's table, without a lock. So
 * the table has a fixed size, and each page of the arena owns a fixed share.
 * The entries of an image's pages always name addresses inside that image;
 * however they are being rewritten, a search for any other address gets the
 * same answer from them.
 */
#include <linux/bitmap.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/smp.h>
#include <linux/vmalloc.h>

#include <asm/extable.h>
#include <asm/msr-index.h>
#include <asm/nospec-branch.h>
#include <asm/text-patching.h>

#include "bypass.h"

#define ARENA_PAGES		(UB_ARENA_BYTES / PAGE_SIZE)
#define FIXUPS_PER_PAGE		(PAGE_SIZE / UB_BYTES_PER_FIXUP)

static struct exception_table_entry table[ARENA_PAGES * FIXUPS_PER_PAGE];
static DECLARE_BITMAP(taken, ARENA_PAGES);
/* The pages that are taken, or have held code since the branch predictors were last flushed. */
static DECLARE_BITMAP(trained, ARENA_PAGES);
/* Protects both bitmaps. */
static DEFINE_MUTEX(taken_lock);

static void set_fixup(struct exception_table_entry *entry, const u8 *instruction,
		      const u8 *handler)
{
	WRITE_ONCE(entry->insn, instruction - (u8 *)&entry->insn);
	entry->fixup = handler - (u8 *)&entry->fixup;
	entry->data = EX_TYPE_DEFAULT;
}

static void clear_fixups(unsigned int first, unsigned int pages)
{
	unsigned int i;

	for (i = first * FIXUPS_PER_PAGE; i < (first + pages) * FIXUPS_PER_PAGE; i++) {
		u8 *page = ub_arena + i / FIXUPS_PER_PAGE * PAGE_SIZE;

		set_fixup(&table[i], page, page);
	}
}

/**
 * ub_arena_init() - Install the arena's exception table, with no fixups in it yet.
 *
 * Return: 0, or -EINVAL if the module has exception table entries of its own.
 */
int ub_arena_init(void)
{
	/* The table below replaces the module's own, which must therefore be empty. */
	if (WARN_ON(THIS_MODULE->num_exentries))
		return -EINVAL;

	/* Another module's code may have been at these addresses. */
	bitmap_fill(trained, ARENA_PAGES);
	clear_fixups(0, ARENA_PAGES);
	THIS_MODULE->extable = table;
	/* A search sees no entries, or all of them. */
	smp_store_release(&THIS_MODULE->num_exentries, ARRAY_SIZE(table));
	return 0;
}

/* Copies @code into the pages through a temporary writable alias, and fills the rest with int3. */
static int write_pages(u8 *start, unsigned int pages, const u8 *code, size_t bytes)
{
	struct page **frames = kmalloc_array(pages, sizeof(*frames), GFP_KERNEL);
	unsigned int i;
	u8 *alias;

	if (!frames)
		return -ENOMEM;
	for (i = 0; i < pages; i++)
		frames[i] = vmalloc_to_page(start + i * PAGE_SIZE);
	alias = vmap(frames, pages, VM_MAP, PAGE_KERNEL);
	kfree(frames);
	if (!alias)
		return -ENOMEM;

	memcpy_and_pad(alias, pages * PAGE_SIZE, code, bytes, INT3_INSN_OPCODE);
	vunmap(alias);
	vm_unmap_aliases();
	return 0;
}

static void fill_header(u8 *code, const u8 *start)
{
	s32 distance = ub_leave - (start + UB_HEADER_LEAVE + JMP32_INSN_SIZE);
	u64 mask = __VIRTUAL_MASK;

	memset(code, INT3_INSN_OPCODE, UB_HEADER_BYTES);
	memcpy(code + UB_HEADER_MASK, &mask, sizeof(mask));
	code[UB_HEADER_LEAVE] = JMP32_INSN_OPCODE;
	memcpy(code + UB_HEADER_LEAVE + 1, &distance, sizeof(distance));
}

static void flush_own_predictors(void *unused)
{
	/* The kernel's helpers would add an exception table entry, which this module cannot have. */
	asm volatile("wrmsr" : : "c" (MSR_IA32_PRED_CMD), "a" ((u32)PRED_CMD_IBPB), "d" (0) : "memory");
}

/*
 * A prediction that old code left behind could send an indirect branch of the
 * kernel into the middle of new code, whose bytes a program chose. The BPF JIT
 * does this before it reuses memory, on the condition in cpu_wants_ibpb_bpf().
 */
static void flush_predictors(void)
{
	bool has_retpolines = boot_cpu_has(X86_FEATURE_RETPOLINE) &&
			      !boot_cpu_has(X86_FEATURE_RETPOLINE_LFENCE);

	if (boot_cpu_has(X86_FEATURE_IBPB) && !has_retpolines)
		on_each_cpu(flush_own_predictors, NULL, 1);
}

/*
 * Allocates a run of pages, and returns the first or -ENOSPC. Flushing the branch
 * predictors slows every CPU, so pages that need no flush are used up first.
 */
static int claim(unsigned int pages)
{
	unsigned long first;

	guard(mutex)(&taken_lock);
	first = bitmap_find_next_zero_area(trained, ARENA_PAGES, 0, pages, 0);
	if (first >= ARENA_PAGES) {
		first = bitmap_find_next_zero_area(taken, ARENA_PAGES, 0, pages, 0);
		if (first >= ARENA_PAGES)
			return -ENOSPC;
		flush_predictors();
		bitmap_copy(trained, taken, ARENA_PAGES);
	}
	bitmap_set(taken, first, pages);
	bitmap_set(trained, first, pages);
	return first;
}

static void release(unsigned int first, unsigned int pages)
{
	guard(mutex)(&taken_lock);
	bitmap_clear(taken, first, pages);
}

/**
 * ub_arena_add() - Copy an image into the arena, and register its fixups.
 * @image: Receives the address and size of the copy.
 * @code: The image's bytes. This function writes the header into them.
 * @bytes: The length of @code.
 * @fixups: The fixups, in the order of their instructions. The caller has checked them
 *   against @bytes.
 * @nr_fixups: The length of @fixups.
 *
 * Return: 0, -ENOSPC if the arena is full, or -ENOMEM.
 */
int ub_arena_add(struct ub_image *image, u8 *code, size_t bytes, const struct ub_fixup *fixups,
		 unsigned int nr_fixups)
{
	/* Unused table entries point at the last byte, so that byte must never be code. */
	unsigned int pages = DIV_ROUND_UP(bytes + 1, PAGE_SIZE), i;
	struct exception_table_entry *entries;
	u8 *start, *last;
	int first, err;

	first = claim(pages);
	if (first < 0)
		return first;

	start = ub_arena + first * PAGE_SIZE;
	fill_header(code, start);
	err = write_pages(start, pages, code, bytes);
	if (err) {
		release(first, pages);
		return err;
	}

	entries = &table[first * FIXUPS_PER_PAGE];
	last = start + pages * PAGE_SIZE - 1;
	for (i = 0; i < nr_fixups; i++)
		set_fixup(&entries[i], start + fixups[i].instruction, start + fixups[i].handler);
	for (; i < pages * FIXUPS_PER_PAGE; i++)
		set_fixup(&entries[i], last, last);

	image->code = start;
	image->pages = pages;
	return 0;
}

/**
 * ub_arena_remove() - Erase an image from the arena, and free its pages.
 * @image: An image that no CPU can be running.
 */
void ub_arena_remove(struct ub_image *image)
{
	unsigned int first = (image->code - ub_arena) / PAGE_SIZE;

	/* Nothing leads to the old code, so it does no harm if this fails. */
	write_pages(image->code, image->pages, "", 0);
	clear_fixups(first, image->pages);
	release(first, image->pages);
}

/**
 * ub_arena_used() - Measure the arena's use.
 *
 * Return: The bytes in the pages that hold images.
 */
size_t ub_arena_used(void)
{
	return bitmap_weight(taken, ARENA_PAGES) * PAGE_SIZE;
}
