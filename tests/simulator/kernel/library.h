/* SPDX-License-Identifier: GPL-2.0-only */
/* The kernel's types, annotations, arithmetic, strings and allocators. */
#ifndef LIBRARY_H
#define LIBRARY_H

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef unsigned long long u64;
typedef long long s64;

#undef __always_inline
#undef static_assert
#define __always_inline inline __attribute__((__always_inline__))
#define noinline __attribute__((__noinline__))
#define ____cacheline_aligned __attribute__((aligned(LINE_BYTES)))
#define __read_mostly __attribute__((section(".data.read_mostly")))
#define __no_stack_protector
#define __percpu
#define __rcu
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define static_assert(condition) _Static_assert(condition, #condition)
#define BUILD_BUG_ON_MSG(condition, message) ((void)(condition))

/* This is 1 for a macro that is defined as 1, and otherwise 0. */
#define __is_defined(name) is_one(name)
#define is_one(value) second_argument(comma_after_##value 1, 0)
#define comma_after_1 ,
#define second_argument(...) second_of(__VA_ARGS__, )
#define second_of(first, second, ...) second
#define IS_ENABLED __is_defined

#define module_param(name, type, permissions) extern type name
#define MODULE_PARM_DESC(name, text) extern typeof(name) name

#define BITS_PER_LONG 64
#define BIT(n) (1UL << (n))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))
#define DIV_ROUND_UP(n, d) (((n) + (d) - 1) / (d))
#define round_up(n, d) (DIV_ROUND_UP(n, d) * (d))
#define L1_CACHE_BYTES LINE_BYTES
#define L1_CACHE_ALIGN(bytes) round_up(bytes, LINE_BYTES)
#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#define struct_size(pointer, member, count) (sizeof(*(pointer)) + (count) * sizeof(*(pointer)->member))
#define min(a, b) ({ typeof(a) first = (a), second = (b); first < second ? first : second; })
#define max(a, b) ({ typeof(a) first = (a), second = (b); first > second ? first : second; })
#define clamp(value, low, high) min(({ max(value, low); }), high)
#define lower_32_bits(value) ((u32)(value))
#define upper_32_bits(value) ((u32)((value) >> 32))
#define min_t(type, a, b) min((type)(a), (type)(b))
#define max_t(type, a, b) max((type)(a), (type)(b))
#define abs(value) labs(value)
#define __ffs(bits) ((unsigned long)__builtin_ctzl(bits))
#define order_base_2(n) ((n) > 1 ? 64 - __builtin_clzl((n) - 1) : 0)
#define roundup_pow_of_two(n) BIT(order_base_2(n))

#define hash_long(value, bits) ((u32)((unsigned long)(value) * 0x61c8864680b583ebUL >> (64 - (bits))))
#define hash_ptr hash_long
#define hash_32 hash_long
#define hash32_ptr(pointer) hash_ptr(pointer, 32)

static inline u32 jhash2(const u32 *words, u32 count, u32 hash)
{
	while (count--)
		hash = hash_long((u64)hash << 32 | *words++, 32);
	return hash;
}

#define ERR_PTR(error) ((void *)(long)(error))
#define PTR_ERR(pointer) ((long)(pointer))
#define IS_ERR(pointer) ((unsigned long)(pointer) >= -4095UL)
#define PTR_ERR_OR_ZERO(pointer) (IS_ERR(pointer) ? PTR_ERR(pointer) : 0)

/* The report names memory after the function that allocated it. Nothing is ever freed. */
#define vzalloc(bytes) arena_alloc(__func__, bytes)
#define array_size(count, bytes) ((count) * (bytes))
#define kcalloc(count, bytes, flags) vzalloc(array_size(count, bytes))
#define kvzalloc(bytes, flags) vzalloc(bytes)
#define kzalloc_node(bytes, flags, node) vzalloc(bytes)
#define vmalloc_node(bytes, node) ((void)(node), vzalloc(bytes))
#define kstrdup(text, flags) strcpy(vzalloc(strlen(text) + 1), text)
#define vfree(pointer) ((void)(pointer))
#define kfree vfree
#define kvfree vfree
#define free_percpu vfree

/* The compiler does not instrument these calls, so they report their own accesses. */
void __tsan_read_range(void *address, long bytes);
void __tsan_write_range(void *address, long bytes);
#define memset(address, value, bytes) (__tsan_write_range(address, bytes), memset(address, value, bytes))
#define memcmp(a, b, bytes) \
	(__tsan_read_range((void *)(a), bytes), __tsan_read_range((void *)(b), bytes), memcmp(a, b, bytes))

int kstrtoul(const char *text, unsigned int base, unsigned long *number);
int kstrtouint(const char *text, unsigned int base, unsigned int *number);
#define kstrtoint(text, base, number) ((void)(number), -EINVAL)
int match_string(const char *const *names, size_t count, const char *name);
#define strscpy(to, from, size) snprintf(to, size, "%s", from)

#define seq_file _IO_FILE
#define seq_printf fprintf
#define seq_putc(file, character) fputc(character, file)
#define pr_notice(...) fprintf(stderr, __VA_ARGS__)

#endif
