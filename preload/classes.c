/* SPDX-License-Identifier: MIT */
#include "classes.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "names.h"

#define KNOWN_BITS 16
#define KNOWN_PROBES 32

struct segment *segment;

/* Addresses already named, each as address << 16 | kind << 14 | class. */
static uint64_t known[1 << KNOWN_BITS];

_Static_assert(MAX_CLASSES <= 1 << 14, "a class must fit in known[]");

const char *segment_attach(const char *path)
{
	long file = sys(open, path, O_RDWR | O_CLOEXEC), address = -1;
	struct stat status;

	if (file < 0)
		return "its shared file is gone, or belongs to another user";
	if (!sys(fstat, file, &status) && status.st_size == sizeof(*segment))
		address = sys(mmap, 0, sizeof(*segment), PROT_READ | PROT_WRITE, MAP_SHARED, file);
	/* The mapping keeps this lock, so the program sees no descriptor of ours. */
	sys(flock, file, LOCK_SH);
	sys(close, file);

	struct segment *found = (void *)address;

	if (address < 0 || found->settings.magic != SEGMENT_MAGIC ||
	    found->settings.version != SEGMENT_VERSION)
		return "its shared file is from another locktune";
	segment = found;
	return NULL;
}

struct place current_place(void)
{
	return segment->places[(unsigned int)sched_getcpu() % MAX_CPUS];
}

static unsigned int class_named(const char *name, enum kind kind)
{
	uint64_t hash = 0xcbf29ce484222325 + kind; /* FNV-1a */

	for (const char *letter = name; *letter; letter++)
		hash = (hash ^ *letter) * 0x100000001b3;
	hash |= 1;

	for (unsigned int step = 0; step < MAX_CLASSES - 1; step++) {
		unsigned int index = 1 + (hash / 2 + step) % (MAX_CLASSES - 1);
		struct lock_class *class = &segment->classes[index];
		uint64_t found = __sync_val_compare_and_swap(&class->hash, 0, hash);

		if (found && found != hash)
			continue;
		/* Racing threads write the same bytes, so none has to wait for another. */
		if (!__atomic_load_n(&class->ready, __ATOMIC_ACQUIRE)) {
			strcpy(class->name, name);
			class->kind = kind;
			__atomic_store_n(&class->ready, 1, __ATOMIC_RELEASE);
		}
		return index;
	}
	return 0;
}

/* The site of a first lock can differ between runs, so a fixed address is the better name. */
static unsigned int class_by_naming(const void *lock, enum kind kind, unsigned long site)
{
	const void *caller = (void *)(site & ~INIT_SITE);
	char name[NAME_BYTES];

	if (name_variable(lock, name) || (!(site & INIT_SITE) && name_location(lock, name)) ||
	    name_location(caller, name))
		return class_named(name, kind);
	return 0;
}

static unsigned int class_index(const void *lock, enum kind kind, unsigned long site)
{
	uint64_t key = (is_in_image(lock) ? (unsigned long)lock : site) << 2 | kind;
	uint64_t start = key * 0x9e3779b97f4a7c15 >> (64 - KNOWN_BITS);

	for (int probe = 0; probe < KNOWN_PROBES; probe++) {
		uint64_t *slot = &known[(start + probe) % (1 << KNOWN_BITS)];
		uint64_t entry = __atomic_load_n(slot, __ATOMIC_ACQUIRE);

		if (!entry) {
			entry = key << 14 | class_by_naming(lock, kind, site);
			__sync_bool_compare_and_swap(slot, 0, entry);
		}
		if (entry >> 14 << 14 == key << 14)
			return entry % (1 << 14);
	}
	return 0;
}

struct lock_class *class_of(const void *lock, enum kind kind, unsigned long site)
{
	struct lock_class *class = &segment->classes[class_index(lock, kind, site)];

	if (unlikely(!load(class->ready))) {
		strcpy(class->name, "(unnamed)");
		__atomic_store_n(&class->ready, 1, __ATOMIC_RELEASE);
	}
	return class;
}

enum policy class_choose_policy(struct lock_class *class, uint32_t generation)
{
	const char *plus = strrchr(class->name, '+');
	size_t stem = plus ? plus - class->name : 0;
	uint32_t rules = class == segment->classes ? 0 : load(segment->settings.rule_count);
	uint32_t policy = load(segment->settings.policy);
	struct lt_parameters parameters = { 0 };

	for (struct rule *rule = segment->rules; rule < segment->rules + rules; rule++) {
		bool exact = !strncmp(rule->name, class->name, NAME_BYTES);

		if (exact || (stem && !strncmp(rule->name, class->name, stem) && !rule->name[stem])) {
			policy = rule->policy;
			parameters = rule->parameters;
		}
		if (exact)
			break;
	}
	store(class->parameters.batch, parameters.batch);
	store(class->parameters.spin_ns, parameters.spin_ns);
	store(class->parameters.prefetch_lines, parameters.prefetch_lines);
	if (policy >= POLICIES || segment->settings.measuring)
		policy = POLICY_STOCK;
	/* If the rules were changing meanwhile, a later generation follows. */
	store(class->choice, generation << 8 | policy);
	return policy;
}

/* A daemon may have closed descriptor 2 and opened a database there; a pipe may be full. */
static bool stderr_can_be_used(void)
{
	struct pollfd output = { .fd = 2, .events = POLLOUT };
	struct stat status;

	return !sys(fstat, 2, &status) && status.st_dev == segment->settings.stderr_device &&
	       status.st_ino == segment->settings.stderr_inode && sys(poll, &output, 1, 0) == 1 &&
	       output.revents == POLLOUT;
}

void class_fall_back(struct lock_class *class, const char *reason)
{
	uint32_t generation = load(segment->settings.generation);
	const char *words[] = { "locktune: ", class->name, " falls back to stock: ", reason, "\n" };
	struct iovec line[5];

	if (load(class->fallen_back) == generation)
		return;
	strncpy(class->fallback_reason, reason, NAME_BYTES - 1);
	store(class->strikes, 0);
	if (__atomic_exchange_n(&class->fallen_back, generation, __ATOMIC_RELEASE) == generation ||
	    !stderr_can_be_used())
		return;
	for (int i = 0; i < 5; i++)
		line[i] = (struct iovec){ (void *)words[i], strlen(words[i]) };
	sys(writev, 2, line, 5);
}
