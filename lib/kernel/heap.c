/* Keeps the runtime's allocations out of the program's heap. How many Open MPI makes depends on
 * timing, and they would shift every address that the program gets after them. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/valgrind.h>

#include "lib/base/sizes.h"
#include "lib/kernel/callers.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/next.h"
#include "lib/kernel/state.h"

static bool is_split;
/* The constructors of the libraries that Open MPI links, such as UCX, run before ours. What they
 * allocate depends on the environment, which differs in a replay. */
static bool is_early = true;

__attribute__((constructor)) static void end_early(void)
{
    is_early = false;
}

/* A sanitizer allocates as it starts, before the side heap could take a lock through it. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): its own name */
extern size_t __sanitizer_get_heap_size(void) __attribute__((weak, visibility("default")));

__attribute__((noinline)) static bool starts_runtime(const void *caller)
{
    return is_early && NULL == __sanitizer_get_heap_size && callers_begin_in_runtime(caller);
}

typedef struct {
    __typeof__(malloc) *malloc;
    __typeof__(free) *free;
    __typeof__(calloc) *calloc;
    __typeof__(realloc) *realloc;
    __typeof__(memalign) *memalign;
    __typeof__(aligned_alloc) *aligned_alloc;
    __typeof__(posix_memalign) *posix_memalign;
    __typeof__(malloc_usable_size) *malloc_usable_size;
} allocator_t;

__attribute__((noinline, cold)) static void look_up(allocator_t *allocator)
{
    const bool was_inside = thread.is_inside;

    thread.is_inside = true;
    *allocator = (allocator_t){
        NEXT(malloc),   NEXT(free),          NEXT(calloc),         NEXT(realloc),
        NEXT(memalign), NEXT(aligned_alloc), NEXT(posix_memalign), NEXT(malloc_usable_size)};
    thread.is_inside = was_inside;
}

/* The one that we stand in front of. dlsym allocates, so it is looked up before it has any block.
 */
static inline const allocator_t *next(void)
{
    static allocator_t allocator;

    if (NULL == allocator.malloc_usable_size) {
        look_up(&allocator);
    }
    return &allocator;
}

__attribute__((always_inline)) static inline bool is_for_runtime(void)
{
    if (!is_split || thread.is_inside || thread.is_runtime) {
        return is_split || thread.is_inside || starts_runtime(__builtin_return_address(0));
    }
    return !callers_allocate_for_program(__builtin_return_address(0), __builtin_frame_address(0));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved

REPRISE_EXPORT void *malloc(size_t size)
{
    return is_for_runtime() ? side_heap_allocate(size, 1) : next()->malloc(size);
}

REPRISE_EXPORT void free(void *block)
{
    if (side_heap_holds(block)) {
        side_heap_free(block);
    } else if (NULL != block) {
        next()->free(block);
    }
}

REPRISE_EXPORT void *calloc(size_t count, size_t size)
{
    size_t total = 0;
    if (!is_for_runtime() || __builtin_mul_overflow(count, size, &total)) {
        return next()->calloc(count, size);
    }
    void *block = side_heap_allocate(total, 1);
    return NULL == block ? NULL : memset(block, 0, total);
}

static void *resize_on_side(void *block, size_t size)
{
    const size_t old_size = side_heap_size(block);
    if (0 == size) {
        side_heap_free(block);
        return NULL;
    }
    if (size <= old_size && size >= old_size / 4) {
        return block;
    }
    void *moved = side_heap_allocate(size, 1);
    if (NULL != moved) {
        memcpy(moved, block, reprise_min(size, old_size));
        side_heap_free(block);
    }
    return moved;
}

REPRISE_EXPORT void *realloc(void *block, size_t size)
{
    if (side_heap_holds(block)) {
        return resize_on_side(block, size);
    }
    return NULL == block && is_for_runtime() ? side_heap_allocate(size, 1)
                                             : next()->realloc(block, size);
}

static bool is_power_of_two(size_t number)
{
    return 1 == __builtin_popcountl(number);
}

REPRISE_EXPORT void *memalign(size_t alignment, size_t size)
{
    return is_power_of_two(alignment) && is_for_runtime() ? side_heap_allocate(size, alignment)
                                                          : next()->memalign(alignment, size);
}

REPRISE_EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    return is_power_of_two(alignment) && is_for_runtime() ? side_heap_allocate(size, alignment)
                                                          : next()->aligned_alloc(alignment, size);
}

REPRISE_EXPORT int posix_memalign(void **result, size_t alignment, size_t size)
{
    if (!is_power_of_two(alignment) || thread.claims_memory || !is_for_runtime()) {
        return next()->posix_memalign(result, alignment, size);
    }
    void *block = side_heap_allocate(size, alignment);
    if (NULL == block) {
        return ENOMEM;
    }
    *result = block;
    return 0;
}

REPRISE_EXPORT size_t malloc_usable_size(void *block)
{
    return side_heap_holds(block) ? side_heap_size(block) : next()->malloc_usable_size(block);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

bool heap_is_split(void)
{
    return is_split;
}

/* Another allocator, a sanitizer or valgrind must see every block, so with those we stand aside. */
void heap_start(void)
{
    Dl_info first;
    Dl_info ours;

    is_split = !RUNNING_ON_VALGRIND && 0 != dladdr(dlsym(RTLD_DEFAULT, "free"), &first) &&
               0 != dladdr((void *) heap_start, &ours) && first.dli_fbase == ours.dli_fbase &&
               dlsym(RTLD_NEXT, "malloc") == dlsym(dlopen("libc.so.6", RTLD_LAZY), "malloc");
    side_heap_start();
}
