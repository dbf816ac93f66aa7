/* On whose behalf libc is running, as the stack tells. */
#include <dlfcn.h>
#include <string.h>
#include <unwind.h>

#include "lib/base/text.h"
#include "lib/kernel/callers.h"
#include "lib/kernel/code.h"
#include "lib/kernel/next.h"
#include "lib/kernel/state.h"
#include "lib/process/machine.h"

enum { PATH_SLOTS = 1 << 9, LONGEST_PATH = 10 };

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
    const void *own_allocator; /* the object with `malloc`, if that is the program's code */
    uintptr_t lock_calls;      /* libc's pthread_mutex_lock */
    const char *stdio_allocator, *stdio_allocator_end;
    code_cache_t allocating_pages, locking_pages;
    path_t paths[PATH_SLOTS]; /* the main thread's */
    atomic_uint unloadings;
} callers;

/* Any other thread knows only its latest path. */
static __thread struct {
    bool is_using_paths;
    unsigned unloadings;
    path_t path;
} own __attribute__((tls_model("initial-exec")));

bool callers_is_program_code(const void *address)
{
    return !code_is_runtime(code_at((uintptr_t) address));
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
    if (CODE_PROGRAM != code && !code_is_runtime(code)) {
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
    code_t code = code_cached(callers.locking_pages, (uintptr_t) address);

    if (0 == code) {
        const char *name = file_name_at((uintptr_t) address);
        const bool is_left_out =
            kernel.is_python || code_is_among(name, helper_names) || code_is_spinner(name);
        code = code_remember(callers.locking_pages, (uintptr_t) address,
                             is_left_out ? CODE_RUNTIME : code_at((uintptr_t) address));
    }
    return CODE_PROGRAM == code && !thread.is_runtime && !thread.is_inside;
}

bool callers_begin_in_runtime(const void *address)
{
    const code_t code = code_at((uintptr_t) address);
    return code_is_runtime(CODE_LIBC == code ? code_at(pass_libc(address).address) : code);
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
    if (code_is_runtime(code) || (walk->frames > 0 && is_interrupted)) {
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
    if (CODE_LATE == code &&
        0 == (code = code_cached(callers.allocating_pages, (uintptr_t) address))) {
        code = code_remember(callers.allocating_pages, (uintptr_t) address,
                             callers_include_program(address, stack) ? CODE_PROGRAM : CODE_RUNTIME);
    }
    return CODE_PROGRAM == code;
}

/* The first test is small enough to be compiled into malloc. */
bool callers_allocate_for_program(const void *address, const void *stack)
{
    return CODE_PROGRAM == code_cached(code_pages, (uintptr_t) address) ||
           allocates_for_program(address, stack);
}

static void forget(void)
{
    code_forget(code_pages);
    code_forget(callers.allocating_pages);
    code_forget(callers.locking_pages);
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
    code_start();
    callers.lock_calls = (uintptr_t) dlsym(RTLD_NEXT, "pthread_mutex_lock");
    const void *allocate = dlsym(RTLD_DEFAULT, "malloc");
    if (CODE_PROGRAM == code_at((uintptr_t) allocate) && 0 != dladdr(allocate, &object)) {
        callers.own_allocator = object.dli_fbase;
    }
    forget();
}
