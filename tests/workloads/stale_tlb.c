// SPDX-License-Identifier: MIT
/*
 * Looks for stale translations. A thread on each CPU reads slots of memory, and now and then changes
 * one's mapping and then its contents. Whoever sees the slot at rest must see the new contents, and
 * be refused what its protection refuses.
 *
 * usage: stale_tlb SECONDS FOLDER [KIND]
 * FOLDER must be on a file system that writes back. Exits with 3 on finding a stale translation.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "phases.h"
#include "pin.h"

#define PAGE 4096L
/* A slot is the size of one large folio, where those are enabled. */
#define SLOT_PAGES 4
#define SLOT_BYTES (SLOT_PAGES * PAGE)
#define SLOTS 64

enum kind { UNMAP, DISCARD, PROTECT, COW, MIGRATE, RECLAIM, WRITE_BACK, KINDS };
static const char *const kind_names[] = { "unmap", "discard", "protect", "cow", "migrate", "reclaim", "write_back" };

struct page {
	volatile uint64_t stamp;
	atomic_ulong writes;
	char rest[PAGE - 16];
};

static struct slot {
	/* This count is odd while the slot is being changed. */
	atomic_ulong sequence;
	_Atomic uint64_t stamp;
	atomic_int protection;
	enum kind kind;
	struct page *pages;
	int file;
} slots[SLOTS];

static atomic_ulong stamps, changes[KINDS];
static int memory, clear_refs, direct;
static __thread unsigned int seed;
static __thread sigjmp_buf refused;
static __thread struct page *spare;

static unsigned int below(unsigned int limit)
{
	return rand_r(&seed) / 16 % limit;
}

static void stale(struct slot *slot, const char *what, uint64_t found, uint64_t wanted)
{
	printf("stale translation after %s: %s: %lu, not %lu\n", kind_names[slot->kind], what, found, wanted);
	_exit(3);
}

static void on_fault(int signal __attribute__((unused)))
{
	siglongjmp(refused, 1);
}

static void visit(struct slot *slot)
{
	unsigned long sequence = slot->sequence;
	struct page *page = &slot->pages[below(SLOT_PAGES)];
	int wanted = slot->protection;
	uint64_t stamp = slot->stamp;
	volatile int granted = PROT_NONE;
	volatile uint64_t found = stamp;
	volatile bool writes = (slot->kind == PROTECT || slot->kind == WRITE_BACK) && !below(4);

	if (!sigsetjmp(refused, 0)) {
		found = page->stamp;
		granted = PROT_READ;
		if (writes) {
			page->writes++;
			granted |= PROT_WRITE;
		}
	}
	if (sequence % 2 || slot->sequence != sequence)
		return;
	if (found != stamp)
		stale(slot, "stamp", found, stamp);
	if (granted != (writes ? wanted : wanted & PROT_READ))
		stale(slot, "access", granted, wanted);
}

/* Takes the frames that were just freed, so that the slot does not get its old ones back. */
static void use_up_frames(void)
{
	for (int i = 0; i < SLOT_PAGES; i++)
		spare[i].stamp = 0;
}

/* Writing through /proc puts nothing in this CPU's TLB, so the PTE can stay unused. */
static void restamp(struct slot *slot)
{
	uint64_t stamp = slot->stamp = ++stamps;
	bool through_proc = below(4);

	for (int i = 0; i < SLOT_PAGES; i++) {
		if (through_proc)
			must(pwrite(memory, &stamp, sizeof(stamp), (off_t)&slot->pages[i]), "/proc/self/mem");
		else
			slot->pages[i].stamp = stamp;
	}
}

static void advise(void *pages, int advice)
{
	must(madvise(pages, SLOT_BYTES, advice), "madvise");
}

/* A busy page is not moved, which does the test no harm. */
static void migrate(struct slot *slot)
{
	void *pages[SLOT_PAGES];
	int nodes[SLOT_PAGES], status[SLOT_PAGES], node = below(2);

	for (int i = 0; i < SLOT_PAGES; i++)
		pages[i] = &slot->pages[i], nodes[i] = node;
	must(syscall(SYS_move_pages, 0, SLOT_PAGES, pages, nodes, status, MPOL_MF_MOVE), "move_pages");
}

static void map(struct slot *slot, int flags, long file_slot)
{
	must((long)mmap(slot->pages, SLOT_BYTES, PROT_READ | PROT_WRITE, MAP_FIXED | flags, slot->file,
			file_slot * SLOT_BYTES), "mmap");
}

/* A write through a stale entry does not dirty the page again, and so never reaches the disk. */
static void write_back(struct slot *slot)
{
	unsigned long writes[SLOT_PAGES];
	struct page cached[SLOT_PAGES];

	must(pread(slot->file, cached, SLOT_BYTES, (slot - slots) * SLOT_BYTES), "pread");
	for (int i = 0; i < SLOT_PAGES; i++)
		writes[i] = cached[i].writes;
	must(msync(slot->pages, SLOT_BYTES, MS_SYNC), "msync");
	must(pread(direct, spare, SLOT_BYTES, (slot - slots) * SLOT_BYTES), "pread");
	for (int i = 0; i < SLOT_PAGES; i++) {
		if (spare[i].writes < writes[i])
			stale(slot, "writes on disk", spare[i].writes, writes[i]);
	}
}

static void change(struct slot *slot)
{
	unsigned long sequence = slot->sequence;

	if (sequence % 2 || !atomic_compare_exchange_strong(&slot->sequence, &sequence, sequence + 1))
		return;
	if (slot->kind != PROTECT)
		advise(spare, MADV_DONTNEED);

	switch (slot->kind) {
	case UNMAP:
		if (below(2))
			must(munmap(slot->pages, SLOT_BYTES), "munmap");
		map(slot, MAP_PRIVATE | (below(2) ? MAP_POPULATE : 0), 0);
		break;
	case COW:
		advise(slot->pages, MADV_DONTNEED);
		/* A fault of our own makes the pages around it private to this CPU. */
		if (below(2))
			(void)slot->pages[0].stamp;
		advise(slot->pages, MADV_POPULATE_READ);
		if (below(2))
			sched_yield();
		break;
	case DISCARD:
		if (below(2))
			advise(slot->pages, MADV_FREE);
		if (below(4)) {
			advise(slot->pages, MADV_DONTNEED);
			break;
		}
		must(mprotect(slot->pages, SLOT_BYTES, PROT_NONE), "mprotect");
		advise(slot->pages, MADV_DONTNEED);
		must(mprotect(slot->pages, SLOT_BYTES, PROT_READ | PROT_WRITE), "mprotect");
		break;
	case PROTECT:
		slot->protection = (int[]){ PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE }[below(3)];
		must(mprotect(slot->pages, SLOT_BYTES, slot->protection), "mprotect");
		break;
	case MIGRATE:
		migrate(slot);
		break;
	case RECLAIM:
		advise(slot->pages, MADV_PAGEOUT);
		break;
	default:
		write_back(slot);
	}
	if (slot->kind != PROTECT && slot->kind != WRITE_BACK) {
		use_up_frames();
		restamp(slot);
	}
	changes[slot->kind]++;
	slot->sequence++;
}

/* What the kernel may do to any page, at any time, without a program's noticing. */
static void disturb(struct slot *slot)
{
	unsigned int choice = below(64);

	if (choice == 0 && !below(4)) {
		if (!must(fork(), "fork"))
			_exit(0);
		wait(NULL);
	} else if (choice < 24) {
		/* It clears every accessed bit, and flushes nothing. */
		must(write(clear_refs, "1", 1), "clear_refs");
	} else if (choice < 48) {
		/* The slot may be unmapped just now. */
		madvise(slot->pages, SLOT_BYTES, choice % 2 ? MADV_COLD : MADV_PAGEOUT);
	} else {
		migrate(slot);
	}
}

static void *work(void *cpu)
{
	pin((long)cpu);
	seed = time(NULL) + (long)cpu;
	spare = slots[SLOTS - 1].pages + (1 + (long)cpu) * SLOT_PAGES;
	while (!told) {
		/* Some slots are always in every TLB, and others seldom in any. */
		for (int visits = below(64); visits--;)
			visit(&slots[below(1 + below(1 + below(1 + below(SLOTS))))]);
		if (below(8))
			change(&slots[below(SLOTS)]);
		else
			disturb(&slots[below(SLOTS)]);
	}
	return NULL;
}

static int make_file(const char *name, long file_slots)
{
	int file = must(open(name, O_RDWR | O_CREAT | O_TRUNC, 0600), name);

	must(ftruncate(file, file_slots * SLOT_BYTES), "ftruncate");
	return file;
}

static void set_up(long cpus, const char *only)
{
	long bytes = (SLOTS + cpus + 1) * SLOT_BYTES;
	long area = must((long)mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), "mmap");
	int blank = make_file("blank", 1), shared = make_file("shared", SLOTS), only_kind = 0;

	while (only && strcmp(only, kind_names[only_kind]))
		if (++only_kind == KINDS)
			errx(2, "there is no kind called %s", only);
	direct = must(open("shared", O_RDONLY | O_DIRECT), "O_DIRECT");
	memory = must(open("/proc/self/mem", O_RDWR), "/proc/self/mem");
	clear_refs = must(open("/proc/self/clear_refs", O_WRONLY), "clear_refs");
	for (int i = 0; i < SLOTS; i++) {
		struct slot *slot = &slots[i];

		slot->pages = (struct page *)((area + SLOT_BYTES - 1) & -SLOT_BYTES) + i * SLOT_PAGES;
		slot->kind = only ? only_kind : i % KINDS;
		slot->protection = PROT_READ | PROT_WRITE;
		slot->file = slot->kind == WRITE_BACK ? shared : blank;
		if (slot->kind == WRITE_BACK)
			map(slot, MAP_SHARED, i);
		else if (slot->kind == UNMAP || slot->kind == COW)
			map(slot, MAP_PRIVATE, 0);
		restamp(slot);
	}
}

int main(int argc, char **argv)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);
	pthread_t threads[cpus];

	if (argc < 3 || argc > 4)
		errx(2, "usage: stale_tlb SECONDS FOLDER [KIND]");
	must(chdir(argv[2]), argv[2]);
	set_up_phases(argv[1]);
	set_up(cpus, argv[3]);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = on_fault, .sa_flags = SA_NODEFER }, NULL);

	begin_phase("racing");
	for (long cpu = 0; cpu < cpus; cpu++)
		pthread_create(&threads[cpu], NULL, work, (void *)cpu);
	for (long cpu = 0; cpu < cpus; cpu++)
		pthread_join(threads[cpu], NULL);
	for (int kind = 0; kind < KINDS; kind++)
		printf("%s=%lu%c", kind_names[kind], changes[kind], kind == KINDS - 1 ? '\n' : ' ');
	return 0;
}
