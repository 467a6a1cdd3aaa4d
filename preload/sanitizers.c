/* SPDX-License-Identifier: MIT */
#include "sanitizers.h"

#include <link.h>

#include "glibc.h"

#define WEAK __attribute__((weak, visibility("default")))

WEAK void __asan_init(void), __hwasan_init(void), __lsan_init(void), __msan_init(void),
	__tsan_init(void);

static bool has_started;

bool has_sanitizer(void)
{
	store(has_started, true);
	return __asan_init || __hwasan_init || __lsan_init || __msan_init || __tsan_init;
}

struct visitor {
	int (*visit)(struct dl_phdr_info *object, size_t size, void *data);
	void *data;
};

static int visit_others(struct dl_phdr_info *object, size_t size, void *data)
{
	const struct visitor *visitor = data;

	if (object->dlpi_name == own_object()->l_name)
		return 0;
	return visitor->visit(object, size, visitor->data);
}

/*
 * AddressSanitizer ends the program if its runtime is not the first library in this list, for fear
 * that an earlier one takes its calls away. This library passes them all on, so it leaves itself
 * out of the list while that check runs, which is before any constructor.
 */
EXPORT int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data)
{
	__auto_type iterate = GLIBC(dl_iterate_phdr);

	if (likely(!__asan_init || load(has_started)))
		return iterate(visit, data);
	return iterate(visit_others, &(struct visitor){ visit, data });
}
