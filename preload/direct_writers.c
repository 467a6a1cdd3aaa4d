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

static void redirect_writers(const struct symbols *symbols)
{
	const struct {
		void *from, *to;
	} writers[] = {
		WRITER(pthread_rwlock_wrlock), WRITER(pthread_rwlock_trywrlock),
		WRITER(pthread_rwlock_timedwrlock), WRITER(pthread_rwlock_clockwrlock),
	};

	/* A function has one symbol for each of its names and versions. */
	for (Elf64_Sym *symbol = symbols->first; symbol < symbols->first + symbols->count; symbol++)
		for (size_t i = 0; i < sizeof(writers) / sizeof(*writers); i++)
			if (symbols->base + symbol->st_value == (uintptr_t)writers[i].from)
				store(symbol->st_value, (uintptr_t)writers[i].to - symbols->base);
}

/* Returns 1 if @loaded holds the @symbols, and they have been changed. */
static int change_table(struct dl_phdr_info *loaded, size_t size, void *symbols)
{
	uintptr_t table = (uintptr_t)((struct symbols *)symbols)->first;

	(void)size;
	for (const Elf64_Phdr *part = loaded->dlpi_phdr; part < loaded->dlpi_phdr + loaded->dlpi_phnum; part++) {
		uintptr_t start = loaded->dlpi_addr + part->p_vaddr, skipped = start % PAGE_BYTES;
		int rights = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);

		if (part->p_type != PT_LOAD || table - start >= part->p_memsz)
			continue;
		/* Taking the whole segment leaves the process's mappings as they were. */
		if (rights & PROT_WRITE || sys(mprotect, start - skipped, skipped + part->p_memsz, rights | PROT_WRITE))
			return 0;
		redirect_writers(symbols);
		sys(mprotect, start - skipped, skipped + part->p_memsz, rights);
		return 1;
	}
	return 0;
}

void direct_writers_init(void)
{
	struct symbols symbols = symbols_of(exporter_of(own_object()->l_next, "pthread_rwlock_wrlock"));

	if (!symbols.count || !GLIBC(dl_iterate_phdr)(change_table, &symbols))
		__sync_fetch_and_or(&detours, DETOUR_TO_WRITERS);
}
