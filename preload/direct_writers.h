/* SPDX-License-Identifier: MIT */
/*
 * A plugin that is bound deeply, or that asks glibc for a function by name, finds glibc's writers
 * instead of ours. Such a writer would wait for ever at a lock that was spread before the plugin
 * came, and those locks cannot be listed, since a program may free one without destroying it.
 *
 * So the process's copy of glibc's symbol table is pointed at functions that withdraw the readers
 * and then call glibc's.
 */
#ifndef DIRECT_WRITERS_H
#define DIRECT_WRITERS_H

/* This must follow glibc_init(). If the table cannot be changed, the process gets no spread readers. */
void direct_writers_init(void);

#endif
