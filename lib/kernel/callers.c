/* Whose code is at an address, and on whose behalf libc is running. */
#include <dlfcn.h>
#include <string.h>
#include <unwind.h>

#include "lib/base/text.h"
#include "lib/kernel/callers.h"
#include "lib/kernel/next.h"
#include "lib/kernel/state.h"
#include "lib/process/machine.h"

typedef enum {
    CODE_PROGRAM = 1, /* the executable, or a library that was loaded with it */
    CODE_RUNTIME,
    CODE_LIBC, /* it works for its caller */
    CODE_LATE, /* either side may have loaded it */
    CODE_OURS,
    CODE_HOOKS, /* a part of the runtime that also stands in for mmap */
    CODE_BITS = 3
} code_t;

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

enum { PAGE_SLOTS = 1 << 12, PATH_SLOTS = 1 << 9, LONGEST_PATH = 10 };

/* The return addresses from one caller up to the frame that decided. */
typedef struct {
    const void *address, *stack;
    bool passes_hooks;
    bool is_program;
    int length;
    struct {
        const uintptr_t *place;
        uintptr_t word;
    } frames[LONGEST_PATH];
} path_t;

static struct {
    size_t objects_at_start;
    const void *own_allocator; /* the object with `malloc`, if that is the program's code */
    uintptr_t lock_calls;      /* libc's pthread_mutex_lock */
    const char *stdio_allocator, *stdio_allocator_end;
    /* Each holds the number of a page, and then its code_t. */
    _Atomic uintptr_t pages[PAGE_SLOTS];
    _Atomic uintptr_t allocating_pages[PAGE_SLOTS];
    _Atomic uintptr_t locking_pages[PAGE_SLOTS];
    path_t paths[PATH_SLOTS]; /* the main thread's */
    atomic_uint unloadings;
} callers;

/* Any other thread knows only its latest path. */
static __thread struct {
    bool is_using_paths;
    unsigned unloadings;
    path_t path;
} own __attribute__((tls_model("initial-exec")));

static bool is_among(const char *name, const char *const *names)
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

static bool is_spinner(const char *name)
{
    return is_among(name, spinner_names) || reprise_starts_with_any(name, spinner_families);
}

static const char *file_name_of(const struct dl_phdr_info *object)
{
    const char *slash = strrchr(object->dlpi_name, '/');
    return NULL == slash ? object->dlpi_name : slash + 1;
}

bool callers_object_holds(const struct dl_phdr_info *object, uintptr_t address)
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
    if (callers_object_holds(object, (uintptr_t) classify)) {
        return CODE_OURS;
    }
    if (is_among(name, libc_names)) {
        return CODE_LIBC;
    }
    if (is_among(name, hook_names)) {
        return CODE_HOOKS;
    }
    return is_among(name, runtime_names) ? CODE_RUNTIME : CODE_PROGRAM;
}

bool callers_object_reads_cycles(const struct dl_phdr_info *object)
{
    const char *name = file_name_of(object);
    return CODE_PROGRAM == classify(object) && !is_spinner(name) &&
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
    if (!callers_object_holds(object, search->address)) {
        search->index++;
        return 0;
    }
    const code_t code = classify(object);
    search->code =
        CODE_PROGRAM == code && search->index >= callers.objects_at_start ? CODE_LATE : code;
    return 1;
}

static code_t cached(_Atomic uintptr_t *cache, uintptr_t address)
{
    const uintptr_t page = address / SMALLEST_PAGE;
    const uintptr_t entry = atomic_load_explicit(&cache[page % PAGE_SLOTS], memory_order_relaxed);
    return entry >> CODE_BITS == page ? (code_t) (entry & ((1 << CODE_BITS) - 1)) : 0;
}

static code_t remember(_Atomic uintptr_t *cache, uintptr_t address, code_t code)
{
    const uintptr_t page = address / SMALLEST_PAGE;
    atomic_store_explicit(&cache[page % PAGE_SLOTS], page << CODE_BITS | code,
                          memory_order_relaxed);
    return code;
}

__attribute__((noinline)) static code_t look_up(uintptr_t address)
{
    search_t search = {.address = address, .code = CODE_LATE};
    (void) dl_iterate_phdr(search_object, &search);
    return remember(callers.pages, address, search.code);
}

__attribute__((always_inline)) static inline code_t code_at(uintptr_t address)
{
    const code_t code = cached(callers.pages, address);
    return __builtin_expect(0 != code, 1) ? code : look_up(address);
}

static bool is_runtime(code_t code)
{
    return CODE_RUNTIME == code || CODE_HOOKS == code;
}

bool callers_is_program_code(const void *address)
{
    return !is_runtime(code_at((uintptr_t) address));
}

bool callers_came_late(const void *address)
{
    return CODE_LATE == look_up((uintptr_t) address);
}

/* Gets a return address and its place on the stack, or NULL. False ends the walk. */
typedef bool frame_visitor_t(void *context, uintptr_t address, const uintptr_t *place);

typedef struct {
    uintptr_t first; /* 0 once the walk has reached it */
    frame_visitor_t *visit;
    void *context;
    machine_frame_t frame;
} walk_t;

static _Unwind_Reason_Code step(struct _Unwind_Context *frame, void *context)
{
    walk_t *walk = context;
    const uintptr_t *place = machine_step_frame(&walk->frame, frame);
    const uintptr_t address = walk->frame.address;

    if (0 != walk->first && address != walk->first) {
        return _URC_NO_REASON;
    }
    walk->first = 0;
    return 0 != address && walk->visit(walk->context, address, place) ? _URC_NO_REASON
                                                                      : _URC_END_OF_STACK;
}

/* Visits the frames from that of `address` outwards. */
static void walk_stack(const void *address, frame_visitor_t *visit, void *context)
{
    const bool was_inside = thread.is_inside;

    thread.is_inside = true;
    (void) _Unwind_Backtrace(step, &(walk_t){(uintptr_t) address, visit, .context = context});
    thread.is_inside = was_inside;
}

typedef struct {
    path_t path;
    bool has_begun;
    bool is_cacheable;
} trail_t;

static bool extend_path(void *context, uintptr_t address, const uintptr_t *place)
{
    trail_t *trail = context;
    path_t *path = &trail->path;
    const code_t code = code_at(address - 1);

    if (trail->has_begun) {
        trail->is_cacheable &= path->length < LONGEST_PATH && NULL != place;
        if (trail->is_cacheable) {
            path->frames[path->length].place = place;
            path->frames[path->length++].word = *place;
        }
    }
    trail->has_begun = true;
    if (CODE_PROGRAM != code && !is_runtime(code)) {
        return true;
    }
    path->is_program = CODE_PROGRAM == code;
    return CODE_HOOKS == code && path->passes_hooks;
}

static bool is_on_stack(const path_t *path)
{
    for (int i = 0; i < path->length; i++) {
        if (*path->frames[i].place != path->frames[i].word) {
            return false;
        }
    }
    return true;
}

__attribute__((noinline)) static bool find_path(path_t *known, const void *address,
                                                const void *stack, bool passes_hooks)
{
    trail_t trail = {.path = {address, stack, passes_hooks, .is_program = true},
                     .is_cacheable = NULL != known};

    walk_stack(address, extend_path, &trail);
    if (NULL != known && trail.is_cacheable) {
        own.is_using_paths = true;
        atomic_signal_fence(memory_order_seq_cst);
        *known = trail.path;
        atomic_signal_fence(memory_order_seq_cst);
        own.is_using_paths = false;
    }
    return trail.path.is_program;
}

/* Unwinding takes microseconds, and checking a known path nanoseconds. */
static bool leads_to_program(const void *address, const void *stack, bool passes_hooks)
{
    const uint64_t hash = ((uintptr_t) address * 31 + (uintptr_t) stack) * 0x9e3779b97f4a7c15U;
    path_t *known = !thread.is_main ? &own.path : &callers.paths[(hash >> 32) % PATH_SLOTS];

    if (thread.is_runtime || thread.is_starting_mpi) {
        return false;
    }
    if (!thread.is_main && own.unloadings != callers.unloadings) {
        own.unloadings = callers.unloadings;
        own.path.address = NULL;
    }
    /* A signal handler may interrupt this. */
    if (own.is_using_paths) {
        known = NULL;
    } else if (address == known->address && stack == known->stack &&
               passes_hooks == known->passes_hooks && is_on_stack(known)) {
        return known->is_program;
    }
    return find_path(known, address, stack, passes_hooks);
}

bool callers_include_program(const void *address, const void *stack)
{
    return leads_to_program(address, stack, false);
}

bool callers_map_for_program(const void *address, const void *stack)
{
    return leads_to_program(address, stack, true);
}

/* How far libc's frames reach from a return address. */
typedef struct {
    uintptr_t address;   /* the first that is not in libc */
    uintptr_t outermost; /* the last that is, or 0 */
    int frames;          /* up to and with `address` */
} depth_t;

static bool count_frame(void *context, uintptr_t address, const uintptr_t *place)
{
    depth_t *depth = context;
    const bool is_libcs = CODE_LIBC == code_at(address - 1);

    (void) place;
    depth->address = address;
    depth->outermost = is_libcs ? address : depth->outermost;
    depth->frames++;
    return is_libcs;
}

static depth_t pass_libc(const void *address)
{
    depth_t depth = {.address = (uintptr_t) address};

    walk_stack(address, count_frame, &depth);
    return depth;
}

/* Without its directory; empty if the address is in no object. */
static const char *file_name_at(uintptr_t address)
{
    const bool was_inside = thread.is_inside;
    Dl_info object = {0};

    thread.is_inside = true;
    (void) dladdr((const void *) address, &object);
    thread.is_inside = was_inside;
    const char *slash = NULL == object.dli_fname ? NULL : strrchr(object.dli_fname, '/');
    return NULL == slash ? "" : slash + 1;
}

bool callers_are_blas(const void *address)
{
    const char *name = file_name_at(pass_libc(address).address);
    return reprise_starts_with(name, "lib") && NULL != strstr(name, "blas");
}

/* An interpreter's lock goes round by the clock, and its extensions take theirs under it. The
 * compilers' libraries lock more often in a program that was rebuilt to print more. */
bool callers_lock_repeatably(const void *address)
{
    static const char *const helper_names[] = {
        "libgcc_s",    "libgfortran", "libblas",  "libblas64",  "libblastrampoline", "liblapack",
        "liblapack64", "liblapacke",  "libjulia", "libpython2", "libpython3",        NULL};
    code_t code = cached(callers.locking_pages, (uintptr_t) address);

    if (0 == code) {
        const char *name = file_name_at((uintptr_t) address);
        const bool is_left_out =
            kernel.is_python || is_among(name, helper_names) || is_spinner(name);
        code = remember(callers.locking_pages, (uintptr_t) address,
                        is_left_out ? CODE_RUNTIME : code_at((uintptr_t) address));
    }
    return CODE_PROGRAM == code && !thread.is_runtime && !thread.is_inside;
}

bool callers_begin_in_runtime(const void *address)
{
    const code_t code = code_at((uintptr_t) address);
    return is_runtime(CODE_LIBC == code ? code_at(pass_libc(address).address) : code);
}

bool callers_call_directly(const void *address)
{
    /* A wrapper takes at most three frames of libc's, and a stream more. */
    enum { MOST_FRAMES = 4 };
    static const char *const stream_names[] = {"libgfortran", "libstdc++", "libc++",
                                               "libifcore",   "libflang",  NULL};
    const depth_t depth = pass_libc(address);

    return depth.frames <= MOST_FRAMES &&
           !reprise_starts_with_any(file_name_at(depth.address), stream_names);
}

/* libc has several names for each, such as `__read`, `pread` for `pread64`, or `open`. */
bool callers_use_wrapper(const void *address, const char *syscall)
{
    const uintptr_t outermost = pass_libc(address).outermost;
    Dl_info function = {0};

    if (0 == outermost) {
        return true;
    }
    thread.is_inside = true;
    (void) dladdr((const void *) outermost, &function);
    thread.is_inside = false;
    if (NULL == syscall || NULL == function.dli_sname) {
        return false;
    }
    const char *name = function.dli_sname + strspn(function.dli_sname, "_");
    return reprise_starts_with(name, syscall) || reprise_starts_with(syscall, name);
}

typedef struct {
    uintptr_t address;
    bool is_blocked;
    int frames;      /* from the interrupted one on */
    uintptr_t stack; /* that one's stack pointer */
    bool is_free;
} interruption_t;

static bool is_in_object(uintptr_t address, const void *base)
{
    Dl_info object = {0};
    return 0 != dladdr((const void *) address, &object) &&
           (NULL == base || base == object.dli_fbase);
}

static bool is_programs(code_t code)
{
    return CODE_PROGRAM == code || CODE_LATE == code;
}

/* Code outside all objects may be a stub of rewrite.c, so it counts only once its caller is known.
 * A function of libc's that has put nothing on the stack, such as memcpy, holds no lock. */
static _Unwind_Reason_Code judge_frame(struct _Unwind_Context *frame, void *context)
{
    interruption_t *walk = context;
    int is_interrupted = 0;
    const uintptr_t address = _Unwind_GetIPInfo(frame, &is_interrupted);

    if (0 == address || (0 == walk->frames && (!is_interrupted || address != walk->address))) {
        return _URC_NO_REASON;
    }
    const code_t code = code_at(address - !is_interrupted);
    if (is_runtime(code) || (walk->frames > 0 && is_interrupted)) {
        walk->is_free = false;
        return _URC_END_OF_STACK;
    }
    if (0 == walk->frames) {
        walk->stack = _Unwind_GetCFA(frame);
        walk->is_free = CODE_PROGRAM == code || (CODE_LATE == code && is_in_object(address, NULL));
    } else if (walk->is_blocked) {
        walk->is_free = true;
    } else if (1 == walk->frames && !walk->is_free) {
        const code_t first = code_at(walk->address);
        const bool is_leaf = walk->stack + CALL_PUSHES == _Unwind_GetCFA(frame);
        walk->is_free =
            is_programs(code) && (is_programs(first) || (CODE_LIBC == first && is_leaf));
    }
    walk->frames++;
    return _URC_NO_REASON;
}

/* libc's functions for a mutex lie together, and the inner ones have no names. */
static bool is_in_lock_call(uintptr_t address)
{
    return address - (callers.lock_calls - SMALLEST_PAGE) < 4 * SMALLEST_PAGE;
}

bool callers_leave_runtime_free(const ucontext_t *context, bool is_blocked)
{
    interruption_t walk = {.address = machine_program_counter(context), .is_blocked = is_blocked};

    /* Unwinding takes one of the loader's locks, which the thread may be half way through taking.
     * The atomic instruction for that may be in a function of its own. */
    if (!is_blocked &&
        (is_in_lock_call(walk.address) || is_in_lock_call(machine_link_register(context)))) {
        return false;
    }
    thread.is_inside = true;
    (void) _Unwind_Backtrace(judge_frame, &walk);
    const bool is_allocating = walk.is_free && !is_blocked && NULL != callers.own_allocator &&
                               is_in_object(walk.address, callers.own_allocator);
    thread.is_inside = false;
    return walk.is_free && !is_allocating;
}

bool callers_have_own_allocator(void)
{
    return NULL != callers.own_allocator;
}

__attribute__((noinline)) static bool allocates_for_program(const void *address, const void *stack)
{
    code_t code = code_at((uintptr_t) address);

    if (CODE_LIBC == code) {
        /* A stream's buffer has another size for a terminal than for a pipe. */
        const bool is_buffer = (const char *) address >= callers.stdio_allocator &&
                               (const char *) address < callers.stdio_allocator_end;
        return !is_buffer && (!thread.is_main || callers_include_program(address, stack));
    }
    if (CODE_LATE == code && 0 == (code = cached(callers.allocating_pages, (uintptr_t) address))) {
        code = remember(callers.allocating_pages, (uintptr_t) address,
                        callers_include_program(address, stack) ? CODE_PROGRAM : CODE_RUNTIME);
    }
    return CODE_PROGRAM == code;
}

/* The first test is small enough to be compiled into malloc. */
bool callers_allocate_for_program(const void *address, const void *stack)
{
    return CODE_PROGRAM == cached(callers.pages, (uintptr_t) address) ||
           allocates_for_program(address, stack);
}

static int count_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) object, (void) size, (void) unused;
    callers.objects_at_start++;
    return 0;
}

static void forget(void)
{
    for (size_t i = 0; i < PAGE_SLOTS; i++) {
        atomic_store_explicit(&callers.pages[i], 0, memory_order_relaxed);
        atomic_store_explicit(&callers.allocating_pages[i], 0, memory_order_relaxed);
        atomic_store_explicit(&callers.locking_pages[i], 0, memory_order_relaxed);
    }
    for (size_t i = 0; i < PATH_SLOTS; i++) {
        callers.paths[i].address = NULL;
    }
    callers.unloadings++;
}

/* Another library may come to lie where this one was. */
REPRISE_EXPORT int dlclose(void *handle)
{
    const int result = NEXT(dlclose)(handle);
    if (ROLE_RANK == kernel.role) {
        forget();
    }
    return result;
}

void callers_start(void)
{
    const char *allocator = dlsym(RTLD_DEFAULT, "_IO_file_doallocate");
    const ElfW(Sym) *symbol = NULL;
    Dl_info object;

    if (NULL != allocator && 0 != dladdr1(allocator, &object, (void **) &symbol, RTLD_DL_SYMENT)) {
        callers.stdio_allocator = allocator;
        callers.stdio_allocator_end = allocator + symbol->st_size;
    }
    (void) dl_iterate_phdr(count_object, NULL);
    callers.lock_calls = (uintptr_t) dlsym(RTLD_NEXT, "pthread_mutex_lock");
    const void *allocate = dlsym(RTLD_DEFAULT, "malloc");
    if (CODE_PROGRAM == code_at((uintptr_t) allocate) && 0 != dladdr(allocate, &object)) {
        callers.own_allocator = object.dli_fbase;
    }
    forget();
}
