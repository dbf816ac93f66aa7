#pragma once

#include <dlfcn.h>
#include <stdatomic.h>
#include <stddef.h>

static inline void *next_definition(void *_Atomic *known, const char *name)
{
    void *function = atomic_load_explicit(known, memory_order_relaxed);
    if (NULL == function) {
        function = dlsym(RTLD_NEXT, name);
        if (NULL == function) {
            /* An interpreter may have loaded MPI privately. */
            function = dlsym(dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD), name);
        }
        atomic_store_explicit(known, function, memory_order_relaxed);
    }
    return function;
}

/* The function that ours of this name stands in front of. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic known;                                                                \
        (__typeof__(&(name))) next_definition(&known, #name);                                      \
    })
