// SPDX-License-Identifier: GPL-2.0-only
/*
 * Builds a configuration from its text, one directive to a line:
 *
 *   order CPU...           the ring; possible CPUs that it omits follow at the end
 *   host shared            this is a guest whose vCPUs the host may preempt
 *   lock NAME POLICY KIND  starts a lock, which the lines below it describe;
 *                          KIND is spinlock, mutex, rwsem, or sleeping for either
 *   task FIELD             that lock of the running task
 *   address START END      locks within these addresses (hex, END excluded)
 *   address torture        the module's own lock of that kind; see torture.c
 *   shape PATH PATH        locks from which both paths lead to the same address;
 *                          a path is the offsets of struct lt_path, with commas
 *   caller START END       locks that this code contends for
 *   max_wait_ms N          a longer wait returns the lock to stock
 *   batch N, spin_ns N, prefetch_lines N   see locks/parameters.h
 *
 * and for a policy that delegates:
 *
 *   section START END [out_of_order]   code whose sections may be delegated
 *   shares WORD...         what those can see of the task that runs them
 *
 * The module trusts this text, which only root can write. It is `locktune apply`
 * that checks the sections against the catalogue.
 */
#include <linux/cpumask.h>
#include <linux/ctype.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "policy.h"
#include "torture.h"
#include "watchdog.h"

const char * const lt_kind_names[LT_KINDS] = {
	[LT_SPINLOCK] = "spinlock",
	[LT_MUTEX] = "mutex",
	[LT_RWSEM] = "rwsem",
};

static const char * const task_lock_names[LT_TASK_LOCKS] = {
	[LT_TASK_FILES] = "files_struct.file_lock",
	[LT_TASK_SIGHAND] = "sighand_struct.siglock",
	[LT_TASK_PAGE_TABLE] = "mm_struct.page_table_lock",
	[LT_TASK_MMAP] = "mm_struct.mmap_lock",
};

static const char * const share_names[LT_SHARES] = {
	[LT_SHARE_CREDENTIALS] = "credentials",
	[LT_SHARE_FILES] = "files",
	[LT_SHARE_MM] = "mm",
	[LT_SHARE_NAMESPACES] = "namespaces",
	[LT_SHARE_CGROUP] = "cgroup",
	[LT_SHARE_ALLOCATOR] = "allocator",
};

static void append_to_ring(struct lt_config *config, unsigned int cpu)
{
	config->position_of[cpu] = config->ring_size;
	config->cpu_at[config->ring_size++] = cpu;
}

static int parse_order(struct lt_config *config, char *words)
{
	unsigned int cpu;
	char *word;

	while ((word = strsep(&words, " "))) {
		if (kstrtouint(word, 10, &cpu) || cpu >= nr_cpu_ids || !cpu_possible(cpu) ||
		    config->position_of[cpu] != LT_NO_POSITION)
			return -EINVAL;
		append_to_ring(config, cpu);
	}
	return 0;
}

static int parse_policy(struct lt_named_lock *named, const char *word)
{
	enum lt_policy policy;

	for (policy = 0; policy < LT_POLICIES; policy++) {
		if (lt_policies[policy].name && !strcmp(word, lt_policies[policy].name)) {
			named->policy = policy;
			return 0;
		}
	}
	/* The word may name a policy that could not be built for this kernel. */
	return __is_defined(HAVE_DELEGATION) ? -EINVAL : -EOPNOTSUPP;
}

static int parse_kind(struct lt_named_lock *named, const char *word)
{
	const struct lt_policy_ops *ops = &lt_policies[named->policy];
	int kind = match_string(lt_kind_names, LT_KINDS, word);

	/* A delegated section is audited for one kind of lock. */
	if (!strcmp(word, "sleeping") && !ops->delegates)
		named->kinds = BIT(LT_MUTEX) | BIT(LT_RWSEM);
	else if (kind >= 0)
		named->kinds = BIT(kind);
	else
		return -EINVAL;

	for (kind = 0; kind < LT_KINDS; kind++) {
		if (!(named->kinds & BIT(kind)))
			continue;
		if (!ops->hooks[kind])
			return -EINVAL;
		named->hooks |= ops->hooks[kind];
	}
	named->config->hooks |= named->hooks;
	return 0;
}

static int parse_lock(struct lt_config *config, char *words)
{
	const char *name = strsep(&words, " "), *policy = strsep(&words, " "), *c;
	struct lt_named_lock *named;

	if (config->nr_locks == LT_MAX_LOCKS)
		return -E2BIG;
	for (c = name; *c; c++) {
		if (!isascii(*c) || !isgraph(*c))
			return -EINVAL;
	}
	named = &config->locks[config->nr_locks];
	named->config = config;
	named->max_wait_ms = LT_DEFAULT_WAIT_MS;
	named->untimed_waits = &config->stats->untimed_waits[config->nr_locks];
	named->counters = &config->stats->locks[config->nr_locks++];
	if (strscpy(named->name, name, sizeof(named->name)) <= 0 || !words)
		return -EINVAL;
	return parse_policy(named, policy) ?: parse_kind(named, words);
}

static int parse_task(struct lt_named_lock *named, const char *field)
{
	int which = match_string(task_lock_names, LT_TASK_LOCKS, field);

	if (which < 0 || named->config->task_locks[which])
		return -EINVAL;
	named->config->task_locks[which] = named;
	return 0;
}

static int parse_shares(struct lt_named_lock *named, char *words)
{
	char *word;
	int share;

	while ((word = strsep(&words, " "))) {
		share = match_string(share_names, LT_SHARES, word);
		if (share < 0)
			return -EINVAL;
		named->shares |= BIT(share);
	}
	return 0;
}

/* A search goes downwards, so of two ranges with one start it finds the one that was listed first. */
static void insert_range(struct lt_ranges *ranges, const struct lt_range *range)
{
	unsigned long reach = 0;
	unsigned int i;

	for (i = ranges->count++; i && ranges->entries[i - 1].start >= range->start; i--)
		ranges->entries[i] = ranges->entries[i - 1];
	ranges->entries[i] = *range;
	ranges->kinds |= range->named->kinds;

	for (i = 0; i < LT_MAX_RANGES; i++) {
		reach = max(reach, ranges->entries[i].end);
		ranges->entries[i].reach = i < ranges->count ? reach : 0;
		ranges->starts[i] = i < ranges->count ? ranges->entries[i].start : ULONG_MAX;
	}
}

static int parse_range(struct lt_ranges *ranges, struct lt_named_lock *named, char *words)
{
	char *start = strsep(&words, " "), *end = strsep(&words, " ");
	struct lt_range range = { .named = named, .out_of_order = words };

	if (!end || kstrtoul(start, 16, &range.start) || kstrtoul(end, 16, &range.end) ||
	    !range.start || range.start >= range.end)
		return -EINVAL;
	if (words && (ranges != &named->config->sections || strcmp(words, "out_of_order")))
		return -EINVAL;
	if (ranges->count == LT_MAX_RANGES)
		return -E2BIG;
	insert_range(ranges, &range);
	if (range.out_of_order)
		named->config->hooks |= lt_policies[named->policy].out_of_order_hooks;
	return 0;
}

/* Only torture.c takes its locks, so any code that does may be delegated. */
static int select_torture_lock(struct lt_named_lock *named)
{
	struct lt_config *config = named->config;
	unsigned long lock = (unsigned long)lt_torture_lock(__ffs(named->kinds));

	if (config->addresses.count == LT_MAX_RANGES || config->sections.count == LT_MAX_RANGES)
		return -E2BIG;
	named->never_aside = true;
	insert_range(&config->addresses, &(struct lt_range){ .start = lock, .end = lock + 1, .named = named });
	if (lt_policies[named->policy].delegates)
		insert_range(&config->sections, &(struct lt_range){ .start = 1, .end = ULONG_MAX, .named = named });
	return 0;
}

static int parse_path(struct lt_path *path, char *offsets)
{
	unsigned int count = 0;
	char *offset;

	while ((offset = strsep(&offsets, ","))) {
		if (count == ARRAY_SIZE(path->offsets) || kstrtoint(offset, 10, &path->offsets[count++]))
			return -EINVAL;
	}
	path->loads = count - 1;
	return 0;
}

static int parse_shape(struct lt_named_lock *named, char *words)
{
	struct lt_config *config = named->config;
	char *first = strsep(&words, " ");
	struct lt_shape *shape;

	/* A shape can be mistaken, and an audit holds for one lock. */
	if (!words || lt_policies[named->policy].delegates)
		return -EINVAL;
	if (config->nr_shapes == LT_MAX_SHAPES)
		return -E2BIG;
	shape = &config->shapes[config->nr_shapes++];
	shape->named = named;
	config->shape_kinds |= named->kinds;
	return parse_path(&shape->paths[0], first) ?: parse_path(&shape->paths[1], words);
}

static int parse_number(unsigned int *number, const char *word, unsigned int most)
{
	return kstrtouint(word, 10, number) || !*number || *number > most ? -EINVAL : 0;
}

static int parse_line(struct lt_config *config, char *line)
{
	char *directive = strsep(&line, " ");
	struct lt_named_lock *named;

	if (!line)
		return *directive ? -EINVAL : 0;
	if (!strcmp(directive, "order"))
		return parse_order(config, line);
	if (!strcmp(directive, "host")) {
		config->in_guest = true;
		return strcmp(line, "shared") ? -EINVAL : 0;
	}
	if (!strcmp(directive, "lock"))
		return parse_lock(config, line);
	if (!config->nr_locks)
		return -EINVAL;

	named = &config->locks[config->nr_locks - 1];
	if (!strcmp(directive, "task"))
		return parse_task(named, line);
	if (!strcmp(directive, "shape"))
		return parse_shape(named, line);
	if (!strcmp(directive, "address") && !strcmp(line, "torture"))
		return select_torture_lock(named);
	if (!strcmp(directive, "address"))
		return parse_range(&config->addresses, named, line);
	/* A spinlock found by its caller may be inside an rwlock, whose unlock has no hook. */
	if (!strcmp(directive, "caller") && !(named->hooks & BIT(LT_HOOK_SPIN_UNLOCK)))
		return parse_range(&config->callers, named, line);
	if (!strcmp(directive, "max_wait_ms"))
		return parse_number(&named->max_wait_ms, line, LT_MAX_WAIT_MS);
	if (!strcmp(directive, "batch"))
		return parse_number(&named->parameters.batch, line, LT_MAX_BATCH);
	if (!strcmp(directive, "spin_ns"))
		return parse_number(&named->parameters.spin_ns, line, LT_MAX_SPIN_NS);
	if (!strcmp(directive, "prefetch_lines"))
		return parse_number(&named->parameters.prefetch_lines, line, LT_MAX_PREFETCH_LINES);
	if (!lt_policies[named->policy].delegates)
		return -EINVAL;
	if (!strcmp(directive, "section"))
		return parse_range(&config->sections, named, line);
	if (!strcmp(directive, "shares"))
		return parse_shares(named, line);
	return -EINVAL;
}

static bool has_section(const struct lt_named_lock *named)
{
	const struct lt_ranges *sections = &named->config->sections;
	unsigned int i;

	for (i = 0; i < sections->count; i++) {
		if (sections->entries[i].named == named)
			return true;
	}
	return false;
}

static int build(struct lt_config *config, const char *text)
{
	char *rest, *line;
	unsigned int i;
	int err = 0;

	config->stats = alloc_percpu(struct lt_cpu_stats);
	config->cpu_at = kcalloc(nr_cpu_ids, sizeof(*config->cpu_at), GFP_KERNEL);
	config->position_of = kcalloc(nr_cpu_ids, sizeof(*config->position_of), GFP_KERNEL);
	config->text = kstrdup(text, GFP_KERNEL);
	if (!config->stats || !config->cpu_at || !config->position_of || !config->text)
		return -ENOMEM;
	for (i = 0; i < nr_cpu_ids; i++)
		config->position_of[i] = LT_NO_POSITION;

	rest = config->text;
	while (!err && (line = strsep(&rest, "\n")))
		err = parse_line(config, line);
	if (err || !config->ring_size || !config->nr_locks)
		return err ?: -EINVAL;

	/* Parsing cut the copy into words, so restore it. */
	memcpy(config->text, text, strlen(text));

	/* With a position for every possible CPU, hotplug needs no callback. */
	for_each_possible_cpu(i) {
		if (config->position_of[i] == LT_NO_POSITION)
			append_to_ring(config, i);
	}

	for (i = 0; i < config->nr_locks; i++) {
		struct lt_named_lock *named = &config->locks[i];

		named->max_wait_jiffies = msecs_to_jiffies(named->max_wait_ms);
		if (lt_policies[named->policy].delegates && !has_section(named))
			return -EINVAL;
	}
	return lt_policies_alloc(config);
}

/**
 * lt_config_parse() - Build a configuration, with its queues, from its text.
 * @text: The directives that the top of this file describes.
 *
 * Return: A configuration that is not yet active, or an ERR_PTR(): -EINVAL for a malformed
 * text, -E2BIG for too many locks or ranges, -ENOMEM, or another error if a policy cannot
 * run on this kernel.
 */
struct lt_config *lt_config_parse(const char *text)
{
	struct lt_config *config = kvzalloc(sizeof(*config), GFP_KERNEL);
	int err;

	if (!config)
		return ERR_PTR(-ENOMEM);

	lt_watchdog_init(config);
	err = build(config, text);
	if (err) {
		lt_config_free(config);
		return ERR_PTR(err);
	}
	return config;
}

/**
 * lt_config_free() - Free a configuration, which may be only partly built.
 * @config: A configuration that is not active, and that no task is using.
 */
void lt_config_free(struct lt_config *config)
{
	lt_watchdog_stop(config);
	lt_policies_free(config);
	kfree(config->text);
	kfree(config->position_of);
	kfree(config->cpu_at);
	free_percpu(config->stats);
	kvfree(config);
}

static void forget_ranges(struct lt_ranges *ranges, const struct module *mod)
{
	unsigned int i;

	for (i = 0; i < ranges->count; i++) {
		struct lt_range *range = &ranges->entries[i];

		if (within_module(range->start, mod)) {
			WRITE_ONCE(range->end, 0);
			range->named->gone = true;
		}
	}
}

/**
 * lt_config_forget_module() - Empty a configuration's ranges that lie in a module.
 * @config: The configuration.
 * @mod: A module that is being unloaded. The next module may be given the same addresses,
 *   for locks and sections of its own.
 */
void lt_config_forget_module(struct lt_config *config, const struct module *mod)
{
	forget_ranges(&config->addresses, mod);
	forget_ranges(&config->callers, mod);
	forget_ranges(&config->sections, mod);
}
