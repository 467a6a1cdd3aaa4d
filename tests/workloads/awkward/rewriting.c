// SPDX-License-Identifier: MIT
/* A hot loop calls a function that returns its own version, and the function is rewritten twice. */
#include "awkward.h"

#include <fcntl.h>

#define VERSIONS 3
#define SEEKS_AFTER_CLOSE 40
/* The offset of the constant in `mov $VERSION, %eax; ret`. */
#define VERSION_OFFSET 1

/* Each version has a page of its own, so that the loop's code stays as it was. */
asm(".pushsection .text\n"
    ".balign 4096\n"
    "built_in:\n"
    ".irp version, 1, 2, 3\n"
    "mov $\\version, %eax\n"
    "ret\n"
    ".balign 4096\n"
    ".endr\n"
    ".popsection");
extern char built_in[] __attribute__((visibility("hidden")));
extern char __executable_start[] __attribute__((visibility("hidden")));

static char *code;
/* Index 0 is harmless, and index 1 changes the code. */
static char decoy, *targets[2] = { &decoy };
static char paths[2][16] = { "decoy.XXXXXX", "code.XXXXXX" };
static int memory, file;
/* The offset of the first version in `file`. */
static off_t file_offset;

static int call_code(void)
{
	return ((int (*)(void))code)();
}

static void remove_files(void)
{
	unlink(paths[0]);
	unlink(paths[1]);
}

static char *map_version(char *address, int version)
{
	return (char *)must((long)mmap(address, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | (address ? MAP_FIXED : 0),
				       file, file_offset + (version - 1) * PAGE), "mmap");
}

/* The file has a page for each version, and nothing has it open for writing. */
static void map_from_file(void)
{
	int writer = must(mkstemp(paths[1]), "mkstemp");

	close(must(mkstemp(paths[0]), "mkstemp"));
	atexit(remove_files);
	must(write(writer, built_in, VERSIONS * PAGE), "write");
	close(writer);
	file = must(open(paths[1], O_RDONLY), "open");
	code = map_version(NULL, 1);
}

/* The executable is translated on every file system that a guest has. */
static void map_from_executable(void)
{
	file = must(open("/proc/self/exe", O_RDONLY), "open");
	file_offset = built_in - __executable_start;
	code = map_version(NULL, 1);
}

/* A step makes a system call and then calls the code. If `now`, it first writes version `next`. */
ONE_PATH static void rewrite(int (*step)(bool now, char next))
{
	for (int version = 1; version <= VERSIONS; version++) {
		long left = RUN_UP, wrong = 0;
		int found;

		begin_phase("calling");
		do {
			left -= told;
			found = step(!left & (version < VERSIONS), version + 1);
			wrong += found != version + ((left <= 0) & (version < VERSIONS));
		} while (left > -RUN_UP);
		printf("version %d, after %ld wrong results\n", found, wrong);
	}
}

ONE_PATH static int step_mprotect(bool now, char next)
{
	if (now) {
		must(mprotect(code, PAGE, PROT_READ | PROT_WRITE), "mprotect");
		code[VERSION_OFFSET] = next;
		must(mprotect(code, PAGE, PROT_READ | PROT_EXEC), "mprotect");
	}
	seek(0);
	return call_code();
}

CASE(rewrite_mprotect)
{
	code = built_in;
	rewrite(step_mprotect);
}

ONE_PATH static int step_poke(bool now, char next)
{
	must(pwrite(memory, &next, 1, (off_t)targets[now]), "pwrite");
	return call_code();
}

/* The first write copies the page. The second changes no mapping at all. */
CASE(rewrite_proc_mem)
{
	code = built_in;
	targets[1] = code + VERSION_OFFSET;
	memory = must(open("/proc/self/mem", O_RDWR), "/proc/self/mem");
	rewrite(step_poke);
}

ONE_PATH static int step_remap(bool now, char next)
{
	if (now) {
		must(munmap(code, PAGE), "munmap");
		map_version(code, next);
	}
	seek(0);
	return call_code();
}

CASE(rewrite_remap)
{
	map_from_executable();
	rewrite(step_remap);
}

/* The forks share their parent's translation, and must keep the first version when it moves on. */
CASE(rewrite_beside_forks)
{
	volatile bool *has_ended = (bool *)must((long)mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
							   MAP_SHARED | MAP_ANONYMOUS, -1, 0), "mmap");
	int status;

	map_from_executable();
	for (int forks = 0; forks < 2; forks++) {
		bool was_wrong = false;

		if (must(fork(), "fork"))
			continue;
		while (!*has_ended)
			was_wrong |= step_remap(false, 0) != 1;
		_exit(was_wrong);
	}
	rewrite(step_remap);
	*has_ended = true;
	while (wait(&status) > 0)
		printf("a fork's status is %#x\n", status);
}

ONE_PATH static int step_write_file(bool now, char next)
{
	int writer = must(open(paths[now], O_WRONLY), "open"), found;

	must(pwrite(writer, &next, 1, VERSION_OFFSET), "pwrite");
	found = call_code();
	/* This ends every chain, since the kernel frees the file on the way to user mode. */
	close(writer);
	for (int i = 0; i < SEEKS_AFTER_CLOSE; i++)
		seek(0);
	return found;
}

CASE(rewrite_file)
{
	map_from_file();
	rewrite(step_write_file);
}

ONE_PATH static int step_store(bool now, char next)
{
	seek(0);
	*(volatile char *)targets[now] = next;
	return call_code();
}

ONE_PATH static int step_alias(bool now, char next)
{
	if (now && !targets[1]) {
		int writer = must(open(paths[1], O_RDWR), "open");

		targets[1] = (char *)must((long)mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, writer, 0), "mmap") + VERSION_OFFSET;
		close(writer);
	}
	return step_store(now, next);
}

/* The alias appears only when the code is already hot. */
CASE(rewrite_alias)
{
	map_from_file();
	rewrite(step_alias);
}

/* It loads before it stores, so on tmpfs the store causes no fault that could set the file's time. */
static void store_in_passing(char next)
{
	int writer = must(open(paths[1], O_RDWR), "open");
	volatile char *alias = (char *)must((long)mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, writer, 0), "mmap");

	if (alias[VERSION_OFFSET] != next)
		alias[VERSION_OFFSET] = next;
}

ONE_PATH static int step_passing_alias(bool now, char next)
{
	if (now) {
		pid_t child = must(fork(), "fork");

		if (!child) {
			store_in_passing(next);
			_exit(0);
		}
		must(waitpid(child, NULL, 0), "waitpid");
	}
	seek(0);
	return call_code();
}

/* Another process's alias comes and goes between two of the loop's calls. */
CASE(rewrite_passing_alias)
{
	map_from_file();
	rewrite(step_passing_alias);
}

CASE(rewrite_anonymous)
{
	code = (char *)must((long)mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
			    "mmap");
	memcpy(code, built_in, PAGE);
	targets[1] = code + VERSION_OFFSET;
	rewrite(step_store);
}

static atomic_int published = 1;
static atomic_long calls, stale;

static void *call_for_ever(void *unused)
{
	for (;; calls++) {
		int least;

		seek(0);
		least = published;
		stale += call_code() < least;
	}
	return unused;
}

CASE(rewrite_from_thread)
{
	map_from_executable();
	start_thread(call_for_ever, NULL);
	for (int version = 1; version <= VERSIONS; version++) {
		if (version > 1)
			map_version(code, version);
		published = version;
		sit_out_phase("calling");
		for (long enough = calls + RUN_UP; calls < enough;)
			usleep(1000);
		printf("version %d, after %ld stale results\n", call_code(), stale);
	}
}
