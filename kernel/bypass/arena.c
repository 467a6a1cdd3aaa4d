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
#include <linux/slab.h>
#include <linux/smp.h>
#include <linux/topology.h>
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
static LIST_HEAD(texts);
/* Protects both bitmaps, the list of texts and their counts of images. */
static DEFINE_MUTEX(arena_lock);
/* The CPUs of each core that has run a path. No other has predictions that lead into the arena. */
static struct cpumask has_run __read_mostly;

/*
 * Code is written through this one page of addresses, which only the writing CPU uses. A new
 * mapping for each image would have to be flushed from every CPU, isolated ones too.
 */
static struct {
	struct page *placeholder;	/* what it shows between writes */
	void *address;
	pte_t *pte;
} window;
static DEFINE_SPINLOCK(window_lock);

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
static void flush_predictors(const struct cpumask *cpus)
{
	bool has_retpolines = boot_cpu_has(X86_FEATURE_RETPOLINE) &&
			      !boot_cpu_has(X86_FEATURE_RETPOLINE_LFENCE);

	if (boot_cpu_has(X86_FEATURE_IBPB) && !has_retpolines)
		on_each_cpu_mask(cpus, flush_own_predictors, NULL, true);
}

static int open_window(void)
{
	unsigned int level;

	window.placeholder = alloc_page(GFP_KERNEL);
	if (!window.placeholder)
		return -ENOMEM;
	window.address = vmap(&window.placeholder, 1, VM_MAP, PAGE_KERNEL);
	if (!window.address) {
		__free_page(window.placeholder);
		return -ENOMEM;
	}
	window.pte = lookup_address((unsigned long)window.address, &level);
	return 0;
}

/**
 * ub_arena_init() - Prepare the arena, and install its exception table with no fixups in it yet.
 *
 * Return: 0, -ENOMEM, or -EINVAL if the module has exception table entries of its own.
 */
int ub_arena_init(void)
{
	int err;

	/* The table below replaces the module's own, which must therefore be empty. */
	if (WARN_ON(THIS_MODULE->num_exentries))
		return -EINVAL;
	err = open_window();
	if (err)
		return err;

	/* Another module's code may have been at these addresses. */
	flush_predictors(cpu_online_mask);
	clear_fixups(0, ARENA_PAGES);
	THIS_MODULE->extable = table;
	/* A search sees no entries, or all of them. */
	smp_store_release(&THIS_MODULE->num_exentries, ARRAY_SIZE(table));
	return 0;
}

/**
 * ub_arena_exit() - Free what ub_arena_init() allocated.
 */
void ub_arena_exit(void)
{
	vunmap(window.address);
	__free_page(window.placeholder);
}

/**
 * ub_arena_note_cpu() - Record that this CPU is about to run code in the arena.
 *
 * Context: Interrupts must be disabled.
 */
void ub_arena_note_cpu(void)
{
	unsigned int cpu = smp_processor_id(), sibling;

	if (likely(cpumask_test_cpu(cpu, &has_run)))
		return;
	for_each_cpu(sibling, topology_sibling_cpumask(cpu))
		cpumask_set_cpu(sibling, &has_run);
}

/* The module refuses Xen PV, so no hypervisor needs to hear of this. */
static void point_window(pte_t pte)
{
	WRITE_ONCE(*window.pte, pte);
	asm volatile("invlpg (%0)" : : "r" (window.address) : "memory");
}

/* Copies @code into the pages, and fills the rest with int3. */
static void write_pages(u8 *start, unsigned int pages, const u8 *code, size_t bytes)
{
	size_t done;

	for (done = 0; done < pages * PAGE_SIZE; done += PAGE_SIZE) {
		size_t from = min(done, bytes);

		guard(spinlock)(&window_lock);
		point_window(pfn_pte(vmalloc_to_pfn(start + done), PAGE_KERNEL));
		memcpy_and_pad(window.address, PAGE_SIZE, code + from, bytes - from, INT3_INSN_OPCODE);
		point_window(pfn_pte(page_to_pfn(window.placeholder), PAGE_KERNEL));
	}
}

static void fill_header(u8 *code, const u8 *start)
{
	s32 distance = ub_leave - (start + UB_HEADER_LEAVE + JMP32_INSN_SIZE);

	memset(code, INT3_INSN_OPCODE, UB_HEADER_BYTES);
	code[UB_HEADER_LEAVE] = JMP32_INSN_OPCODE;
	memcpy(code + UB_HEADER_LEAVE + 1, &distance, sizeof(distance));
}

/*
 * Allocates a run of pages, and returns the first or -ENOSPC. Flushing the branch
 * predictors is costly, so pages that need no flush are used up first.
 */
static int claim(unsigned int pages)
{
	unsigned long first;

	first = bitmap_find_next_zero_area(trained, ARENA_PAGES, 0, pages, 0);
	if (first >= ARENA_PAGES) {
		first = bitmap_find_next_zero_area(taken, ARENA_PAGES, 0, pages, 0);
		if (first >= ARENA_PAGES)
			return -ENOSPC;
		flush_predictors(&has_run);
		bitmap_copy(trained, taken, ARENA_PAGES);
	}
	bitmap_set(taken, first, pages);
	bitmap_set(trained, first, pages);
	return first;
}

static struct exception_table_entry *fixups_of(const struct ub_text *text)
{
	return &table[(text->code - ub_arena) / PAGE_SIZE * FIXUPS_PER_PAGE];
}

static bool is_equal(const struct ub_text *text, const u8 *code, size_t bytes,
		     const struct ub_fixup *fixups, unsigned int nr_fixups)
{
	const struct exception_table_entry *entry = fixups_of(text);
	unsigned int i;

	if (text->bytes != bytes || text->nr_fixups != nr_fixups ||
	    memcmp(text->code + UB_HEADER_BYTES, code + UB_HEADER_BYTES, bytes - UB_HEADER_BYTES))
		return false;
	for (i = 0; i < nr_fixups; i++, entry++) {
		if ((u8 *)&entry->insn + entry->insn != text->code + fixups[i].instruction ||
		    (u8 *)&entry->fixup + entry->fixup != text->code + fixups[i].handler)
			return false;
	}
	return true;
}

static struct ub_text *add_text(kuid_t user, u8 *code, size_t bytes, const struct ub_fixup *fixups,
				unsigned int nr_fixups)
{
	struct ub_text *text __free(kfree) = kmalloc(sizeof(*text), GFP_KERNEL);
	/* Unused table entries point at the last byte, so that byte must never be code. */
	unsigned int pages = DIV_ROUND_UP(bytes + 1, PAGE_SIZE), i;
	struct exception_table_entry *entries;
	u8 *start, *last;
	int first;

	first = text ? claim(pages) : -ENOMEM;
	if (first < 0)
		return ERR_PTR(first);

	start = ub_arena + first * PAGE_SIZE;
	*text = (struct ub_text){
		.images = 1,
		.user = user,
		.code = start,
		.bytes = bytes,
		.pages = pages,
		.nr_fixups = nr_fixups,
	};
	fill_header(code, start);
	write_pages(start, pages, code, bytes);

	entries = fixups_of(text);
	last = start + pages * PAGE_SIZE - 1;
	for (i = 0; i < nr_fixups; i++)
		set_fixup(&entries[i], start + fixups[i].instruction, start + fixups[i].handler);
	for (; i < pages * FIXUPS_PER_PAGE; i++)
		set_fixup(&entries[i], last, last);

	list_add(&text->node, &texts);
	return no_free_ptr(text);
}

/**
 * ub_text_get() - Find an image's code in the arena, or copy it there and register its fixups.
 * @user: Whose process runs it. Two users never share a text, since one could train the
 *   branches that the other takes.
 * @code: The image's bytes. This function may write the header into them.
 * @bytes: The length of @code, which is more than that of the header.
 * @fixups: The fixups, in the order of their instructions. The caller has checked them
 *   against @bytes.
 * @nr_fixups: The length of @fixups.
 *
 * Return: The text, to be released with ub_text_put(), or an error pointer: -ENOSPC if the
 * arena is full, or -ENOMEM.
 */
struct ub_text *ub_text_get(kuid_t user, u8 *code, size_t bytes, const struct ub_fixup *fixups,
			    unsigned int nr_fixups)
{
	struct ub_text *text;

	guard(mutex)(&arena_lock);
	list_for_each_entry(text, &texts, node) {
		if (uid_eq(text->user, user) && is_equal(text, code, bytes, fixups, nr_fixups)) {
			text->images++;
			return text;
		}
	}
	return add_text(user, code, bytes, fixups, nr_fixups);
}

/**
 * ub_text_put() - Release a text. The last release erases it from the arena.
 * @text: A text that no CPU can be running on the caller's behalf.
 */
void ub_text_put(struct ub_text *text)
{
	unsigned int first = (text->code - ub_arena) / PAGE_SIZE;

	guard(mutex)(&arena_lock);
	if (--text->images)
		return;
	list_del(&text->node);
	write_pages(text->code, text->pages, "", 0);
	clear_fixups(first, text->pages);
	bitmap_clear(taken, first, text->pages);
	kfree(text);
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
