// SPDX-License-Identifier: GPL-2.0-only
/*
 * Stands in for the parts of the lock module that only a real kernel can run: loading it, ftrace,
 * and its assembly. All the rest of the module is compiled as it is.
 */
#include <err.h>
#include <stdlib.h>

#include "core/assumptions.h"
#include "core/torture.h"
#include "hooked.h"
#include "simulator.h"
#include "tclock/internal.h"

struct lt_config *lt_active __read_mostly;
unsigned long installed_hooks __read_mostly;

/* What the module's self-test finds on Debian's kernel. mutex_lock() jumps to its slow path. */
struct lt_stock lt_stock __read_mostly = { .frames[LT_RWSEM] = { 1, 1 } };
union lt_specimen lt_specimen;

void lt_observe_specimen(unsigned long ip, unsigned long parent_ip, struct ftrace_regs *fregs)
{
	errx(1, "no self-test runs here");
}

struct lt_named_lock *lt_match_shape(const struct lt_config *config, enum lt_kind kind, const void *lock)
{
	errx(1, "no lock here has a shape");
}

const void *lt_torture_lock(enum lt_kind kind)
{
	errx(1, "no lock here is tortured");
}

void lt_host_watch_begin(struct lt_config *config)
{
}

void lt_host_watch_check(struct lt_config *config)
{
}

void module_load(const char *policy, const char *kind, const char *parameters)
{
	size_t length;
	char *text;
	FILE *file = open_memstream(&text, &length);

	fputs("order", file);
	for (unsigned int position = 0; position < machine.cpus; position++)
		fprintf(file, " %u", machine.ring[position]);
	fprintf(file, "\nlock simulated %s %s\n", policy, kind);
	fprintf(file, "address %lx %lx\n", (unsigned long)the_lock, (unsigned long)the_lock + 1);
	if (!strcmp(policy, lt_policies[LT_TCLOCK].name))
		fprintf(file, "section %lx %lx\n", IN_CALLER, IN_CALLER + 1);
	fputs(parameters, file);
	fclose(file);

	lt_active = lt_config_parse(text);
	if (IS_ERR(lt_active))
		errx(1, "the module refuses %s on a %s, or its parameters", policy, kind);
	installed_hooks = lt_active->hooks;
	free(text);
}

void module_print_counters(void)
{
	size_t length;
	char *text;
	FILE *file = open_memstream(&text, &length);

	lt_show_locks(file, lt_active);
	fclose(file);
	printf(", \"counters\": \"%s\"", strtok(strstr(text, "handovers="), "\n"));
	free(text);
}

struct redirection run_hook(enum lt_hook hook, void *body, void *lock, unsigned long second)
{
	/* mutex_lock() jumps to its slow path, and the other lock functions call theirs. */
	unsigned long returns[] = { hook == LT_HOOK_MUTEX_WAIT ? IN_CALLER : IN_LOCK_FUNCTION, IN_CALLER };
	struct ftrace_regs fregs = { {
		.arguments = { (unsigned long)lock, second },
		.ip = (unsigned long)body,
		.sp = (unsigned long)returns,
	} };

	if (hook < (int)LT_KINDS)
		lt_stock.bodies[hook] = (unsigned long)body;
	spend_ns(TRAMPOLINE_INSTRUCTIONS * costs.instruction_ns);
	lt_hook_callbacks[hook](fregs.regs.ip, returns[0], NULL, &fregs);
	return (struct redirection){ (hooked_function *)fregs.regs.ip, fregs.regs.r9 };
}

bool unwind_next_frame(struct unwind_state *state)
{
	state->ip = *(unsigned long *)state->sp;
	state->sp += sizeof(long);
	return true;
}

long lt_resume(void *lock, unsigned long second, unsigned long third, unsigned long fourth,
	       unsigned long fifth, unsigned long body)
{
	return ((hooked_function *)body)(lock, second, third, fourth, fifth, 0);
}

/* Charges for popping the six registers and the return address of a task that was saved. */
static void fetch_saved(const struct lt_context *context)
{
	memory_fetch(context, false);
	memory_fetch(context->stack, false);
	memory_fetch((long *)context->stack + 6, false);
}

void tclock_switch_stacks(struct lt_context *from, struct lt_context *to)
{
	spend_ns(costs.stack_switch_ns);
	__tsan_write_range(from, sizeof(*from));
	fetch_saved(to);
	switch_stacks(&from->stack, &to->stack);
}

void tclock_call_on_stack(struct lt_context *context, void *stack_top, void (*function)(void *),
			  void *argument)
{
	__tsan_write_range(context, sizeof(*context));
	call_on_stack(&context->stack, stack_top, function, argument);
}

void tclock_go_home_and_resume(void)
{
	errx(1, "no section here is sent home");
}
