/* Whose code is at an address. */
#pragma once

#include <link.h>

#include "lib/kernel/state.h"

#pragma GCC visibility push(hidden)

typedef enum {
    CODE_PROGRAM = 1, /* the executable, or a library that was loaded with it */
    CODE_RUNTIME,
    CODE_LIBC, /* it works for its caller */
    CODE_LATE, /* either side may have loaded it */
    CODE_OURS,
    CODE_HOOKS, /* a part of the runtime that also stands in for mmap */
    CODE_BITS = 3
} code_t;

enum { PAGE_SLOTS = 1 << 12 };

/* Each slot holds the number of a page, and then its code_t. */
typedef _Atomic uintptr_t code_cache_t[PAGE_SLOTS];

extern code_cache_t code_pages;

void code_start(void);
void code_forget(code_cache_t cache);
code_t code_look_up(uintptr_t address);
/* Whether a library's file has one of those names. code.c says how they match. */
bool code_is_among(const char *name, const char *const *names);
bool code_is_spinner(const char *name);
bool code_object_holds(const struct dl_phdr_info *object, uintptr_t address);
/* Whether the object's readings of the cycle counter steer the program. */
bool code_object_reads_cycles(const struct dl_phdr_info *object);

static inline code_t code_cached(code_cache_t cache, uintptr_t address)
{
    const uintptr_t page = address / SMALLEST_PAGE;
    const uintptr_t entry = atomic_load_explicit(&cache[page % PAGE_SLOTS], memory_order_relaxed);
    return entry >> CODE_BITS == page ? (code_t) (entry & ((1 << CODE_BITS) - 1)) : 0;
}

static inline code_t code_remember(code_cache_t cache, uintptr_t address, code_t code)
{
    const uintptr_t page = address / SMALLEST_PAGE;
    atomic_store_explicit(&cache[page % PAGE_SLOTS], page << CODE_BITS | code,
                          memory_order_relaxed);
    return code;
}

__attribute__((always_inline)) static inline code_t code_at(uintptr_t address)
{
    const code_t code = code_cached(code_pages, address);
    return __builtin_expect(0 != code, 1) ? code : code_look_up(address);
}

static inline bool code_is_runtime(code_t code)
{
    return CODE_RUNTIME == code || CODE_HOOKS == code;
}

#pragma GCC visibility pop
