/* What it takes to fork Open MPI, and to keep the launcher unaware of it. */
#pragma once

#include <stdbool.h>

#include "lib/supervisor/supervisor.h"

/* The value of vprotocol_base_verbose. Open MPI forgets it once it has closed that framework. */
int host_verbosity(void);

/* Makes this rank's control socket and publishes its endpoint. Returns the socket. */
int host_publish(void);

/* The endpoints of all ranks. */
endpoint_t *host_gather_endpoints(void);

/* Readies Open MPI to be forked inside MPI_Init. */
void host_prepare(void);

/* Leaves PMIx's fences out of MPI_Init and MPI_Finalize, as a rank that repeated one would hang.
 * MPI_T_init_thread undoes this. */
void host_skip_fences(void);

/* Stops Open MPI's and PMIx's threads, and starts them again in the same process or a fork of it.
 */
void host_pause(void);
void host_resume(bool forked);

/* In a process whose threads are paused. */
void host_finalize_pmix(void);

/* Tells the launcher that the rank has finalized. A worker never does, since one that was killed
 * just afterwards could not be restarted; its keeper does, once the worker has exited. */
void launcher_take_leave(void);

/* PMIx's connection to the launcher, or -1. A restored rank has none. */
int launcher_find_socket(void);

/* For a restored rank, which reaches its launcher only through that socket of exchange.h's. */
void launcher_change(int socket);
/* In such a rank: a barrier over the `size` ranks of the launch, during which messages flow. */
void launcher_await_all(int size);
