# SPDX-License-Identifier: MIT
OUT := ../../target/preload-tests
FLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread -fPIC -fexceptions \
	-fstack-protector-strong -Isupport -I../../preload -I../../kernel/locks
HEADERS := $(wildcard */*.h ../../preload/*.h ../../kernel/locks/*.h) Makefile

objects = $(patsubst %,$(OUT)/objects/%.o,$(wildcard $(1)))
SUPPORT := $(call objects,$(filter-out %/cases.c,$(wildcard support/*.c)))
CASES := $(SUPPORT) $(call objects,support/cases.c)
PROGRAMS := $(addprefix $(OUT)/,cxx torture posix hazards startup names order planted filters raw_filter under_filter \
	detours combining holder chooser)
SANITIZED := $(addprefix $(OUT)/counter-,thread address)

all: $(PROGRAMS) $(OUT)/stripped $(patsubst %,$(OUT)/lib%.so,rseq_user deep_bound by_name) \
	$(SANITIZED) $(OUT)/counter-interposed

$(OUT)/torture: $(call objects,torture/*.c) $(SUPPORT)
$(OUT)/posix: $(call objects,posix/*.c) $(CASES) $(OUT)/libunversioned.so
$(OUT)/hazards: $(call objects,hazards/*.c) $(CASES)
$(OUT)/startup: $(call objects,startup.c) $(CASES)
$(OUT)/order: $(call objects,order.c) $(CASES)
$(OUT)/planted: $(call objects,planted.c) $(CASES)
$(OUT)/cxx: $(call objects,cxx.cc) $(CASES)
$(OUT)/names: $(call objects,names.c) $(CASES) $(OUT)/libnamed.so
$(OUT)/filters: $(call objects,sandboxed/filters.c sandboxed/load.c) $(CASES)
$(OUT)/raw_filter: $(call objects,sandboxed/raw_filter.c sandboxed/load.c) $(CASES)
$(OUT)/under_filter: $(call objects,sandboxed/under_filter.c support/filters.c support/support.c)
$(OUT)/detours: $(call objects,detours.c) $(CASES)
$(OUT)/combining: $(call objects,auto/combining.c) $(CASES)
$(OUT)/holder: $(call objects,auto/holder.c) $(SUPPORT)
$(OUT)/chooser: $(call objects,auto/chooser.c) $(OUT)/objects/modes.o $(CASES)
$(OUT)/cxx: LIBRARIES := -lstdc++
$(OUT)/hazards: LIBRARIES := -lm

$(PROGRAMS):
	$(CC) -pthread -pie $(LDFLAGS) -Wl,-rpath,'$$ORIGIN' $^ $(LIBRARIES) -o $@

$(OUT)/stripped: $(OUT)/names
	strip $< -o $@

$(SANITIZED): $(OUT)/counter-%: foreign/counter.c $(HEADERS)
	$(CC) $(FLAGS) -fsanitize=$* $< -o $@

$(OUT)/counter-interposed: foreign/counter.c $(OUT)/libinterposer.so
	$(CC) $(FLAGS) -Wl,-rpath,'$$ORIGIN' $^ -o $@

# Without glibc to link against, its symbols get no versions.
$(OUT)/libunversioned.so: LINK_FLAGS := -nostdlib

$(OUT)/lib%.so: $(OUT)/objects/libraries/%.c.o
	$(CC) -shared $(LDFLAGS) $(LINK_FLAGS) -Wl,-soname,$(@F) $< -o $@

$(OUT)/objects/modes.o: ../../preload/modes.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

$(OUT)/objects/%.o: % $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

.SECONDARY:
