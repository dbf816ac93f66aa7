/* Starts logging: when the library loads into a program that uses MPI, and otherwise when the
 * logger attaches. Also the table that the logger calls. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/text.h"
#include "lib/kernel/callers.h"
#include "lib/kernel/clocks.h"
#include "lib/kernel/code.h"
#include "lib/kernel/descriptors.h"
#include "lib/kernel/files.h"
#include "lib/kernel/logging.h"
#include "lib/kernel/memory.h"
#include "lib/kernel/snapshots.h"
#include "lib/kernel/state.h"
#include "lib/kernel/tasks.h"
#include "lib/log/info.h"
#include "lib/log/program.h"
#include "lib/log/saved.h"

/* Tells the commands that a rank starts that they are no rank. */
#define ATTACHED_VARIABLE "REPRISE_ATTACHED"

#define PARAMETER(name) getenv("OMPI_MCA_vprotocol_pessimist_" name)

/* A file's time may lag the clock by this much. */
enum { TICK_NANOSECONDS = 10000000 };

kernel_state_t kernel = {.lock = PTHREAD_MUTEX_INITIALIZER};
__thread thread_state_t thread;

static thread_state_t *main_thread;
static struct timespec loaded_at;
static struct rlimit first_stack;

static void print(const char *text)
{
    (void) dprintf(STDERR_FILENO, "reprise: rank %d: %s\n", kernel.host.place.rank, text);
}

void kernel_warn(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    print(text);
}

/* The logger is told of one from before MPI_Init when it attaches. */
void kernel_differ(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(kernel.difference, sizeof kernel.difference, format, arguments);
    va_end(arguments);
    if (kernel.is_attached) {
        kernel.host.on_difference(kernel.difference);
    }
}

__attribute__((noinline)) void kernel_clear_stack(void)
{
    char stack[64 << 10];
    explicit_bzero(stack, sizeof stack);
}

static int rewrite(struct dl_phdr_info *object, size_t size, void *role)
{
    static const char *const libc_names[] = {
        "/libc.so", "/libc-2.", "/libpthread.so", "/libpthread-2.", "/librt.so", "/librt-2.", NULL};
    const char *name = strrchr(object->dlpi_name, '/');

    (void) size;
    if (NULL != name && reprise_starts_with_any(name, libc_names)) {
        const rewrite_outcome_t outcome = rewrite_object(object, REWRITE_SYSCALLS);
        if (NULL != outcome.failure) {
            log_stop("cannot log the system calls of %s, being unable to %s: %s. Use `reprise run` "
                     "on this machine.",
                     object->dlpi_name, outcome.failure, strerror(errno));
        }
        if (outcome.missed > 0) {
            log_stop("cannot log %u of the system calls in %s. Report its version, and use "
                     "`reprise run` meanwhile.",
                     outcome.missed, object->dlpi_name);
        }
    } else if (ROLE_CONFINED != *(role_t *) role && code_object_reads_cycles(object)) {
        (void) rewrite_object(object, REWRITE_CYCLES);
    }
    return 0;
}

static int rewrite_if_new(struct dl_phdr_info *object, size_t size, void *address)
{
    (void) size;
    if (code_object_holds(object, (uintptr_t) address) && code_object_reads_cycles(object)) {
        (void) rewrite_object(object, REWRITE_CYCLES);
    }
    return 0;
}

/* Each library's start-up code calls this, if anything defines it, before its constructors run. A
 * wrapper of dlopen would come after them, and would change whose search path counts. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the name is libc's
REPRISE_EXPORT void __gmon_start__(void);

void __gmon_start__(void)
{
    void *library = __builtin_return_address(0);

    if (ROLE_RANK == kernel.role && !thread.is_inside && !thread.is_runtime &&
        !thread.is_starting_mpi && CODE_LATE == code_look_up((uintptr_t) library)) {
        const int program_errno = errno;
        thread.is_inside = true;
        (void) dl_iterate_phdr(rewrite_if_new, library);
        thread.is_inside = false;
        errno = program_errno;
    }
}

static void become_main_thread(void)
{
    if (NULL != main_thread) {
        main_thread->is_main = false;
    }
    main_thread = &thread;
    thread.is_main = true;
    kernel.main_thread = (pid_t) RAW(SYS_gettid, 0);
}

static void map_shared_state(void)
{
    void *shared = mmap(NULL, sizeof *kernel.shared, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    kernel.shared = log_must_have(MAP_FAILED == shared ? NULL : shared);
}

static void intercept(role_t role)
{
    syscall_ignore_local_ones();
    (void) dl_iterate_phdr(rewrite, &role);
    clones_start();
    kernel.role = role;
}

/* The first record has the process id. */
static void open_stream(void)
{
    if (!kernel_is_replay()) {
        record_append((kernel_record_t){.number = SYS_getpid, .result = kernel.pid}, NULL, 0);
    } else if (kernel.host.has_stream) {
        records_open(&kernel.host.place, 0);
        logged_t *first = records_peek(0);
        if (NULL != first && SYS_getpid == first->record->number) {
            kernel.pid = (pid_t) first->record->result;
            records_use(first);
        }
    }
}

static void start_logging(void)
{
    kernel.pid = kernel_real_pid();
    kernel.started = reprise_nanoseconds(loaded_at);
    kernel.is_python = NULL != dlsym(RTLD_DEFAULT, "Py_Initialize");
    map_shared_state();
    callers_start();
    heap_start();
    timers_start();
    descriptors_start();
    open_stream();
    if (kernel_is_replay()) {
        overlay_start(kernel.host.outputs, NULL);
        overlay_confine_children();
    }
    intercept(ROLE_RANK);
}

/* An interpreter loads MPI later, if at all. */
static bool may_use_mpi(void)
{
    static const char *const symbols[] = {"PMPI_Finalize", "Py_Initialize", "jl_init",
                                          "Rf_initialize_R", "Perl_sys_init3"};
    bool is_found = false;

    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        is_found |= NULL != dlsym(RTLD_DEFAULT, symbols[i]);
    }
    return is_found && NULL == getenv(ATTACHED_VARIABLE);
}

/* Whatever is wrong with the log, the logger reports it in MPI_Init. */
static bool find_recording(void)
{
    const char *force = PARAMETER("force");
    const bool is_forced = NULL != force && NULL == strchr("0fFnNdD", *force) &&
                           NULL != dlsym(RTLD_DEFAULT, "PMPI_Finalize");
    log_info_t info;
    log_error_t error;

    if (!log_info_read(&info, kernel.host.place.directory, kernel.host.place.rank, &error)) {
        return false;
    }
    const bool is_ours = (program_is(info.texts[LOG_TEXT_PROGRAM].bytes) || is_forced) &&
                         log_info_check_processor(&info, &error);
    if (is_ours) {
        kernel.host.place.job = info.place.job;
        kernel.host.has_stream = 0 != (info.flags & LOG_HAS_KERNEL);
        kernel.host.outputs = PARAMETER("outputs");
        readings_load_early(&info.place);
    }
    log_info_close(&info);
    return is_ours;
}

static bool is_preloaded(void)
{
    return NULL != dlsym(dlopen(NULL, RTLD_LAZY), "reprise_kernel");
}

__attribute__((noinline)) static void start_as_asked(void)
{
    const char *mode = PARAMETER("mode");
    const char *directory = PARAMETER("dir");
    const char *rank = getenv("PMIX_RANK");

    kernel.host.mode = NULL != mode && 0 == strcmp(mode, "replay") ? KERNEL_REPLAY : KERNEL_RECORD;
    kernel.host.place.rank = NULL == rank ? 0 : (int) strtol(rank, NULL, 10);
    kernel.host.place.directory = NULL == directory ? NULL : log_format("%s", directory);
    if (NULL != mode && NULL != directory &&
        (kernel_is_replay() ? find_recording() : may_use_mpi())) {
        start_logging();
    } else if (NULL != getenv(OVERLAY_VARIABLE)) {
        kernel.host.mode = KERNEL_REPLAY;
        map_shared_state();
        overlay_start(NULL, NULL);
        intercept(ROLE_CONFINED);
    }
}

__attribute__((constructor)) static void load(void)
{
    (void) RAW(SYS_clock_gettime, CLOCK_REALTIME, (long) &loaded_at);
    (void) getrlimit(RLIMIT_STACK, &first_stack);
    become_main_thread();
    log_on_write_failure = print;
    thread.is_inside = true;
    if (is_preloaded()) {
        start_as_asked();
    }
    (void) dlerror();
    thread.is_inside = false;
    kernel_clear_stack();
}

/* A script may have run the program as its child, so it is the log that tells. */
__attribute__((destructor)) static void notice_no_mpi(void)
{
    const char *launched = getenv(SAVED_LAUNCH_VARIABLE);
    struct stat status;

    if (kernel.is_attached || kernel_is_replay() || NULL == kernel.host.place.directory ||
        NULL == launched || kernel_real_pid() != strtol(launched, NULL, 10)) {
        return;
    }
    thread.is_inside = true;
    char *info = log_info_path(kernel.host.place.directory, kernel.host.place.rank);
    if (0 != stat(info, &status) ||
        reprise_nanoseconds(status.st_mtim) < reprise_nanoseconds(loaded_at) - TICK_NANOSECONDS) {
        kernel_warn("%s has ended without calling MPI_Init, so nothing was logged or protected. "
                    "Put `reprise` before a program that uses Open MPI.",
                    program_path());
    }
    free(info);
    thread.is_inside = false;
}

__attribute__((destructor)) static void delete_spares(void)
{
    if (ROLE_RANK == kernel.role && NULL != kernel.writer.segments.pool) {
        kernel_lock();
        kernel_writer_clear_spares(&kernel.writer);
        kernel_unlock();
    }
}

/* Commands that the replay starts need this library too. */
static void preload_into_children(void)
{
    const char *others = getenv("LD_PRELOAD");
    Dl_info self;

    if (!is_preloaded() && 0 != dladdr(&kernel, &self)) {
        char *list = log_format("%s:%s", NULL == others ? "" : others, self.dli_fname);
        (void) setenv("LD_PRELOAD", list, true);
        free(list);
    }
}

static void attach(const kernel_host_t *host)
{
    kernel.host = *host;
    log_on_write_failure = host->on_failure;
    become_main_thread();
    kernel_lock();
    if (ROLE_RANK != kernel.role) {
        start_logging();
    }
    if (kernel_is_replay()) {
        preload_into_children();
        replay_pass_early_calls();
        host->want_attention();
    } else {
        record_append((kernel_record_t){.number = KERNEL_MPI_INIT}, NULL, 0);
        kernel_writer_place(&kernel.writer, &host->place);
    }
    preserved_attach();
    prompts_attach();
    kernel.is_attached = true;
    (void) setenv(ATTACHED_VARIABLE, "1", true);
    if ('\0' != kernel.difference[0]) {
        host->on_difference(kernel.difference);
    }
    kernel_unlock();
}

static void attend(void)
{
    if (ROLE_RANK != kernel.role) {
        return;
    }
    signals_deliver(KERNEL_AFTER_MPI_CALL, true);
    kernel_lock();
    if (kernel_is_replay()) {
        replay_drop_old(false);
    } else {
        repeat_attend();
    }
    records_look_ahead();
    kernel_unlock();
}

static const char *claim_file(const char *path)
{
    const char *before = thread.claimed_name;

    /* MPI-IO takes a prefix that names the file system. */
    const char *name = path;
    for (const char *next = path; NULL != next && '\0' != *next; next++) {
        name = '/' == *next || (':' == *next && name == path && NULL == strchr(next, '/'))
                   ? next + 1
                   : name;
    }
    thread.claimed_name = name;
    return before;
}

static void claim_memory(bool is_claimed)
{
    thread.claims_memory = is_claimed;
}

static void note_unlogged(const char *phrase)
{
    kernel_lock();
    record_unlogged(phrase);
    kernel_unlock();
}

static bool shares_memory(void)
{
    return kernel.shared->shares_memory;
}

static uint64_t tell(void)
{
    return kernel.writer.count;
}

static uint32_t thread_name(void)
{
    return thread.name;
}

static bool has_threads(void)
{
    return 0 != thread.name || 0 != thread.children;
}

static void skip(void)
{
    kernel_lock();
    if (kernel_is_replay()) {
        const uint64_t before = kernel.writer.count;
        replay_drop_old(true);
        originals_skip();
        if (before != kernel.writer.count) {
            overlay_skip();
        }
        records_look_ahead();
    }
    kernel_unlock();
}

static void limit_segments(size_t bytes, uint64_t spare_bytes)
{
    kernel_lock();
    kernel.writer.segments.largest = reprise_min(kernel.writer.segments.largest, bytes);
    if (0 != spare_bytes) {
        kernel_writer_reuse_files(&kernel.writer, &kernel.host.place, spare_bytes);
    }
    kernel_unlock();
}

static uint64_t stack_limit(void)
{
    return first_stack.rlim_cur;
}

static void share_on_fork(bool is_shared)
{
    thread.fork = is_shared ? KERNEL_FORK_SHARES : KERNEL_FORK_COPIES;
}

const kernel_t reprise_kernel = {
    .attach_readings = readings_attach,
    .attach = attach,
    .attend = attend,
    .claim_file = claim_file,
    .claim_memory = claim_memory,
    .note_unlogged = note_unlogged,
    .thread_name = thread_name,
    .has_threads = has_threads,
    .locks_repeatably = callers_lock_repeatably,
    .add_window = segments_add_window,
    .shares_memory = shares_memory,
    .has_records = repeat_has_records,
    .tell = tell,
    .skip = skip,
    .keep = record_keep,
    .trim = snapshots_trim,
    .limit_segments = limit_segments,
    .forgo_recovery = record_forgo_recovery,
    .share_on_fork = share_on_fork,
    .before_split = snapshots_before_split,
    .after_split = snapshots_after_split,
    .let_go = snapshots_let_go,
    .note_orphan = children_note_orphan,
    .spare_sockets = snapshots_spare_sockets,
    .stop_threads = program_threads_stop,
    .freeze_threads = program_threads_freeze,
    .resume_threads = program_threads_resume,
    .revive_threads = program_threads_revive,
    .prompted_thread = prompts_thread,
    .make_prompt_due = prompts_make_due,
    .prepare_snapshot = snapshots_prepare,
    .resume = snapshots_resume,
    .restart = snapshots_restart,
    .repeat = repeat_start,
    .roll_back = snapshots_roll_back,
    .end_helper = once_end_helper,
    .irreversible = snapshots_irreversible,
    .note_program_checkpoint = changes_note_program_checkpoint,
    .sync_files = moving_sync_files,
    .reserve_signal = signals_reserve,
    .sharing_host = segments_host,
    .loss = moving_loss,
    .stack_limit = stack_limit,
    .stdin_read = carried_stdin_read,
    .classify_mapping = moving_classify,
    .arrive = moving_arrive,
    .settle = moving_settle,
    .share_again = segments_share_again,
    .rewind = moving_rewind,
};
