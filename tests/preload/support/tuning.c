// SPDX-License-Identifier: MIT
/* Reads the program's own counters, and has locktune switch its policy. */
#include "support.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>

static const volatile struct segment *segment;
static const char *policy;

/* The runner names the policy, so that a library which failed to load cannot pass as glibc. */
__attribute__((constructor)) static void map_segment(void)
{
	const char *path = getenv(SEGMENT_VARIABLE);
	int file;

	policy = getenv("TEST_POLICY") ?: "glibc";
	if (policy_is("glibc"))
		return;
	CHECK(path);
	file = open(path, O_RDONLY);
	CHECK(file >= 0);
	segment = mmap(NULL, sizeof(*segment), PROT_READ, MAP_SHARED, file, 0);
	CHECK(segment != MAP_FAILED);
	OK(close(file));
	EQUAL(segment->settings.version, SEGMENT_VERSION);
	CHECK(segment->settings.attached);
}

bool policy_is(const char *name)
{
	return !strcmp(policy, name);
}

bool policy_queues(void)
{
	return segment && !policy_is("stock");
}

bool policy_delegates(void)
{
	return policy_is("tclock");
}

uint64_t total(enum counter counter)
{
	uint64_t sum = 0;

	for (int class = 0; segment && class < MAX_CLASSES; class++) {
		if (class && !segment->classes[class].ready)
			continue;
		for (int shard = 0; shard < SHARDS; shard++)
			sum += segment->classes[class].counters[shard][counter];
	}
	return sum;
}

const char *fallback_reason(void)
{
	for (int class = 0; segment && class < MAX_CLASSES; class++) {
		if (segment->classes[class].fallen_back == segment->settings.generation)
			return (const char *)segment->classes[class].fallback_reason;
	}
	return NULL;
}

void switch_policy(const char *name, const char *lock)
{
	char pid[16];
	const char *command[] = { "locktune", "switch", pid, "--policy", name, lock ? "--lock" : NULL, lock, NULL };
	posix_spawn_file_actions_t quiet;
	pid_t child;

	CHECK(segment);
	snprintf(pid, sizeof(pid), "%u", segment->settings.pid);
	OK(posix_spawn_file_actions_init(&quiet));
	OK(posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0));
	OK(posix_spawnp(&child, command[0], &quiet, NULL, (char **)command, environ));
	OK(posix_spawn_file_actions_destroy(&quiet));
	OK(join_process(child));
	if (!lock)
		policy = name;
}

/* On a loaded machine, preempted sections alone can make a lock fall back. */
void retry_fallen_locks(void)
{
	if (fallback_reason())
		switch_policy(policy, NULL);
}
