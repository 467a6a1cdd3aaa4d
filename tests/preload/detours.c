// SPDX-License-Identifier: MIT
/*
 * A plugin can call glibc without passing the library. The plugins here are found through this
 * program's own search path, which shows that dlopen() still sees its real caller.
 */
#include "support.h"

#include <dlfcn.h>

/* Nothing touches a lock between the plugin's arrival and its write, so the writer must withdraw the readers. */
static void check_plugin(const char *name, int flags)
{
	static const char *const writers[] = { "try_writing", "wait_to_write", "write_by_deadline", "write_by_clock" };
	static pthread_rwlock_t locks[4];

	for (int i = 0; i < 4; i++)
		spread_readers(&locks[i]);

	void *plugin = dlopen(name, RTLD_NOW | flags);

	CHECK(plugin);
	for (int i = 0; i < 4; i++) {
		int (*write)(pthread_rwlock_t *) = dlsym(plugin, writers[i]);

		OK(write(&locks[i]));
		read_often(&locks[i]);
		OK(write(&locks[i]));
	}
	check_early_signal_arrives(dlsym(plugin, "send_signal"));
}

CASE(a_deep_bound_plugin)
{
	check_plugin("libdeep_bound.so", RTLD_DEEPBIND);
}

CASE(a_plugin_that_calls_by_name)
{
	check_plugin("libby_name.so", 0);
}
