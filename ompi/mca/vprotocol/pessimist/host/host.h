/* The host is Open MPI, and this directory holds the workarounds for it.
 *
 * Most MPI calls reach the PML, where the logger sees them. Some components would go round the PML,
 * so components.c takes them out of the selection. Some functions reach no table that a component
 * can change, so intercepts.c wraps, replaces or refuses each of them by its symbol. If one cannot
 * be intercepted, the job stops. runtime.h has what it takes to fork Open MPI. */
#pragma once

#include "ompi_config.h"

#include <pmix.h>
#include <stdbool.h>

#include "mpi.h"
#include "opal/mca/shmem/base/base.h"

#include "lib/log/mpi_calls.h"
#include "ompi/mca/common/reprise/compat_buffer.h"
#include "ompi/mca/common/reprise/patch.h"

/* components.c */

/* Called before the other frameworks choose their components. */
void components_prefer_logged(void);

/* Called once they have opened them. */
void components_drop_unlogged(void);

/* intercepts.c */

/* Called as each session of MPI starts and ends. Wrappers stay for the life of the process. */
void intercepts_install(void);
void intercepts_remove(void);

/* Closes the files that the program has left open as MPI ends. That takes messages, and Open MPI
 * would do it after the final barrier, when no rank can reconnect or resend. */
void intercepts_close_files(void);

/* Puts `ours` in front of a function of Open MPI's, unless `*original` has that already. */
void intercepts_wrap(const char *symbol, reprise_function_t *ours, void **original);
/* The same for any function that has been found. */
void intercepts_rebind(const char *symbol, void *function, void *ours);

/* threads.c and program_locks.c */

/* Called once, as the program's threads begin to take turns. The first calls the second. */
void threads_begin(void);
void program_locks_install(void);

/* From then on: whether the calling thread is inside Open MPI's progress. */
bool threads_caller_is_progress(void);

/* named_calls.c wraps the calls that the log names. */

void named_calls_install(void);
/* As names_enter, for a call that intercepts.c wraps. */
bool named_calls_enter(mpi_call_t call, MPI_Comm comm);

/* other_jobs.c has stand-ins for intercepts.c, which leave out the arguments after the result. The
 * third is for MPI_Comm_accept and MPI_Comm_connect. */

int other_jobs_spawn(const char *command, char **arguments, int count, MPI_Info info, int root,
                     MPI_Comm comm, MPI_Comm *result);
int other_jobs_spawn_multiple(int count, char **commands, char ***arguments, const int *counts,
                              const MPI_Info *infos, int root, MPI_Comm comm, MPI_Comm *result);
int other_jobs_meet(const char *port, MPI_Info info, int root, MPI_Comm comm, MPI_Comm *result);
int other_jobs_join(int socket, MPI_Comm *result);

/* romio.c */

/* Called when ROMIO has opened a file. False if the file's shared pointer cannot be logged. */
bool romio_log_pointers(const mca_base_component_t *component);

/* sessions.c */

/* Called as MPI starts. */
void sessions_start(void);
/* Called in MPI_Finalize. Calls `end` at once, or else as the last open session is finalized. */
void sessions_call_after_last(void (*end)(void));
/* No session will be finalized any more. Calls that `end`, unless it has begun already. */
void sessions_abandon(void);

#ifdef MPI_SESSION_NULL
/* These are for intercepts.c. */
extern __typeof__(PMPI_Session_init) sessions_init, *sessions_original_init;
extern __typeof__(PMPI_Session_finalize) sessions_finalize, *sessions_original_finalize;
extern __typeof__(PMIx_Group_construct) sessions_construct_group;
pmix_status_t sessions_destruct_group(void);
#endif

/* tickets.c */

/* The bytes that a shared window's segment needs at its end. */
size_t tickets_room(int ranks);
/* Logs or replays that window's races from now on. `segment_end` is NULL if it has none. */
void tickets_attach(MPI_Win win, void *segment_end);

/* shared_windows.c has wrappers for intercepts.c. */

extern __typeof__(PMPI_Win_allocate_shared) shared_windows_allocate,
    *shared_windows_original_allocate;
typedef int allocate_shared_c_t(MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm,
                                void *base, MPI_Win *window);
extern allocate_shared_c_t shared_windows_allocate_c, *shared_windows_original_allocate_c;
extern __typeof__(opal_shmem_segment_attach) shared_windows_attach, *shared_windows_original_attach;
extern __typeof__(opal_shmem_segment_create) shared_windows_create, *shared_windows_original_create;

/* Ends the job if this rank is replayed alone, and has shared a window with others. */
void shared_windows_check_alone(void);

/* No snapshot may be taken meanwhile. */
bool shared_windows_are_being_made(void);

/* rebind.c puts a wrapper in front of a library's function after the program has started, as
 * preloading would have. Open MPI's patcher cannot do that, since it overwrites the function. */

/* From now on every name of `function` leads to `wrapper`: in what is loaded, in what will be, and
 * through dlsym. A pointer that was taken earlier still leads to the function. Sets errno. */
bool rebind(void *function, void *wrapper);

/* proc_pack.c: the two sides of a new intercommunicator tell each other their members. Open MPI
 * names those by job and machine, so the messages, and with their length the broadcast's algorithm,
 * would differ from run to run. These replace ompi_proc_pack and ompi_proc_unpack, and send only
 * ranks. */

int proc_pack_ranks(ompi_proc_t **members, int count, reprise_buffer_t *buffer);
int proc_unpack_ranks(reprise_buffer_t *buffer, int count, ompi_proc_t ***members, int *new_count,
                      ompi_proc_t ***new_members);
