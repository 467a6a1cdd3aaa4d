// SPDX-License-Identifier: MIT
/*
 * Fills a LevelDB database, then reads random keys and checks every value. Each read takes the
 * database's one mutex twice. Prints the reads per second.
 */
#include <leveldb/c.h>

#include "load.h"

#define KEYS 20000
#define KEY_BYTES 16

static leveldb_t *db;

static void check(const char *error)
{
	if (error)
		errx(1, "%s", error);
}

static void make_entry(unsigned number, char key[KEY_BYTES + 1], char value[VALUE_BYTES])
{
	snprintf(key, KEY_BYTES + 1, "%0*u", KEY_BYTES, number);
	make_value(value, number);
}

static void fill(void)
{
	leveldb_writebatch_t *batch = leveldb_writebatch_create();
	char key[KEY_BYTES + 1], value[VALUE_BYTES], *error = NULL;

	for (unsigned number = 0; number < KEYS; number++) {
		make_entry(number, key, value);
		leveldb_writebatch_put(batch, key, KEY_BYTES, value, VALUE_BYTES);
	}
	leveldb_write(db, leveldb_writeoptions_create(), batch, &error);
	check(error);
	/* Reads then go through the table and block caches, which have locks of their own. */
	leveldb_compact_range(db, NULL, 0, NULL, 0);
}

static void *read_keys(void *index)
{
	leveldb_readoptions_t *options = leveldb_readoptions_create();
	char key[KEY_BYTES + 1], wanted[VALUE_BYTES], *found, *error = NULL;
	unsigned seed = (long)index;
	size_t length;
	long done = 0;

	while (done++ < 1000 || !stop) {
		make_entry(rand_r(&seed) % KEYS, key, wanted);
		found = leveldb_get(db, options, key, KEY_BYTES, &length, &error);
		check(error);
		if (!found || length != VALUE_BYTES || memcmp(found, wanted, VALUE_BYTES))
			errx(1, "key %s has the wrong value", key);
		leveldb_free(found);
	}
	operations += done - 1;
	return NULL;
}

int main(int argc, char **argv)
{
	leveldb_options_t *options = leveldb_options_create();
	char *error = NULL;

	if (argc != 4)
		errx(2, "usage: leveldb_readrandom NEW_FOLDER THREADS SECONDS");
	leveldb_options_set_create_if_missing(options, true);
	leveldb_options_set_error_if_exists(options, true);
	db = leveldb_open(options, argv[1], &error);
	check(error);
	fill();
	run_load(read_keys, atoi(argv[2]), atof(argv[3]));
	leveldb_close(db);
	return 0;
}
