/* SPDX-License-Identifier: MIT */
#include "shared.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "filter.h"

struct segment *segment;
const char not_for_root[] = "root does not share a file that another user owns";

const char *segment_map(const char *path, int *file)
{
	long address = -1;
	struct stat status;

	*file = sys(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	if (*file < 0)
		return "its shared file is gone, or belongs to another user";

	bool is_known = !file_status(*file, &status);

	if (is_known && status.st_uid && !getauxval(AT_EUID)) {
		sys(close, *file);
		return not_for_root;
	}
	if (is_known && status.st_size == sizeof(*segment))
		address = sys(mmap, 0, sizeof(*segment), PROT_READ | PROT_WRITE, MAP_SHARED, *file);

	struct segment *found = (void *)address;

	if (address < 0 || found->settings.magic != SEGMENT_MAGIC ||
	    found->settings.version != SEGMENT_VERSION) {
		sys(close, *file);
		return "its shared file is from another locktune";
	}
	segment = found;
	return NULL;
}

/* The mapping keeps this lock, so the program sees no descriptor of ours. */
void segment_hold(int file)
{
	sys(flock, file, LOCK_SH);
}

static void write_note(struct note *note, const char *const words[], int count)
{
	size_t length = 0;

	if (load(note->state) || !__sync_bool_compare_and_swap(&note->state, NOTE_EMPTY, NOTE_CLAIMED))
		return;
	for (int i = 0; i < count; i++)
		for (const char *letter = words[i]; *letter && length < sizeof(note->text) - 1; letter++)
			note->text[length++] = *letter;
	__atomic_store_n(&note->state, NOTE_READY, __ATOMIC_RELEASE);
}

void note_once(struct note *note, const char *text)
{
	write_note(note, &text, 1);
}

void note_unseen(const char *reason)
{
	write_note(&segment->unseen, (const char *[]){ program_name(), ": ", reason }, 3);
}

/* A daemon may have closed descriptor 2 and opened a database there; a pipe may be full. */
static bool stderr_can_be_used(void)
{
	struct pollfd output = { .fd = 2, .events = POLLOUT };
	struct stat status;

	return !sys(fstat, 2, &status) && status.st_dev == segment->settings.stderr_device &&
	       status.st_ino == segment->settings.stderr_inode && sys(poll, &output, 1, 0) == 1 &&
	       output.revents == POLLOUT;
}

void say(const char *words[3])
{
	const char *parts[] = { "locktune: ", words[0], words[1] ?: "", words[2] ?: "", "\n" };
	struct lt_word *callers = optional_calls_obstacle() ? NULL : optional_calls_begin();
	struct iovec line[5];

	if (!callers)
		return;
	for (int i = 0; i < 5; i++)
		line[i] = (struct iovec){ (void *)parts[i], strlen(parts[i]) };
	if (stderr_can_be_used())
		sys(writev, 2, line, 5);
	optional_calls_end(callers);
}

const char *program_name(void)
{
	static char name[32];
	const char *from = program_invocation_short_name ?: "";

	for (size_t i = 0; i < sizeof(name) - 1 && from[i]; i++)
		name[i] = printable(from[i]);
	return name;
}
