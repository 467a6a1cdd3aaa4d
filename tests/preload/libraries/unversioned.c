// SPDX-License-Identifier: MIT
/* This is linked without glibc, as some vendors' libraries are, so its symbols have no versions. */
#include "../posix/versions.h"

const struct condition_calls unversioned_calls = {
	pthread_cond_init, pthread_cond_wait, pthread_cond_timedwait, pthread_cond_broadcast,
};
