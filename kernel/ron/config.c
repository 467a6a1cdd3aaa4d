// SPDX-License-Identifier: GPL-2.0-only
/*
 * Builds a configuration from its text, one directive to a line:
 *
 *   order CPU...         the ring; possible CPUs that it omits follow at the end
 *   lock NAME            starts a lock, which the lines below it select
 *   task FIELD           that lock of the running task
 *   address START END    spinlocks within these addresses (hex, END excluded)
 *   caller START END     spinlocks that this code contends for
 */
#include <linux/cpumask.h>
#include <linux/ctype.h>
#include <linux/module.h>
#include <linux/overflow.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <linux/vmalloc.h>

#include "internal.h"

static const char * const task_lock_names[RON_TASK_LOCKS] = {
	[RON_TASK_FILES] = "files_struct.file_lock",
	[RON_TASK_SIGHAND] = "sighand_struct.siglock",
	[RON_TASK_PAGE_TABLE] = "mm_struct.page_table_lock",
};

static void append_to_ring(struct ron_config *config, unsigned int cpu)
{
	config->position_of[cpu] = config->ring_size;
	config->cpu_at[config->ring_size++] = cpu;
}

static int parse_order(struct ron_config *config, char *words)
{
	unsigned int cpu;
	char *word;

	while ((word = strsep(&words, " "))) {
		if (kstrtouint(word, 10, &cpu) || cpu >= nr_cpu_ids || !cpu_possible(cpu) ||
		    config->position_of[cpu] != RON_NOBODY)
			return -EINVAL;
		append_to_ring(config, cpu);
	}
	return 0;
}

static int parse_lock(struct ron_config *config, const char *name)
{
	const char *c;

	if (config->nr_locks == RON_MAX_LOCKS)
		return -E2BIG;
	for (c = name; *c; c++) {
		if (!isascii(*c) || !isgraph(*c))
			return -EINVAL;
	}
	if (strscpy(config->locks[config->nr_locks].name, name, RON_MAX_NAME + 1) <= 0)
		return -EINVAL;
	config->nr_locks++;
	return 0;
}

static int parse_task(struct ron_config *config, const char *field, int lock)
{
	int which = match_string(task_lock_names, RON_TASK_LOCKS, field);

	if (which < 0 || config->task_locks[which] != RON_NO_LOCK)
		return -EINVAL;
	config->task_locks[which] = lock;
	return 0;
}

static int parse_range(struct ron_ranges *ranges, char *words, int lock)
{
	struct ron_range range = { .lock = lock };
	char *start = strsep(&words, " ");

	if (!words || kstrtoul(start, 16, &range.start) || kstrtoul(words, 16, &range.end) ||
	    !range.start || range.start >= range.end)
		return -EINVAL;
	if (ranges->count == RON_MAX_RANGES)
		return -E2BIG;
	ranges->entries[ranges->count++] = range;
	return 0;
}

static int parse_line(struct ron_config *config, char *line)
{
	char *directive = strsep(&line, " ");
	int lock = (int)config->nr_locks - 1;

	if (!line)
		return *directive ? -EINVAL : 0;
	if (!strcmp(directive, "order"))
		return parse_order(config, line);
	if (!strcmp(directive, "lock"))
		return parse_lock(config, line);
	if (lock < 0)
		return -EINVAL;
	if (!strcmp(directive, "task"))
		return parse_task(config, line, lock);
	if (!strcmp(directive, "address"))
		return parse_range(&config->addresses, line, lock);
	if (!strcmp(directive, "caller"))
		return parse_range(&config->callers, line, lock);
	return -EINVAL;
}

static struct ron_config *config_alloc(void)
{
	struct ron_config *config = kvzalloc(sizeof(*config), GFP_KERNEL);
	unsigned int i;

	if (!config)
		return NULL;

	config->gate_size = L1_CACHE_ALIGN(sizeof(struct ron_gate) +
					   RON_WORDS(nr_cpu_ids) * sizeof(struct lt_word));
	config->gates = vzalloc(config->gate_size << RON_GATE_BITS);
	config->stats = alloc_percpu(struct ron_cpu_stats);
	config->cpu_at = kcalloc(nr_cpu_ids, sizeof(*config->cpu_at), GFP_KERNEL);
	config->position_of = kcalloc(nr_cpu_ids, sizeof(*config->position_of), GFP_KERNEL);
	if (!config->gates || !config->stats || !config->cpu_at || !config->position_of) {
		ron_config_free(config);
		return NULL;
	}

	for (i = 0; i < nr_cpu_ids; i++)
		config->position_of[i] = RON_NOBODY;
	for (i = 0; i < RON_TASK_LOCKS; i++)
		config->task_locks[i] = RON_NO_LOCK;
	return config;
}

struct ron_config *ron_config_parse(const char *text)
{
	struct ron_config *config = config_alloc();
	char *rest, *line;
	unsigned int cpu;
	int err = -ENOMEM;

	if (!config)
		return ERR_PTR(err);

	config->text = kstrdup(text, GFP_KERNEL);
	rest = config->text;
	if (rest)
		err = 0;
	while (!err && (line = strsep(&rest, "\n")))
		err = parse_line(config, line);
	if (!err && (!config->ring_size || !config->nr_locks))
		err = -EINVAL;
	if (err) {
		ron_config_free(config);
		return ERR_PTR(err);
	}

	/* Parsing cut the copy into words. */
	memcpy(config->text, text, strlen(text));

	/* With a position for every possible CPU, hotplug needs no callback. */
	for_each_possible_cpu(cpu) {
		if (config->position_of[cpu] == RON_NOBODY)
			append_to_ring(config, cpu);
	}
	return config;
}

void ron_config_free(struct ron_config *config)
{
	if (!config)
		return;
	kfree(config->text);
	kfree(config->position_of);
	kfree(config->cpu_at);
	free_percpu(config->stats);
	vfree(config->gates);
	kvfree(config);
}

static void forget_ranges(struct ron_config *config, struct ron_ranges *ranges,
			  const struct module *mod)
{
	unsigned int i;

	for (i = 0; i < ranges->count; i++) {
		struct ron_range *range = &ranges->entries[i];

		if (within_module(range->start, mod)) {
			WRITE_ONCE(range->end, 0);
			config->locks[range->lock].gone = true;
		}
	}
}

/* The next module may be given the same addresses, for locks of its own. */
void ron_config_forget_module(struct ron_config *config, const struct module *mod)
{
	forget_ranges(config, &config->addresses, mod);
	forget_ranges(config, &config->callers, mod);
}
