/* SPDX-License-Identifier: MIT */
/*
 * This reads as much of .eh_frame as it takes to find one return address. The compiler's own
 * unwinder would not do, because it allocates and takes locks. Whatever is unusual makes it
 * give up. The formats are those of the Linux Standard Base and of DWARF's section 6.4.
 */
#include "frames.h"

#include <string.h>

#include "addresses.h"

#define DWARF_RBP 6
#define DWARF_RSP 7
#define MAX_SAVED_STATES 4

/* The encodings that every linker uses for the search table of .eh_frame_hdr. */
static const unsigned char USUAL_HEADER[] = { 1, 0x1b, 0x03, 0x3b };

struct search_entry {
	int32_t code;
	int32_t description; /* Both are relative to the header. */
};

struct cursor {
	const unsigned char *next, *end;
};

/* The canonical frame address is the stack pointer from before the call to the function. */
struct frame_address {
	uint64_t base_register, offset;
};

struct machine {
	struct frame_address now, saved[MAX_SAVED_STATES];
	unsigned int saved_count;
	/* The bytes of code from the place that `now` describes to the place that is wanted. */
	int64_t distance;
};

static uint64_t read_bytes(struct cursor *cursor, size_t count)
{
	uint64_t value = 0;

	if (cursor->next + count <= cursor->end)
		memcpy(&value, cursor->next, count);
	cursor->next += count;
	return value;
}

/* A signed number has the same length, so this also skips one. */
static uint64_t read_leb128(struct cursor *cursor)
{
	uint64_t value = 0, byte = 0x80;

	for (int shift = 0; byte & 0x80 && shift < 64; shift += 7) {
		byte = read_bytes(cursor, 1);
		value |= (byte & 0x7f) << shift;
	}
	return value;
}

static void skip_block(struct cursor *cursor)
{
	uint32_t length = read_leb128(cursor);

	cursor->next += length;
}

static struct cursor open_entry(const unsigned char *start)
{
	struct cursor cursor = { start, start + 4 };
	uint32_t length = read_bytes(&cursor, 4);

	cursor.end += length == UINT32_MAX ? 0 : length;
	return cursor;
}

/* Carries out one instruction. Only those that move the frame address have an effect. */
static bool step(struct machine *machine, struct cursor *cursor)
{
	unsigned int code = read_bytes(cursor, 1);

	switch (code) {
	case 0x40 ... 0x7f: /* advance_loc */
		machine->distance -= code - 0x40;
		return true;
	case 0x02 ... 0x04: /* advance_loc1, 2 and 4 */
		machine->distance -= read_bytes(cursor, 1 << (code - 0x02));
		return true;
	case 0x0c: /* def_cfa */
		machine->now.base_register = read_leb128(cursor);
		/* fall through */
	case 0x0e: /* def_cfa_offset */
		machine->now.offset = read_leb128(cursor);
		return true;
	case 0x0d: /* def_cfa_register */
		machine->now.base_register = read_leb128(cursor);
		return true;
	case 0x0a: /* remember_state */
		if (machine->saved_count == MAX_SAVED_STATES)
			return false;
		machine->saved[machine->saved_count++] = machine->now;
		return true;
	case 0x0b: /* restore_state */
		if (!machine->saved_count)
			return false;
		machine->now = machine->saved[--machine->saved_count];
		return true;
	case 0x80 ... 0xbf: /* offset */
	case 0x2e: /* GNU_args_size */
		read_leb128(cursor);
		return true;
	case 0xc0 ... 0xff: /* restore */
	case 0x00: /* nop */
		return true;
	default:
		return false;
	}
}

static bool run(struct machine *machine, struct cursor cursor)
{
	while (cursor.next < cursor.end && machine->distance >= 0)
		if (!step(machine, &cursor))
			return false;
	return true;
}

/* Returns the entry for the last function that starts at or before @code. */
static const struct search_entry *search(const unsigned char *header, const unsigned char *code)
{
	const struct search_entry *table = (const void *)(header + 12);
	uint32_t low = 0, high;

	if (memcmp(header, USUAL_HEADER, sizeof(USUAL_HEADER)))
		return NULL;
	memcpy(&high, header + 8, sizeof(high));
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		if (header + table[middle].code <= code)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? &table[low - 1] : NULL;
}

/* Skips the header of a common information entry. Fails unless that is of the usual kind. */
static bool skip_common_header(struct cursor *cursor)
{
	if (read_bytes(cursor, 4) != 0 || read_bytes(cursor, 1) != 1 || read_bytes(cursor, 1) != 'z')
		return false;
	while (read_bytes(cursor, 1))
		;
	if (read_leb128(cursor) != 1) /* The code's alignment. */
		return false;
	read_leb128(cursor); /* The data's alignment. */
	read_bytes(cursor, 1); /* The return address's column. */
	skip_block(cursor);
	/* The last byte of the block is the encoding of addresses, which must take four bytes. */
	return cursor->next <= cursor->end && cursor->next[-1] == 0x1b;
}

bool frame_rule_at(const void *site, struct frame_rule *rule)
{
	const unsigned char *call = (const unsigned char *)site - 1, *header = frame_index_at(call);
	const struct search_entry *entry = header ? search(header, call) : NULL;

	if (!entry)
		return false;

	struct machine machine = { .distance = call - (header + entry->code) };
	struct cursor own = open_entry(header + entry->description);
	const unsigned char *link = own.next;
	struct cursor common = open_entry(link - read_bytes(&own, 4));

	read_bytes(&own, 4); /* The function's address. */
	if (!skip_common_header(&common) || (uint64_t)machine.distance >= read_bytes(&own, 4))
		return false;
	skip_block(&own);
	if (!run(&machine, common) || !run(&machine, own) || machine.now.offset > UINT16_MAX)
		return false;
	*rule = (struct frame_rule){ machine.now.offset, machine.now.base_register == DWARF_RBP };
	return rule->uses_frame_pointer || machine.now.base_register == DWARF_RSP;
}
