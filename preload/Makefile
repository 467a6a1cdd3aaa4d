# SPDX-License-Identifier: MIT
# Builds the library that `locktune run` preloads. build.rs calls this and embeds the result.
OUT ?= liblocktune.so
LOCKS ?= ../kernel/locks

# Binding at load time keeps the dynamic linker off the ephemeral stacks. A fast path that
# straddles two cache lines is up to a sixth slower.
FLAGS := -std=gnu11 -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -I$(LOCKS) \
	-shared -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-plt -falign-functions=64 \
	-Wl,-z,now,-z,defs,-z,noexecstack,--version-script=exports.map
# Before glibc 2.34 these hold functions that the library exports, so they must be loaded with it.
# Since then they are empty, and a small image may lack them.
ifdef SPLIT_GLIBC
LIBRARIES := -Wl,--no-as-needed -l:libpthread.so.0 -l:libdl.so.2
endif

$(OUT): $(wildcard *.[chS] $(LOCKS)/*.h) exports.map Makefile
	$(CC) $(FLAGS) $(CFLAGS) $(filter %.c %.S,$^) $(LIBRARIES) -o $@
