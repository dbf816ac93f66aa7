/* What every MPI test shares: checks, seeded random numbers, and proof that our components ran. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/random.h"

#define CHECK(condition) check_that((condition), #condition, __FILE__, __LINE__)

static inline void check_that(bool holds, const char *text, const char *file, int line)
{
    if (!holds) {
        (void) fprintf(stderr, "%s:%d: check failed: %s\n", file, line, text);
        MPI_Abort(MPI_COMM_WORLD, 1);
        exit(1);
    }
}

static inline int world_rank(void)
{
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

static inline int world_size(void)
{
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size;
}

/* Checks of the PML's counters do not hold under the logger, since a replaying rank may not send.
 */
static inline bool is_logged(void)
{
    return NULL != getenv("OMPI_MCA_vprotocol_pessimist_mode");
}

/* A log counts as the rank's memory, and ASan holds on to what was freed. */
static inline bool can_measure_memory(void)
{
#ifdef __SANITIZE_ADDRESS__
    return false;
#else
    return !is_logged();
#endif
}

/* An MPI_T counter of ours. The test fails if there is none of that name. MPI_T stays initialized,
 * because finalizing it makes Open MPI register every component's variables anew the next time. */
static inline unsigned long long counter(const char *name)
{
    static MPI_T_pvar_session session = MPI_T_PVAR_SESSION_NULL;
    MPI_T_pvar_handle handle = MPI_T_PVAR_HANDLE_NULL;
    unsigned long long value = 0;
    int index = 0;
    int ignored = 0;

    if (MPI_T_PVAR_SESSION_NULL == session) {
        MPI_Query_thread(&index);
        CHECK(MPI_SUCCESS == MPI_T_init_thread(index, &ignored));
        CHECK(MPI_SUCCESS == MPI_T_pvar_session_create(&session));
    }
    check_that(MPI_SUCCESS == MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_GENERIC, &index), name,
               __FILE__, __LINE__);
    CHECK(MPI_SUCCESS == MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &ignored));
    CHECK(MPI_SUCCESS == MPI_T_pvar_read(session, handle, &value));
    MPI_T_pvar_handle_free(session, &handle);
    return value;
}
