/* SPDX-License-Identifier: MIT */
#include "direct_writers.h"

#include <link.h>
#include <sys/mman.h>

#include "detours.h"
#include "spread_readers.h"

#define DEFINE_WRITER(name, parameters, arguments) \
	static int direct_##name parameters \
	{ \
		struct rwlock *rwlock = (struct rwlock *)lock; \
		if (rwlock->is_shared) \
			return GLIBC(name) arguments; \
		spread_bar(rwlock); \
		int error = GLIBC(name) arguments; \
		spread_unbar(rwlock); \
		return error; \
	}

DEFINE_WRITER(pthread_rwlock_wrlock, (pthread_rwlock_t *lock), (lock))
DEFINE_WRITER(pthread_rwlock_trywrlock, (pthread_rwlock_t *lock), (lock))
DEFINE_WRITER(pthread_rwlock_timedwrlock, (pthread_rwlock_t *lock, const struct timespec *deadline), (lock, deadline))
DEFINE_WRITER(pthread_rwlock_clockwrlock, (pthread_rwlock_t *lock, clockid_t clock, const struct timespec *deadline),
	      (lock, clock, deadline))

#define WRITER(name) { GLIBC(name), direct_##name }

static void redirect_writers(const struct link_map *glibc)
{
	const struct {
		void *from, *to;
	} writers[] = {
		WRITER(pthread_rwlock_wrlock), WRITER(pthread_rwlock_trywrlock),
		WRITER(pthread_rwlock_timedwrlock), WRITER(pthread_rwlock_clockwrlock),
	};
	unsigned int count;
	Elf64_Sym *symbols = symbols_of(glibc, &count);

	/* A function has one symbol for each of its names and versions. */
	for (Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++)
		for (size_t i = 0; i < sizeof(writers) / sizeof(*writers); i++)
			if (glibc->l_addr + symbol->st_value == (uintptr_t)writers[i].from)
				store(symbol->st_value, (uintptr_t)writers[i].to - glibc->l_addr);
}

/* Returns 1 if @loaded is @glibc and its table has been changed. */
static int change_table(struct dl_phdr_info *loaded, size_t size, void *glibc)
{
	unsigned int count;
	uintptr_t table = (uintptr_t)symbols_of(glibc, &count);

	(void)size;
	for (const Elf64_Phdr *part = loaded->dlpi_phdr; part < loaded->dlpi_phdr + loaded->dlpi_phnum; part++) {
		uintptr_t start = loaded->dlpi_addr + part->p_vaddr, skipped = start % PAGE_BYTES;
		int rights = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);

		if (part->p_type != PT_LOAD || table - start >= part->p_memsz)
			continue;
		/* Taking the whole segment leaves the process's mappings as they were. */
		if (!count || rights & PROT_WRITE || sys(mprotect, start - skipped, skipped + part->p_memsz, rights | PROT_WRITE))
			return 0;
		redirect_writers(glibc);
		sys(mprotect, start - skipped, skipped + part->p_memsz, rights);
		return 1;
	}
	return 0;
}

void direct_writers_init(void)
{
	const struct link_map *glibc = exporter_of(own_object()->l_next, "pthread_rwlock_wrlock");

	if (!GLIBC(dl_iterate_phdr)(change_table, (void *)glibc))
		__sync_fetch_and_or(&detours, DETOUR_TO_WRITERS);
}
