#include "lib/preload/callers.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#include "lib/base/text.h"

/* How the file names begin: Open MPI, what it runs on, and allocators, which read the clock at
 * moments that depend on everyone's allocations. */
static const char *const not_the_program[] = {
    "libmpi.",    "libopen-",  "mca_",        "libmca_",     "libpmix",     "pmix_mca_",
    "libevent",   "libhwloc",  "hwloc_",      "libuc",       "libfabric",   "libpsm",
    "libibverbs", "librdmacm", "libmlx",      "libefa",      "libnl-",      "libinfinipath",
    "libmunge",   "libudev",   "libjemalloc", "libtcmalloc", "libmimalloc", "libasan",
    "libtsan",    NULL,
};

static bool look_up(const void *address)
{
    Dl_info object;
    if (0 == dladdr(address, &object) || NULL == object.dli_fname) {
        return true;
    }
    const char *slash = strrchr(object.dli_fname, '/');
    const char *name = NULL == slash ? object.dli_fname : slash + 1;
    return !reprise_starts_with_any(name, not_the_program) || NULL == strstr(name, ".so");
}

bool caller_is_program(const void *address)
{
    enum { SLOT_BITS = 10 };
    static struct {
        const void *address;
        bool is_program;
    } seen[1 << SLOT_BITS];

    const size_t slot = (uint64_t) (uintptr_t) address * 0x9e3779b97f4a7c15U >> (64 - SLOT_BITS);
    if (address != seen[slot].address) {
        seen[slot].is_program = look_up(address);
        seen[slot].address = address;
    }
    return seen[slot].is_program;
}
