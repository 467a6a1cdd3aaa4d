// SPDX-License-Identifier: GPL-2.0-only
/* The hash tables, their locks, and the checks on whoever is inside. */
#include <linux/delay.h>
#include <linux/string.h>
#include <linux/timex.h>

#include "table.h"

/* A section lasts long enough for a queue to form, but several still fit into one batch. */
#define HOLD_US 3

static DEFINE_SPINLOCK(table_spinlock);
static DEFINE_MUTEX(table_mutex);
static DECLARE_RWSEM(table_rwsem);
static DEFINE_SPINLOCK(table_inner_spinlock);
static DEFINE_MUTEX(table_inner_mutex);
static DECLARE_RWSEM(table_inner_rwsem);
static DEFINE_SPINLOCK(table_irq_spinlock);

/* A nested pattern must take its locks in this order. */
static struct table tables[] = {
	{ "mutex", MUTEX, &table_mutex },
	{ "rwsem", RWSEM, &table_rwsem },
	{ "spinlock", SPINLOCK, &table_spinlock },
	{ "inner_mutex", MUTEX, &table_inner_mutex },
	{ "inner_rwsem", RWSEM, &table_inner_rwsem },
	{ "inner_spinlock", SPINLOCK, &table_inner_spinlock },
	{ "irq_spinlock", SPINLOCK, &table_irq_spinlock },
	{ "broken", BROKEN },
};

struct table *table_named(const char *name)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(tables); i++) {
		if (!strncmp(tables[i].name, name, TABLE_NAME_BYTES))
			return &tables[i];
	}
	return NULL;
}

/* Returns the link that leads to @key, or else the one that ends its chain. */
static u8 *look_up(struct visit *visit, struct table *table, unsigned int key)
{
	u8 *link = &table->buckets[key % TABLE_BUCKETS], found;
	unsigned int steps = 0;

	while ((found = READ_ONCE(*link)) && found != key + 1 && steps++ < TABLE_KEYS)
		link = &table->next[found - 1];
	if ((found == key + 1) != test_bit(key, table->present))
		saw(visit, SAW_WRONG_CONTENTS);
	return link;
}

/* Adds or removes a key, and leaves time between reading the chain and writing it. */
void begin_write(struct visit *visit, struct table *table)
{
	unsigned int key = get_cycles() / 16 % TABLE_KEYS;
	u8 *link;

	if (atomic_inc_return(&table->writers) != 1)
		saw(visit, SAW_TWO_WRITERS);
	link = look_up(visit, table, key);
	udelay(HOLD_US);
	if (test_and_change_bit(key, table->present)) {
		WRITE_ONCE(*link, table->next[key]);
	} else {
		WRITE_ONCE(table->next[key], 0);
		WRITE_ONCE(*link, key + 1);
	}
}

void end_write(struct visit *visit, struct table *table)
{
	if (atomic_read(&table->readers))
		saw(visit, SAW_READER_WITH_WRITER);
	atomic_dec(&table->writers);
}

/* The caller has counted itself in table->readers. */
void finish_read(struct visit *visit, struct table *table)
{
	unsigned int key;

	for (key = 0; key < TABLE_KEYS; key++)
		look_up(visit, table, key);
	udelay(HOLD_US);
	if (atomic_read(&table->writers))
		saw(visit, SAW_READER_WITH_WRITER);
	atomic_dec(&table->readers);
}
