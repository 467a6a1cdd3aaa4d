/* SPDX-License-Identifier: MIT */
#ifndef VERSIONS_H
#define VERSIONS_H

#include <pthread.h>

struct condition_calls {
	__typeof__(pthread_cond_init) *init;
	__typeof__(pthread_cond_wait) *wait;
	__typeof__(pthread_cond_timedwait) *timedwait;
	__typeof__(pthread_cond_broadcast) *broadcast;
};

extern const struct condition_calls unversioned_calls;

#endif
