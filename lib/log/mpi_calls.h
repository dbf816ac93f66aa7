/* The MPI calls that the log names, because their own messages or steps do not show what they are.
 * A call's place in MPI_CALLS is its number in the log format, so a new one goes last of all. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    MPI_CLASS_NONE,
    MPI_CLASS_POINT_TO_POINT,
    MPI_CLASS_COLLECTIVE,
    MPI_CLASS_NONBLOCKING, /* it starts a collective */
    MPI_CLASS_CONSTRUCTOR, /* it makes or ends a communicator, or makes a window */
    MPI_CLASS_ONE_SIDED,
    MPI_CLASS_FILE,
} mpi_class_t;

/* Each row has the name, the class and the number of arguments. It then says which kind of handle
 * the call works on, which argument that is, and which is the root or target, or -1. */
#define MPI_CALLS_WRAPPED(X)                                                                       \
    X(Buffer_detach, POINT_TO_POINT, 2, nothing, 0, -1)                                            \
    X(Sendrecv, POINT_TO_POINT, 12, comm, 10, -1)                                                  \
    X(Sendrecv_replace, POINT_TO_POINT, 9, comm, 7, -1)                                            \
    X(Ssend, POINT_TO_POINT, 6, comm, 5, -1)                                                       \
    X(Allgather, COLLECTIVE, 7, comm, 6, -1)                                                       \
    X(Allgatherv, COLLECTIVE, 8, comm, 7, -1)                                                      \
    X(Allreduce, COLLECTIVE, 6, comm, 5, -1)                                                       \
    X(Alltoall, COLLECTIVE, 7, comm, 6, -1)                                                        \
    X(Alltoallv, COLLECTIVE, 9, comm, 8, -1)                                                       \
    X(Alltoallw, COLLECTIVE, 9, comm, 8, -1)                                                       \
    X(Barrier, COLLECTIVE, 1, comm, 0, -1)                                                         \
    X(Bcast, COLLECTIVE, 5, comm, 4, 3)                                                            \
    X(Exscan, COLLECTIVE, 6, comm, 5, -1)                                                          \
    X(Gather, COLLECTIVE, 8, comm, 7, 6)                                                           \
    X(Gatherv, COLLECTIVE, 9, comm, 8, 7)                                                          \
    X(Neighbor_allgather, COLLECTIVE, 7, comm, 6, -1)                                              \
    X(Neighbor_allgatherv, COLLECTIVE, 8, comm, 7, -1)                                             \
    X(Neighbor_alltoall, COLLECTIVE, 7, comm, 6, -1)                                               \
    X(Neighbor_alltoallv, COLLECTIVE, 9, comm, 8, -1)                                              \
    X(Neighbor_alltoallw, COLLECTIVE, 9, comm, 8, -1)                                              \
    X(Reduce, COLLECTIVE, 7, comm, 6, 5)                                                           \
    X(Reduce_scatter, COLLECTIVE, 6, comm, 5, -1)                                                  \
    X(Reduce_scatter_block, COLLECTIVE, 6, comm, 5, -1)                                            \
    X(Scan, COLLECTIVE, 6, comm, 5, -1)                                                            \
    X(Scatter, COLLECTIVE, 8, comm, 7, 6)                                                          \
    X(Scatterv, COLLECTIVE, 9, comm, 8, 7)                                                         \
    X(Iallgather, NONBLOCKING, 8, comm, 6, -1)                                                     \
    X(Iallgatherv, NONBLOCKING, 9, comm, 7, -1)                                                    \
    X(Iallreduce, NONBLOCKING, 7, comm, 5, -1)                                                     \
    X(Ialltoall, NONBLOCKING, 8, comm, 6, -1)                                                      \
    X(Ialltoallv, NONBLOCKING, 10, comm, 8, -1)                                                    \
    X(Ialltoallw, NONBLOCKING, 10, comm, 8, -1)                                                    \
    X(Ibarrier, NONBLOCKING, 2, comm, 0, -1)                                                       \
    X(Ibcast, NONBLOCKING, 6, comm, 4, 3)                                                          \
    X(Iexscan, NONBLOCKING, 7, comm, 5, -1)                                                        \
    X(Igather, NONBLOCKING, 9, comm, 7, 6)                                                         \
    X(Igatherv, NONBLOCKING, 10, comm, 8, 7)                                                       \
    X(Ineighbor_allgather, NONBLOCKING, 8, comm, 6, -1)                                            \
    X(Ineighbor_allgatherv, NONBLOCKING, 9, comm, 7, -1)                                           \
    X(Ineighbor_alltoall, NONBLOCKING, 8, comm, 6, -1)                                             \
    X(Ineighbor_alltoallv, NONBLOCKING, 10, comm, 8, -1)                                           \
    X(Ineighbor_alltoallw, NONBLOCKING, 10, comm, 8, -1)                                           \
    X(Ireduce, NONBLOCKING, 8, comm, 6, 5)                                                         \
    X(Ireduce_scatter, NONBLOCKING, 7, comm, 5, -1)                                                \
    X(Ireduce_scatter_block, NONBLOCKING, 7, comm, 5, -1)                                          \
    X(Iscan, NONBLOCKING, 7, comm, 5, -1)                                                          \
    X(Iscatter, NONBLOCKING, 9, comm, 7, 6)                                                        \
    X(Iscatterv, NONBLOCKING, 10, comm, 8, 7)                                                      \
    X(Comm_idup, NONBLOCKING, 3, comm, 0, -1)                                                      \
    X(Cart_create, CONSTRUCTOR, 6, comm, 0, -1)                                                    \
    X(Cart_sub, CONSTRUCTOR, 3, comm, 0, -1)                                                       \
    X(Comm_create, CONSTRUCTOR, 3, comm, 0, -1)                                                    \
    X(Comm_disconnect, CONSTRUCTOR, 1, comm_pointer, 0, -1)                                        \
    X(Comm_dup, CONSTRUCTOR, 2, comm, 0, -1)                                                       \
    X(Comm_dup_with_info, CONSTRUCTOR, 3, comm, 0, -1)                                             \
    X(Comm_split, CONSTRUCTOR, 4, comm, 0, -1)                                                     \
    X(Comm_split_type, CONSTRUCTOR, 5, comm, 0, -1)                                                \
    X(Dist_graph_create, CONSTRUCTOR, 9, comm, 0, -1)                                              \
    X(Dist_graph_create_adjacent, CONSTRUCTOR, 10, comm, 0, -1)                                    \
    X(Graph_create, CONSTRUCTOR, 6, comm, 0, -1)                                                   \
    X(Intercomm_create, CONSTRUCTOR, 6, comm, 0, -1)                                               \
    X(Intercomm_merge, CONSTRUCTOR, 3, comm, 0, -1)                                                \
    X(Win_allocate, CONSTRUCTOR, 6, comm, 3, -1)                                                   \
    X(Win_create, CONSTRUCTOR, 6, comm, 4, -1)                                                     \
    X(Win_create_dynamic, CONSTRUCTOR, 3, comm, 1, -1)                                             \
    X(Accumulate, ONE_SIDED, 9, window, 8, 3)                                                      \
    X(Compare_and_swap, ONE_SIDED, 7, window, 6, 4)                                                \
    X(Fetch_and_op, ONE_SIDED, 7, window, 6, 3)                                                    \
    X(Get, ONE_SIDED, 8, window, 7, 3)                                                             \
    X(Get_accumulate, ONE_SIDED, 12, window, 11, 6)                                                \
    X(Put, ONE_SIDED, 8, window, 7, 3)                                                             \
    X(Raccumulate, ONE_SIDED, 10, window, 8, 3)                                                    \
    X(Rget, ONE_SIDED, 9, window, 7, 3)                                                            \
    X(Rget_accumulate, ONE_SIDED, 13, window, 11, 6)                                               \
    X(Rput, ONE_SIDED, 9, window, 7, 3)                                                            \
    X(Win_attach, ONE_SIDED, 3, window, 0, -1)                                                     \
    X(Win_complete, ONE_SIDED, 1, window, 0, -1)                                                   \
    X(Win_detach, ONE_SIDED, 2, window, 0, -1)                                                     \
    X(Win_fence, ONE_SIDED, 2, window, 1, -1)                                                      \
    X(Win_flush, ONE_SIDED, 2, window, 1, 0)                                                       \
    X(Win_flush_all, ONE_SIDED, 1, window, 0, -1)                                                  \
    X(Win_flush_local, ONE_SIDED, 2, window, 1, 0)                                                 \
    X(Win_flush_local_all, ONE_SIDED, 1, window, 0, -1)                                            \
    X(Win_free, ONE_SIDED, 1, window_pointer, 0, -1)                                               \
    X(Win_lock, ONE_SIDED, 4, window, 3, 1)                                                        \
    X(Win_lock_all, ONE_SIDED, 2, window, 1, -1)                                                   \
    X(Win_post, ONE_SIDED, 3, window, 2, -1)                                                       \
    X(Win_start, ONE_SIDED, 3, window, 2, -1)                                                      \
    X(Win_sync, ONE_SIDED, 1, window, 0, -1)                                                       \
    X(Win_test, ONE_SIDED, 2, window, 0, -1)                                                       \
    X(Win_unlock, ONE_SIDED, 2, window, 1, 0)                                                      \
    X(Win_unlock_all, ONE_SIDED, 1, window, 0, -1)                                                 \
    X(Win_wait, ONE_SIDED, 1, window, 0, -1)                                                       \
    X(File_preallocate, FILE, 2, file, 0, -1)                                                      \
    X(File_read_all, FILE, 5, file, 0, -1)                                                         \
    X(File_read_all_begin, FILE, 4, file, 0, -1)                                                   \
    X(File_read_at_all, FILE, 6, file, 0, -1)                                                      \
    X(File_read_at_all_begin, FILE, 5, file, 0, -1)                                                \
    X(File_read_ordered, FILE, 5, file, 0, -1)                                                     \
    X(File_seek_shared, FILE, 3, file, 0, -1)                                                      \
    X(File_set_size, FILE, 2, file, 0, -1)                                                         \
    X(File_set_view, FILE, 6, file, 0, -1)                                                         \
    X(File_sync, FILE, 1, file, 0, -1)                                                             \
    X(File_write_all, FILE, 5, file, 0, -1)                                                        \
    X(File_write_all_begin, FILE, 4, file, 0, -1)                                                  \
    X(File_write_at_all, FILE, 6, file, 0, -1)                                                     \
    X(File_write_at_all_begin, FILE, 5, file, 0, -1)                                               \
    X(File_write_ordered, FILE, 5, file, 0, -1)

/* These have wrappers for other reasons too, which name them. */
#define MPI_CALLS_INTERCEPTED(X)                                                                   \
    X(Comm_create_group, CONSTRUCTOR, 4, comm, 0, -1)                                              \
    X(File_close, FILE, 1, file, 0, -1)                                                            \
    X(File_open, FILE, 5, comm, 0, -1)

#define MPI_CALLS(X) MPI_CALLS_INTERCEPTED(X) MPI_CALLS_WRAPPED(X)

#define MPI_CALL_CONSTANT(name, ...) CALL_##name,
typedef enum { CALL_NONE, MPI_CALLS(MPI_CALL_CONSTANT) CALL_COUNT } mpi_call_t;

/* These take any number from a log. One that is unknown has no name and no class. */
const char *mpi_call_name(uint32_t call);
mpi_class_t mpi_call_class(uint32_t call);

/* Whether the call's first event may come late, or never. */
static inline bool mpi_call_may_lack_events(uint32_t call)
{
    const mpi_class_t class = mpi_call_class(call);
    return MPI_CLASS_NONBLOCKING == class || MPI_CLASS_CONSTRUCTOR == class ||
           MPI_CLASS_FILE == class || CALL_Buffer_detach == call;
}
