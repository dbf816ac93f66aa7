#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include <dlfcn.h>

#include "ompi/mca/common/ompio/common_ompio.h"

#include "lib/base/report.h"

/* Open MPI 4.1 has these in a library that it loads with the first file. */
#define OMPIO(function) ((__typeof__(&(function))) find_in_ompio(#function))

typedef struct {
    MPI_Offset position;               /* in bytes of the view */
    ompi_status_public_t split_status; /* a split call does all its work when it begins */
} pointer_t;

static void *find_in_ompio(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    if (NULL == function) {
        reprise_fatal("this Open MPI lacks %s. Use MPI_File_read_at_all and MPI_File_write_at_all "
                      "in place of the _ordered calls, or use `reprise run`.",
                      name);
    }
    return function;
}

static pointer_t *pointer_of(const ompio_file_t *file)
{
    return file->f_sharedfp_data;
}

static int open_pointer(ompi_communicator_t *comm, const char *name, int mode, opal_info_t *info,
                        ompio_file_t *file)
{
    (void) comm, (void) name, (void) mode, (void) info;
    file->f_sharedfp_data = reprise_must_have(calloc(1, sizeof(pointer_t)));
    return OMPI_SUCCESS;
}

static int close_pointer(ompio_file_t *file)
{
    free(file->f_sharedfp_data);
    file->f_sharedfp_data = NULL;
    return OMPI_SUCCESS;
}

static int get_position(ompio_file_t *file, MPI_Offset *position)
{
    *position = pointer_of(file)->position;
    return OMPI_SUCCESS;
}

/* Ranks may see a file's end in different places. None writes on until all have looked. */
static int seek(ompio_file_t *file, MPI_Offset offset, int whence)
{
    ompi_communicator_t *comm = file->f_comm;
    MPI_Offset origin = MPI_SEEK_CUR == whence ? pointer_of(file)->position : 0;
    const bool is_known =
        MPI_SEEK_END != whence || OMPI_SUCCESS == file->f_fs->fs_file_get_size(file, &origin);
    int64_t position = is_known ? origin + offset * (MPI_Offset) file->f_etype_size : -1;

    const int status =
        comm->c_coll->coll_allreduce(MPI_IN_PLACE, &position, 1, MPI_INT64_T, MPI_MAX, comm,
                                     comm->c_coll->coll_allreduce_module);
    if (OMPI_SUCCESS != status || position < 0) {
        return OMPI_SUCCESS != status ? status : MPI_ERR_ARG;
    }
    pointer_of(file)->position = position;
    return OMPI_SUCCESS;
}

/* Moves the pointer past all ranks' data, and gives the offset of this one's. */
static int take_turn(ompio_file_t *file, int count, const ompi_datatype_t *type, MPI_Offset *offset)
{
    ompi_communicator_t *comm = file->f_comm;
    const int64_t length = (int64_t) (count * type->super.size);
    int64_t *lengths = reprise_must_have(calloc(file->f_size, sizeof *lengths));
    pointer_t *pointer = pointer_of(file);

    const int status =
        comm->c_coll->coll_allgather(&length, 1, MPI_INT64_T, lengths, 1, MPI_INT64_T, comm,
                                     comm->c_coll->coll_allgather_module);
    for (int rank = 0; OMPI_SUCCESS == status && rank < file->f_size; rank++) {
        if (rank == file->f_rank) {
            *offset = pointer->position / (MPI_Offset) file->f_etype_size;
        }
        pointer->position += lengths[rank];
    }
    free(lengths);
    return status;
}

static int read_ordered(ompio_file_t *file, void *buffer, int count, ompi_datatype_t *type,
                        ompi_status_public_t *status)
{
    MPI_Offset offset = 0;
    const int result = take_turn(file, count, type, &offset);
    return OMPI_SUCCESS != result ? result
                                  : OMPIO(mca_common_ompio_file_read_at_all)(file, offset, buffer,
                                                                             count, type, status);
}

static int write_ordered(ompio_file_t *file, const void *buffer, int count, ompi_datatype_t *type,
                         ompi_status_public_t *status)
{
    MPI_Offset offset = 0;
    const int result = take_turn(file, count, type, &offset);
    return OMPI_SUCCESS != result ? result
                                  : OMPIO(mca_common_ompio_file_write_at_all)(file, offset, buffer,
                                                                              count, type, status);
}

static int begin_reading(ompio_file_t *file, void *buffer, int count, ompi_datatype_t *type)
{
    return read_ordered(file, buffer, count, type, &pointer_of(file)->split_status);
}

static int begin_writing(ompio_file_t *file, const void *buffer, int count, ompi_datatype_t *type)
{
    return write_ordered(file, buffer, count, type, &pointer_of(file)->split_status);
}

static int end_writing(ompio_file_t *file, const void *buffer, ompi_status_public_t *status)
{
    (void) buffer;
    if (MPI_STATUS_IGNORE != status) {
        *status = pointer_of(file)->split_status;
    }
    return OMPI_SUCCESS;
}

static int end_reading(ompio_file_t *file, void *buffer, ompi_status_public_t *status)
{
    return end_writing(file, buffer, status);
}

int file_pointer_select(ompio_file_t *file, mca_base_component_t *preferred)
{
    /* The calls that are not collective are refused before they get here. */
    static mca_sharedfp_base_module_t module = {
        .sharedfp_file_open = open_pointer,
        .sharedfp_file_close = close_pointer,
        .sharedfp_get_position = get_position,
        .sharedfp_seek = seek,
        .sharedfp_read_ordered = read_ordered,
        .sharedfp_read_ordered_begin = begin_reading,
        .sharedfp_read_ordered_end = end_reading,
        .sharedfp_write_ordered = write_ordered,
        .sharedfp_write_ordered_begin = begin_writing,
        .sharedfp_write_ordered_end = end_writing,
    };

    (void) preferred;
    /* Without these, OMPIO's nonblocking calls act at once, and not in libc's threads. */
    file->f_fbtl->fbtl_ipreadv = NULL;
    file->f_fbtl->fbtl_ipwritev = NULL;
    file->f_sharedfp = &module;
    return OMPI_SUCCESS;
}
