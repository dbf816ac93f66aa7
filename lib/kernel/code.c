#include "lib/kernel/code.h"

#include <string.h>

#include "lib/base/text.h"

/* A name in these lists is a file's up to a dot or a dash. One that ends in punctuation is only how
 * the file's begins. */

// clang-format off
/* Open MPI, what it runs on, and allocators and name services, which act at moments that depend on
 * everyone's use of them. */
static const char *const runtime_names[] = {
    "libmpi.", "libopen-rte", "libopen-orted", "libopen_mpi.", "mca_", "libmca_common_", "libpmix",
    "pmix_mca_", "libevent", "libevent_core", "libevent_extra", "libevent_pthreads", "libhwloc",
    "hwloc_", "libucc", "libucc_", "libucp", "libucs", "libucs_", "libuct", "libuct_", "libfabric",
    "libpsm2", "libpsm3", "libpsm_infinipath", "libibverbs", "librdmacm", "libmlx4", "libmlx5",
    "libefa", "libnl-", "libinfinipath", "libmunge", "libudev", "libjemalloc", "libtcmalloc",
    "libtcmalloc_", "libmimalloc", "libnss_", "ld-linux", "vgpreload_", NULL};

static const char *const hook_names[] = {"libopen-pal", "libucm", "libucm_", NULL};

/* libc, sanitizers, and helpers that are loaded at the start because the runtime needs them. */
static const char *const libc_names[] = {
    "libc.", "libc-2.", "libpthread", "librt.", "librt-2.", "libdl.", "libdl-2.", "libutil.",
    "libutil-2.", "libasan", "libtsan", "libubsan", "linux-vdso", "libz.", "libnuma.", "libltdl.",
    "libcap.", "libxml2.", "libpciaccess.", "libzstd.", "libcrypto.", "libssl.", "libesmtp.", NULL};

/* These read the cycle counter to decide how long to spin. The second list has how the names of
 * those with many builds begin. */
static const char *const spinner_names[] = {
    "libomp", "libomp5", "libomptarget", "libiomp5", "libgomp", "libblis", "libblis64", NULL};
static const char *const spinner_families[] = {"libopenblas", "libscipy_openblas", "libtbb", "libmkl_", NULL};
// clang-format on

code_cache_t code_pages;
static size_t objects_at_start;

bool code_is_among(const char *name, const char *const *names)
{
    for (; NULL != *names; names++) {
        const size_t length = strlen(*names);
        if (reprise_starts_with(name, *names) &&
            (NULL != strchr("._-", name[length - 1]) || NULL != strchr(".-", name[length]))) {
            return true;
        }
    }
    return false;
}

bool code_is_spinner(const char *name)
{
    return code_is_among(name, spinner_names) || reprise_starts_with_any(name, spinner_families);
}

static const char *file_name_of(const struct dl_phdr_info *object)
{
    const char *slash = strrchr(object->dlpi_name, '/');
    return NULL == slash ? object->dlpi_name : slash + 1;
}

bool code_object_holds(const struct dl_phdr_info *object, uintptr_t address)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (PT_LOAD == segment->p_type &&
            address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            return true;
        }
    }
    return false;
}

static code_t classify(const struct dl_phdr_info *object)
{
    const char *name = file_name_of(object);
    if (code_object_holds(object, (uintptr_t) classify)) {
        return CODE_OURS;
    }
    if (code_is_among(name, libc_names)) {
        return CODE_LIBC;
    }
    if (code_is_among(name, hook_names)) {
        return CODE_HOOKS;
    }
    return code_is_among(name, runtime_names) ? CODE_RUNTIME : CODE_PROGRAM;
}

bool code_object_reads_cycles(const struct dl_phdr_info *object)
{
    const char *name = file_name_of(object);
    return CODE_PROGRAM == classify(object) && !code_is_spinner(name) &&
           !reprise_starts_with(name, "libcapstone");
}

typedef struct {
    uintptr_t address;
    size_t index;
    code_t code;
} search_t;

static int search_object(struct dl_phdr_info *object, size_t size, void *context)
{
    search_t *search = context;
    (void) size;
    if (!code_object_holds(object, search->address)) {
        search->index++;
        return 0;
    }
    const code_t code = classify(object);
    search->code = CODE_PROGRAM == code && search->index >= objects_at_start ? CODE_LATE : code;
    return 1;
}

__attribute__((noinline)) code_t code_look_up(uintptr_t address)
{
    search_t search = {.address = address, .code = CODE_LATE};
    (void) dl_iterate_phdr(search_object, &search);
    return code_remember(code_pages, address, search.code);
}

static int count_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) object, (void) size, (void) unused;
    objects_at_start++;
    return 0;
}

void code_start(void)
{
    (void) dl_iterate_phdr(count_object, NULL);
}

void code_forget(code_cache_t cache)
{
    for (size_t i = 0; i < PAGE_SLOTS; i++) {
        atomic_store_explicit(&cache[i], 0, memory_order_relaxed);
    }
}
