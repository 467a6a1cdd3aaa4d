/* SPDX-License-Identifier: GPL-2.0-only */
/* The size of the table of RON queues. The tests read it too, to make two locks collide. */
#ifndef LOCKTUNE_RON_TABLE_H
#define LOCKTUNE_RON_TABLE_H

/* A lock's address is hashed to this many bits to choose its RON queue. */
#define RON_QUEUE_BITS 10

#endif /* LOCKTUNE_RON_TABLE_H */
