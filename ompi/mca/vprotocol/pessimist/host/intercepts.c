/* Every function of Open MPI that the logger intercepts by its symbol. An MPI_ name is an alias of
 * the PMPI_ one, so this catches C, Fortran and profiling tools, with no preloaded library.
 * test/mpi_calls.txt says how each of the other MPI calls reaches the log. */
#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include <errno.h>
#include <event2/event.h>
#include <stdatomic.h>

#include "ompi/info/info.h"
#include "opal/runtime/opal_progress_threads.h"

#include "lib/log/program.h"
#include "ompi/mca/common/reprise/compat_counts.h"
#include "ompi/mca/common/reprise/compat_files.h"
#include "ompi/mca/common/reprise/compat_threads.h"
#include "ompi/mca/common/reprise/lock.h"
#include "ompi/mca/common/reprise/patch.h"
#include "ompi/mca/common/reprise/refusal.h"
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

/* The headers of a bundled libevent rename its functions. */
#define SYMBOL_OF(function) __STRING(function)

typedef enum {
    WRAP,    /* ours runs, and calls the original */
    REPLACE, /* ours runs in its place */
    REFUSE,  /* ours fails, and names what to use */
} action_t;

typedef struct {
    const char *symbol;
    action_t action;
    reprise_function_t *ours;
    void *original; /* for WRAP: the function pointer that receives it */
} intercept_t;

static __typeof__(PMPI_Abort) *original_abort;
static __typeof__(PMPI_Comm_create_group) *original_create_group;
static __typeof__(PMPI_File_open) *original_open_file;
static __typeof__(PMPI_File_close) *original_close_file;
static __typeof__(PMPI_File_delete) *original_delete_file;
static __typeof__(PMPI_Alloc_mem) *original_allocate;
static __typeof__(event_base_loop) *original_run_events;

static atomic_bool are_pointers_refused;
static atomic_int files_opened; /* No file has a higher Fortran handle. */

static int abort_job(MPI_Comm comm, int code)
{
    ending_note_abort(code);
    return original_abort(comm, code);
}

static int create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *created)
{
    const bool is_named = named_calls_enter(CALL_Comm_create_group, comm);
    comms_group_call_t call = {.parent = comm, .tag = tag};

    comms_begin_create_group(&call);
    const int result = original_create_group(comm, group, tag, created);
    comms_end_create_group(&call);
    names_leave_if(is_named);
    return result;
}

static void refuse_moving_shared_pointers(void);

static bool is_ompio(MPI_File file)
{
    return 0 == strcmp(reprise_file_component(file)->mca_component_name, "ompio");
}

/* It sends machines' names, and a pid or a job id that names the shared file pointer. */
static int open_file(MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *file)
{
    const bool is_named = named_calls_enter(CALL_File_open, comm);
    const bool was_volatile = call_log_set_volatile(true);
    pessimist.kernel->claim_file(name);
    const int result = original_open_file(comm, name, mode, info, file);
    pessimist.kernel->claim_file(NULL);
    (void) call_log_set_volatile(was_volatile);
    names_leave_if(is_named);
    files_opened++;
    if (MPI_SUCCESS == result && !is_ompio(*file) &&
        !romio_log_pointers(reprise_file_component(*file))) {
        refuse_moving_shared_pointers();
    }
    return result;
}

/* It may delete the file, and frees the name. */
static int close_file(MPI_File *file)
{
    const bool is_open = NULL != file && NULL != *file && MPI_FILE_NULL != *file;
    char *name = is_open ? log_format("%s", (*file)->f_filename) : NULL;
    const bool is_named = named_calls_enter(CALL_File_close, is_open ? (*file)->f_comm : NULL);

    pessimist.kernel->claim_file(name);
    const int result = original_close_file(file);
    pessimist.kernel->claim_file(NULL);
    names_leave_if(is_named);
    free(name);
    return result;
}

/* The order and the messages are those of Open MPI's own cleanup, in which ROMIO does nothing. */
void intercepts_close_files(void)
{
    for (int index = 1; index <= files_opened; index++) {
        MPI_File file = PMPI_File_f2c(index);
        if (NULL != file && 0 == (file->f_flags & OMPI_FILE_ISCLOSED) && is_ompio(file)) {
            char *name = log_format("%s", file->f_filename);
            pessimist.kernel->claim_file(pessimist.format >= 2 ? name : NULL);
            (void) original_close_file(&file);
            pessimist.kernel->claim_file(NULL);
            free(name);
        }
    }
}

static int delete_file(const char *name, MPI_Info info)
{
    pessimist.kernel->claim_file(name);
    const int result = original_delete_file(name, info);
    pessimist.kernel->claim_file(NULL);
    return result;
}

static bool has_hint(MPI_Info info, const char *key)
{
    int length = 0;
    int is_there = 0;
    return MPI_INFO_NULL != info &&
           MPI_SUCCESS == ompi_info_get_valuelen(info, key, &length, &is_there) && is_there;
}

/* Open MPI checks the arguments, but its block would be from the runtime's heap, whose addresses do
 * not repeat. MPI_Free_mem passes a block that it does not know to `free`. */
static int allocate(MPI_Aint size, MPI_Info info, void *result)
{
    enum { CACHE_LINE = 64 };
    const int status = original_allocate(size, info, result);
    void *block = NULL;

    if (MPI_SUCCESS != status || 0 == size || has_hint(info, "mpool_hints") ||
        has_hint(info, "mpi_minimum_memory_alignment")) {
        return status;
    }
    pessimist.kernel->claim_memory(true);
    (void) !posix_memalign(&block, CACHE_LINE, (size_t) size);
    pessimist.kernel->claim_memory(false);
    if (NULL != block) {
        (void) PMPI_Free_mem(*(void **) result);
        *(void **) result = block;
    }
    return MPI_SUCCESS;
}

/* A restart must find no thread stopped inside Open MPI's event loop. */
static int run_events(struct event_base *base, int flags)
{
    if (!reprise_has_threads() || opal_sync_event_base != base) {
        return original_run_events(base, flags);
    }
    if (!reprise_try_lock()) {
        return 0;
    }
    const int result = original_run_events(base, flags);
    reprise_unlock();
    return result;
}

static int refuse_pointer(MPI_File file)
{
    MPI_File raiser = NULL == file ? MPI_FILE_NULL : file;
    const int error = reprise_refuse(
        raiser->error_handler,
        "MPI_File_read_shared, MPI_File_write_shared and their nonblocking forms move a shared "
        "file pointer, and ROMIO's cannot be logged in this run. Use the _ordered or _at calls, "
        "--mca io ompio, or `reprise run`.");

    (void) PMPI_File_call_errhandler(raiser, error);
    return error;
}

static const intercept_t intercepts[] = {
    {"PMPI_Abort", WRAP, (reprise_function_t *) abort_job, (void *) &original_abort},
    {"PMPI_Comm_create_group", WRAP, (reprise_function_t *) create_group,
     (void *) &original_create_group},
    {"PMPI_File_open", WRAP, (reprise_function_t *) open_file, (void *) &original_open_file},
    {"PMPI_File_close", WRAP, (reprise_function_t *) close_file, (void *) &original_close_file},
    {"PMPI_File_delete", WRAP, (reprise_function_t *) delete_file, (void *) &original_delete_file},
    {"PMPI_Alloc_mem", WRAP, (reprise_function_t *) allocate, (void *) &original_allocate},
    {"PMPI_Win_allocate_shared", WRAP, (reprise_function_t *) shared_windows_allocate,
     (void *) &shared_windows_original_allocate},
#if REPRISE_HAS_MPI_4_1
    {"PMPI_Win_allocate_shared_c", WRAP, (reprise_function_t *) shared_windows_allocate_c,
     (void *) &shared_windows_original_allocate_c},
#endif
#ifdef MPI_SESSION_NULL
    {"PMPI_Session_init", WRAP, (reprise_function_t *) sessions_init,
     (void *) &sessions_original_init},
    {"PMPI_Session_finalize", WRAP, (reprise_function_t *) sessions_finalize,
     (void *) &sessions_original_finalize},
#endif
    {"opal_shmem_segment_attach", WRAP, (reprise_function_t *) shared_windows_attach,
     (void *) &shared_windows_original_attach},
    {"opal_shmem_segment_create", WRAP, (reprise_function_t *) shared_windows_create,
     (void *) &shared_windows_original_create},

    {"PMPI_Request_get_status", REPLACE, (reprise_function_t *) completion_get_status, NULL},
#if REPRISE_HAS_MPI_4_1
    {"PMPI_Request_get_status_all", REPLACE, (reprise_function_t *) completion_get_status_all,
     NULL},
    {"PMPI_Request_get_status_any", REPLACE, (reprise_function_t *) completion_get_status_any,
     NULL},
    {"PMPI_Request_get_status_some", REPLACE, (reprise_function_t *) completion_get_status_some,
     NULL},
#endif
    {"ompi_proc_pack", REPLACE, (reprise_function_t *) proc_pack_ranks, NULL},
    {"ompi_proc_unpack", REPLACE, (reprise_function_t *) proc_unpack_ranks, NULL},
    {"mca_sharedfp_base_file_select", REPLACE, (reprise_function_t *) file_pointer_select, NULL},

    {"PMPI_Comm_spawn", REFUSE, (reprise_function_t *) other_jobs_spawn, NULL},
    {"PMPI_Comm_spawn_multiple", REFUSE, (reprise_function_t *) other_jobs_spawn_multiple, NULL},
    {"PMPI_Comm_connect", REFUSE, (reprise_function_t *) other_jobs_meet, NULL},
    {"PMPI_Comm_accept", REFUSE, (reprise_function_t *) other_jobs_meet, NULL},
    {"PMPI_Comm_join", REFUSE, (reprise_function_t *) other_jobs_join, NULL},
};

static const intercept_t if_pointers_escape[] = {
    {"PMPI_File_read_shared", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
    {"PMPI_File_write_shared", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
    {"PMPI_File_iread_shared", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
    {"PMPI_File_iwrite_shared", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
#if REPRISE_HAS_MPI_4_1
    {"PMPI_File_read_shared_c", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
    {"PMPI_File_write_shared_c", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
    {"PMPI_File_iread_shared_c", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
    {"PMPI_File_iwrite_shared_c", REFUSE, (reprise_function_t *) refuse_pointer, NULL},
#endif
};

static const intercept_t if_protected[] = {
    {SYMBOL_OF(event_base_loop), WRAP, (reprise_function_t *) run_events,
     (void *) &original_run_events},
#ifdef MPI_SESSION_NULL
    {"PMIx_Group_construct", REPLACE, (reprise_function_t *) sessions_construct_group, NULL},
    {"PMIx_Group_destruct", REPLACE, (reprise_function_t *) sessions_destruct_group, NULL},
#endif
};

void intercepts_rebind(const char *symbol, void *function, void *ours)
{
    if (!rebind(function, ours)) {
        reprise_fatal("cannot intercept %s, which logging needs: %s. Let this process change the "
                      "protection of its libraries' pages, or use `reprise run`.",
                      symbol, strerror(errno));
    }
}

void intercepts_wrap(const char *symbol, reprise_function_t *ours, void **original)
{
    if (NULL == *original) {
        *original = reprise_find_function(symbol);
        intercepts_rebind(symbol, *original, (void *) ours);
    }
}

static void install(const intercept_t *table, size_t count)
{
    for (const intercept_t *intercept = table; intercept < table + count; intercept++) {
        if (WRAP == intercept->action) {
            intercepts_wrap(intercept->symbol, intercept->ours, (void **) intercept->original);
        } else if (!reprise_patch(reprise_find_function(intercept->symbol), intercept->ours)) {
            reprise_fatal("Open MPI's patcher is not available, so %s and other calls would escape "
                          "the log. Leave out --mca patcher, or use `reprise run`.",
                          intercept->symbol);
        }
    }
}

static void refuse_moving_shared_pointers(void)
{
    if (!atomic_exchange(&are_pointers_refused, true)) {
        install(if_pointers_escape, sizeof if_pointers_escape / sizeof *if_pointers_escape);
    }
}

void intercepts_install(void)
{
    if (program_uses_standard_abi()) {
        reprise_fatal(PROGRAM_STANDARD_ABI_REFUSAL, program_path());
    }
    install(intercepts, sizeof intercepts / sizeof *intercepts);
    named_calls_install();
    sessions_start();
    if (mode_policy()->is_recoverable) {
        install(if_protected, sizeof if_protected / sizeof *if_protected);
    }
}

void intercepts_remove(void)
{
    reprise_patches_undo();
    are_pointers_refused = false;
    files_opened = 0;
}
