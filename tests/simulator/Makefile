# SPDX-License-Identifier: MIT
# Builds the simulator's two engines, one with the lock module's own sources and one with the
# pthread library's. scripts/simulate calls this.
OUT ?= ../../target/simulator
KERNEL ?= ../../kernel
PRELOAD ?= ../../preload

# These need a real kernel, and are on no path of a simulated lock. kernel/module.c stands in for them.
unsimulated := $(patsubst %,core/%.c,main active assumptions hooks host shapes torture tracing) bypass/%
module := $(filter-out $(unsimulated),$(patsubst $(KERNEL)/%,%,$(wildcard $(KERNEL)/*.c $(KERNEL)/*/*.c)))
module := $(filter-out %.mod.c,$(module))
headers := $(wildcard *.h */*.h $(KERNEL)/*.h $(KERNEL)/*/*.h) Makefile
# These are the library's files that a mutex's waits run through. pthread/ stands in for the rest.
waiting := adaptation classes contention delegate handover modes mutex queue_table queues spinning thread \
	user_platform $(patsubst $(PRELOAD)/%.c,%,$(wildcard $(PRELOAD)/policy_*.c))

native := $(patsubst %.c,$(OUT)/%.o,$(wildcard *.c engine/*.c))
platform := $(patsubst %.c,$(OUT)/%.o,$(wildcard kernel/*.c))
baselines := $(patsubst %.c,$(OUT)/%.o,$(wildcard baselines/*.c))
policies := $(patsubst %.c,$(OUT)/module/%.o,$(module))
process := $(patsubst %.c,$(OUT)/%.o,$(wildcard pthread/*.c))
library := $(waiting:%=$(OUT)/library/%.o)

all: $(OUT)/engine.bin $(OUT)/pthread.bin

# Fixed addresses make a run repeatable. The engine finds a function's frame by its frame pointer.
FLAGS := -std=gnu11 -O2 -g -Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers \
	-D_GNU_SOURCE -I. -fno-pie -fno-omit-frame-pointer -fno-stack-protector -fcf-protection=none \
	-fno-strict-aliasing -mno-red-zone
$(platform) $(baselines) $(policies): FLAGS += -include kernel/kernel.h -I$(OUT)/include -I$(KERNEL) \
	-I$(KERNEL)/locks -DHAVE_QUEUES -DHAVE_DELEGATION -Wno-sign-compare -Wno-type-limits
$(process) $(library): FLAGS += -include pthread/platform.h -I$(PRELOAD) -I$(KERNEL)/locks
$(process) $(library): $(wildcard $(PRELOAD)/*.h)
$(baselines) $(policies) $(library): FLAGS += -fsanitize=thread -fsanitize-coverage=trace-pc -fno-tree-vectorize

$(OUT)/pthread.bin: $(native) $(process) $(library)
	$(CC) -no-pie $^ -lm -o $@

$(OUT)/engine.bin: $(native) $(platform) $(baselines) $(policies)
	$(CC) -no-pie $^ -lm -o $@

define compile
	mkdir -p $(@D)
	$(CC) $(FLAGS) $(CFLAGS) -c $< -o $@
endef

$(OUT)/%.o: %.c $(headers) | $(OUT)/include/made
	$(compile)

$(OUT)/module/%.o: $(KERNEL)/%.c $(headers) | $(OUT)/include/made
	$(compile)

$(OUT)/library/%.o: $(PRELOAD)/%.c $(headers)
	$(compile)

# kernel/kernel.h has all that the module uses, so each kernel header that it names is left empty.
# The C library needs its own errno.h and limits.h.
$(OUT)/include/made: $(headers) $(addprefix $(KERNEL)/,$(module))
	sed -nE 's,^#include <((linux|asm|trace)/.*)>,\1,p' $^ | grep -vE '/(errno|limits).h' | sort -u | \
		xargs -I{} install -D -m644 /dev/null $(@D)/{}
	touch $@
