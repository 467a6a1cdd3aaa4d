// SPDX-License-Identifier: MIT
/*
 * Reads a file in small, scattered records, and prints their checksum.
 *
 *   preads [SECONDS]
 */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "phases.h"

#define RECORDS 1024
#define RECORD_WORDS 8
/* The stride is odd, so that a pass visits every record. */
#define STRIDE 389

static int file;

static uint64_t read_records(void)
{
	uint64_t record[RECORD_WORDS], sum = CHECKSUM_START;

	for (size_t i = 0; i < RECORDS; i++) {
		if (pread(file, record, sizeof(record), i * STRIDE % RECORDS * sizeof(record)) != sizeof(record))
			err(1, "pread");
		sum = checksum(sum, record, RECORD_WORDS);
	}
	return sum;
}

int main(int argc, char **argv)
{
	static uint64_t contents[RECORDS * RECORD_WORDS];

	if (argc > 2)
		errx(2, "usage: preads [SECONDS]");
	set_up_phases(argv[1]);
	for (size_t i = 0; i < RECORDS * RECORD_WORDS; i++)
		contents[i] = i * 0x9e3779b97f4a7c15;
	file = must(memfd_create("records", 0), "memfd_create");
	if (write(file, contents, sizeof(contents)) != sizeof(contents))
		err(1, "write");
	repeat_passes("reading", read_records);
}
