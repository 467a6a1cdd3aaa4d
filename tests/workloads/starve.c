// SPDX-License-Identifier: MIT
/*
 * Repeats one system call, failing one of its allocations each time.
 * It needs /proc/self/fail-nth.
 *
 *   starve configure CONFIG NEW OLD   CONFIG holds OLD or NEW, as the write said
 *   starve load MODULE                the module is whole or absent, likewise
 */
#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "must.h"

#define TEXT_BYTES 16384
/*
 * Each of the first and last few allocations is failed. Those between are mostly pages of
 * large buffers.
 */
#define AT_EACH_END 30
#define BETWEEN 30
/*
 * Only a load's last allocations are the module's own. The kernel's loader warns if it
 * lacks memory.
 */
#define INIT_ALLOCATIONS 4
#define NEVER 100000000

static int fail_nth;

static int open_or_die(const char *path, int flags)
{
	return must(open(path, flags), path);
}

static char *contents(const char *path, char *text)
{
	int file = open_or_die(path, O_RDONLY);

	text[must(read(file, text, TEXT_BYTES - 1), path)] = 0;
	close(file);
	return text;
}

static void arm(int nth)
{
	char text[16];

	must(write(fail_nth, text, sprintf(text, "%d", nth)), "fail-nth");
}

/* Returns how many allocations were still to go before the failure. */
static int disarm(void)
{
	char left[16] = "";

	must(pread(fail_nth, left, sizeof(left) - 1, 0), "fail-nth");
	arm(0);
	return atoi(left);
}

static int configure(char **paths, int nth, bool *refused)
{
	static char new[TEXT_BYTES], old[TEXT_BYTES], found[TEXT_BYTES];
	int config = open_or_die(paths[0], O_WRONLY);
	size_t length = strlen(contents(paths[1], new));
	int left;

	contents(paths[2], old);
	arm(nth);
	*refused = write(config, new, length) < 0;
	left = disarm();
	if (strcmp(contents(paths[0], found), *refused ? old : new))
		errx(1, "after allocation %d failed, the configuration is: %s", nth, found);
	if (!*refused && write(config, old, strlen(old)) < 0)
		err(1, "the old configuration");
	close(config);
	return left;
}

static int load(char **paths, int nth, bool *refused)
{
	int module = open_or_die(paths[0], O_RDONLY);
	char name[64], stats[96];
	int left;

	sscanf(basename(paths[0]), "%63[^.]", name);
	sprintf(stats, "/proc/%s/stats", name);
	arm(nth);
	*refused = syscall(SYS_finit_module, module, "", 0);
	left = disarm();
	if (*refused != !!access(stats, F_OK))
		errx(1, "after allocation %d failed, %s is half there", nth, name);
	if (!*refused && syscall(SYS_delete_module, name, 0))
		err(1, "%s", name);
	close(module);
	return left;
}

int main(int count, char **words)
{
	int (*call)(char **paths, int nth, bool *refused);
	int total, tries = 0, refusals = 0;
	bool refused;

	if (count == 5 && !strcmp(words[1], "configure"))
		call = configure;
	else if (count == 3 && !strcmp(words[1], "load"))
		call = load;
	else
		errx(2, "usage: starve configure CONFIG NEW OLD | load MODULE");
	fail_nth = open_or_die("/proc/self/fail-nth", O_RDWR);

	/* The first call also fills caches. */
	call(words + 2, NEVER, &refused);
	total = NEVER - call(words + 2, NEVER, &refused);
	for (int nth = total; nth && !(call == load && refusals == INIT_ALLOCATIONS); nth--) {
		if (nth > AT_EACH_END && nth <= total - AT_EACH_END && nth % (total / BETWEEN))
			continue;
		call(words + 2, nth, &refused);
		tries++;
		refusals += refused;
	}
	printf("%d of %d allocations were failed, and %d calls refused\n", tries, total, refusals);
	call(words + 2, NEVER, &refused);
	if (refused || !refusals)
		errx(1, "it must be refused at times, and succeed when nothing fails");
	return 0;
}
