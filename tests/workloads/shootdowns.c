// SPDX-License-Identifier: MIT
/*
 * The workloads that ABIS's paper takes from vm-scalability, at a size for an emulator, and more.
 * Each does a fixed amount of work while the process runs on every CPU. It prints the TLB shootdowns
 * that the machine received meanwhile.
 *
 * usage: shootdowns WORKLOAD FOLDER
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"
#include "pin.h"

#define PAGE 4096L
#define MIB (1L << 20)
#define MIGRATIONS 40
#define SYNCS 8
#define BARRIERS 200

static long cpus;
static atomic_long unfinished;
static void (*job)(long cpu);
static volatile char *area;
static long share;

static long received(void)
{
	FILE *file = fopen("/proc/interrupts", "r");
	char line[4096], *rest;
	long sum = 0;

	while (file && fgets(line, sizeof(line), file)) {
		if (!(rest = strstr(line, "TLB:")))
			continue;
		rest += strlen("TLB:");
		for (long cpu = 0; cpu < cpus; cpu++)
			sum += strtol(rest, &rest, 10);
		fclose(file);
		return sum;
	}
	errx(1, "/proc/interrupts has no TLB row");
}

/* A CPU that went idle would get no shootdowns, so each spins until all are done. */
static void *work(void *cpu)
{
	pin((long)cpu);
	unfinished--;
	while (unfinished > cpus)
		;
	job((long)cpu);
	unfinished--;
	while (unfinished)
		;
	return NULL;
}

static void in_threads(void (*each)(long cpu))
{
	pthread_t threads[cpus];

	job = each;
	unfinished = 2 * cpus;
	for (long cpu = 0; cpu < cpus; cpu++)
		pthread_create(&threads[cpu], NULL, work, (void *)cpu);
	for (long cpu = 0; cpu < cpus; cpu++)
		pthread_join(threads[cpu], NULL);
}

/* Each CPU gets `bytes` of a sparse file, or of anonymous memory. */
static void map(long bytes, int flags)
{
	int file = must(open("shootdowns", O_RDWR | O_CREAT | O_EXCL, 0600), "open");

	share = bytes;
	must(unlink("shootdowns"), "unlink");
	must(ftruncate(file, cpus * share), "ftruncate");
	area = (char *)must((long)mmap(NULL, cpus * share, PROT_READ | PROT_WRITE, flags, file, 0), "mmap");
	madvise((void *)area, cpus * share, MADV_NOHUGEPAGE);
}

#define for_each_page(page, cpu) \
	for (volatile char *page = area + (cpu) * share; page < area + ((cpu) + 1) * share; page += PAGE)

static void read_share(long cpu)
{
	for_each_page(page, cpu)
		(void)*page;
}

static void move_to_and_fro(long cpu)
{
	for (int round = 0; !cpu && round < MIGRATIONS; round++) {
		unsigned long from = 1 << round % 2, to = from ^ 3;

		must(syscall(SYS_migrate_pages, 0, 8, &from, &to), "migrate_pages");
	}
}

static void read_then_write(long cpu)
{
	for_each_page(page, cpu)
		*page = *page + 1;
}

static void write_and_sync(long cpu)
{
	for (int round = 0; round < SYNCS; round++) {
		for_each_page(page, cpu)
			*page = round;
		must(msync((void *)area + cpu * share, share, MS_SYNC), "msync");
	}
}

/* One CPU does it all, since the kernel flushes everything when two do. */
static void discard_page_by_page(long cpu)
{
	for (long offset = 0; !cpu && offset < cpus * share; offset += PAGE)
		must(madvise((void *)area + offset, PAGE, MADV_DONTNEED), "madvise");
}

/* Runtimes decommit memory in this way. The pages were in use until then. */
static void revoke_and_discard(long cpu)
{
	if (!cpu)
		must(mprotect((void *)area, cpus * share, PROT_NONE), "mprotect");
	discard_page_by_page(cpu);
}

static long hinted_pages(void)
{
	FILE *file = fopen("/proc/vmstat", "r");
	char name[64];
	long count;

	while (file && fscanf(file, "%63s %ld", name, &count) == 2) {
		if (!strcmp(name, "numa_pte_updates")) {
			fclose(file);
			return count;
		}
	}
	errx(1, "this kernel has no NUMA balancing");
}

/* NUMA balancing must be on. It turns the PTEs into hints once the process has run for a while. */
static void write_until_hinted(long cpu)
{
	long before = hinted_pages();

	read_then_write(cpu);
	while (hinted_pages() < before + cpus * share / PAGE)
		;
}

/* Each revocation interrupts the other CPUs, whether or not any CPU has used the page. */
static void make_barriers(long cpu)
{
	for (int round = 0; !cpu && round < BARRIERS; round++) {
		must(mprotect((void *)area, PAGE, PROT_READ | PROT_WRITE), "mprotect");
		if (round % 2)
			*area = round;
		must(mprotect((void *)area, PAGE, PROT_NONE), "mprotect");
	}
}

/* The caller's cgroup must hold far less than the file. */
static void read_in_processes(void)
{
	int status;

	for (long cpu = 0; cpu < cpus; cpu++) {
		if (!must(fork(), "fork")) {
			pin(cpu);
			read_share(cpu);
			_exit(0);
		}
	}
	while (wait(&status) > 0)
		if (status)
			errx(1, "a reader failed");
}

int main(int argc, char **argv)
{
	static const struct workload {
		const char *name;
		long bytes;
		int flags;
		/* The first function is not measured. Without a second, separate processes read. */
		void (*prepare)(long cpu), (*run)(long cpu);
	} workloads[] = {
		{ "migrate", 32 * MIB, MAP_SHARED, read_share, move_to_and_fro },
		{ "cow-mt", MIB, MAP_PRIVATE, NULL, read_then_write },
		{ "mmap-read", 64 * MIB, MAP_SHARED, NULL, NULL },
		{ "msync-mt", MIB / 8, MAP_SHARED, NULL, write_and_sync },
		{ "anon-r-seq", 16 * MIB, MAP_PRIVATE | MAP_ANONYMOUS, NULL, read_share },
		{ "synced-unmap", MIB / 2, MAP_SHARED, write_and_sync, discard_page_by_page },
		{ "discard", MIB / 2, MAP_PRIVATE | MAP_ANONYMOUS, read_then_write, discard_page_by_page },
		{ "decommit", MIB / 2, MAP_PRIVATE | MAP_ANONYMOUS, read_then_write, revoke_and_discard },
		{ "hinted", MIB / 2, MAP_PRIVATE | MAP_ANONYMOUS, write_until_hinted, discard_page_by_page },
		{ "barrier", PAGE, MAP_PRIVATE | MAP_ANONYMOUS, read_then_write, make_barriers },
		{}
	};
	const struct workload *workload = workloads;
	long before;

	if (argc != 3)
		errx(2, "usage: shootdowns WORKLOAD FOLDER");
	while (strcmp(workload->name, argv[1]))
		if (!(++workload)->name)
			errx(2, "there is no workload called %s", argv[1]);
	must(chdir(argv[2]), argv[2]);
	cpus = sysconf(_SC_NPROCESSORS_ONLN);

	map(workload->bytes, workload->flags);
	if (workload->prepare)
		in_threads(workload->prepare);
	before = received();
	if (workload->run)
		in_threads(workload->run);
	else
		read_in_processes();
	printf("%ld\n", received() - before);
	return 0;
}
