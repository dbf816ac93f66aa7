#include "ompi/mca/vprotocol/pessimist/calls/file_pointer.h"
#include "ompi/mca/vprotocol/pessimist/calls/calls.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "lib/log/file.h"
#include "ompi/mca/common/reprise/compat_counts.h"
#include "ompi/mca/common/reprise/compat_files.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"
#include "ompi/mca/vprotocol/pessimist/engine/comms.h"

/* Open MPI 4.1 has these in a library that it loads with the first file. */
#define OMPIO(function) ((__typeof__(&(function))) find_in_ompio(#function))

typedef struct {
    MPI_Offset position;               /* in bytes of the view, as of the last collective call */
    ompi_status_public_t split_status; /* a split call does all its work when it begins */

    /* The tally is a file that counts the bytes of all calls that are not collective. */
    int tally; /* or -1 */
    char *tally_path;
    int64_t tally_in_position; /* its count as of the last collective call */
    int64_t moved;             /* what this rank has added since */
} pointer_t;

/* A rank that has moved the pointer by itself says so with this, in the next collective call. */
static const int64_t HAS_MOVED = (int64_t) 1 << 62;

/* How many open files have a `moved` other than 0. */
static atomic_int moved_pointers;

bool file_pointers_have_moved(void)
{
    return 0 != moved_pointers;
}

static void set_moved(pointer_t *pointer, int64_t moved)
{
    moved_pointers += (0 != moved) - (0 != pointer->moved);
    pointer->moved = moved;
}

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
    pointer_t *pointer = reprise_must_have(calloc(1, sizeof *pointer));

    (void) comm, (void) name, (void) mode, (void) info;
    pointer->tally = -1;
    file->f_sharedfp_data = pointer;
    return OMPI_SUCCESS;
}

/* Under `protect` the tally is a file of the program's, so its calls are logged and a rollback
 * takes it back. Returns what was claimed before. */
static const char *claim_tally(const char *path)
{
    return pessimist.kernel->claim_file(PESSIMIST_PROTECT == pessimist.parameters.mode ? path
                                                                                       : NULL);
}

/* All ranks have passed a barrier in MPI_File_close. */
static int close_pointer(ompio_file_t *file)
{
    pointer_t *pointer = pointer_of(file);

    if (NULL != pointer && pointer->tally >= 0) {
        const char *claimed = claim_tally(pointer->tally_path);
        (void) close(pointer->tally);
        /* A replay from a saved checkpoint knows the recording's, which may still be in use. */
        if (mode_policy()->writes_log) {
            (void) unlink(pointer->tally_path);
        }
        (void) pessimist.kernel->claim_file(claimed);
        free(pointer->tally_path);
    }
    if (NULL != pointer) {
        set_moved(pointer, 0);
    }
    free(pointer);
    file->f_sharedfp_data = NULL;
    return OMPI_SUCCESS;
}

static bool open_tally_at(ompio_file_t *file, const char *stem, const char *separator, int flags)
{
    pointer_t *pointer = pointer_of(file);
    char *path = log_format("%s%spointer-%" PRIx64 "-%" PRIx64, stem, separator,
                            pessimist.place.job, comms_context_of(file->f_comm));
    const char *claimed = claim_tally(path);

    pointer->tally = open(path, O_RDWR | O_CLOEXEC | flags, S_IRUSR | S_IWUSR);
    (void) pessimist.kernel->claim_file(claimed);
    if (pointer->tally < 0) {
        free(path);
        return false;
    }
    pointer->tally_path = path;
    return true;
}

/* Only the file's own directory is sure to be the same one for ranks on several hosts. */
static bool open_tally(ompio_file_t *file, int flags)
{
    const bool spans_hosts = ompi_group_have_remote_peers(file->f_comm->c_local_group);
    const char *name = NULL != file->f_fullfilename ? file->f_fullfilename : file->f_filename;

    return pointer_of(file)->tally >= 0 ||
           (spans_hosts ? open_tally_at(file, name, ".", flags)
                        : open_tally_at(file, pessimist.place.directory, "/", flags));
}

/* Returns the count from before, or -1. The holder of the lock may need this rank in order to
 * recover, so nobody sleeps on it. The hold keeps out snapshots and the rank's other threads. */
static int64_t add_to_tally(const pointer_t *pointer, int64_t length)
{
    int64_t count = 0;

    for (call_log_hold(); 0 != fcntl(pointer->tally, F_SETLK, &(struct flock){.l_type = F_WRLCK});
         call_log_hold()) {
        const bool is_taken = EAGAIN == errno || EACCES == errno;
        call_log_release();
        if (!is_taken) {
            return -1;
        }
        reprise_wait_turn();
        /* A replay from a saved checkpoint has begun in that wait, and has no tally. */
        if (!mode_policy()->writes_log) {
            return pointer->tally_in_position;
        }
    }
    bool is_added = pread(pointer->tally, &count, sizeof count, 0) >= 0;
    if (is_added && length > 0) {
        is_added =
            sizeof count == pwrite(pointer->tally, &(int64_t){count + length}, sizeof count, 0);
    }
    (void) fcntl(pointer->tally, F_SETLK, &(struct flock){.l_type = F_UNLCK});
    call_log_release();
    return is_added ? count : -1;
}

/* Adds that many bytes, and returns by how many all ranks had moved since the last collective call.
 */
static int64_t move_in_tally(ompio_file_t *file, int64_t length)
{
    pointer_t *pointer = pointer_of(file);

    call_log_hold();
    const bool is_open = open_tally(file, length > 0 ? O_CREAT : 0);
    const bool is_unused = !is_open && 0 == length;
    call_log_release();

    const int64_t count = is_open ? add_to_tally(pointer, length) : -1;
    if (count < 0 && !is_unused) {
        reprise_fatal("cannot keep the shared file pointer of %s: %s. With ranks on several hosts, "
                      "its directory must be writable and allow locks.",
                      file->f_filename, strerror(errno));
    }
    return is_unused ? 0 : count - pointer->tally_in_position;
}

/* Moves the pointer by that many bytes, and gives the place where it was. A replay has no tally, so
 * past its log's end a rank knows only of its own moves. */
static void move_alone(ompio_file_t *file, int64_t length, MPI_Offset *position)
{
    pointer_t *pointer = pointer_of(file);

    call_log_hold();
    int64_t moved = pointer->moved;
    set_moved(pointer, moved + length);
    call_log_release();

    if (mode_policy()->writes_log) {
        moved = move_in_tally(file, length);
    }
    if (pessimist.format >= 2) {
        moved = (int64_t) call_log_settle(PIN_FILE_POINTER, (uint64_t) moved);
    }
    *position = pointer->position + moved;
}

static int get_position(ompio_file_t *file, MPI_Offset *position)
{
    move_alone(file, 0, position);
    return OMPI_SUCCESS;
}

static MPI_Offset take_place(ompio_file_t *file, reprise_count_t count, const ompi_datatype_t *type)
{
    MPI_Offset position = 0;

    move_alone(file, (int64_t) (count * type->super.size), &position);
    return position / reprise_file_etype_size(file);
}

static int read_shared(ompio_file_t *file, void *buffer, reprise_count_t count,
                       ompi_datatype_t *type, ompi_status_public_t *status)
{
    return OMPIO(mca_common_ompio_file_read_at)(file, take_place(file, count, type), buffer, count,
                                                type, status);
}

static int write_shared(ompio_file_t *file, const void *buffer, reprise_count_t count,
                        ompi_datatype_t *type, ompi_status_public_t *status)
{
    return OMPIO(mca_common_ompio_file_write_at)(file, take_place(file, count, type), buffer, count,
                                                 type, status);
}

static int iread_shared(ompio_file_t *file, void *buffer, reprise_count_t count,
                        ompi_datatype_t *type, ompi_request_t **request)
{
    return OMPIO(mca_common_ompio_file_iread_at)(file, take_place(file, count, type), buffer, count,
                                                 type, request);
}

static int iwrite_shared(ompio_file_t *file, const void *buffer, reprise_count_t count,
                         ompi_datatype_t *type, ompi_request_t **request)
{
    return OMPIO(mca_common_ompio_file_iwrite_at)(file, take_place(file, count, type), buffer,
                                                  count, type, request);
}

static int reduce(const ompio_file_t *file, int64_t *value, MPI_Op operation)
{
    ompi_communicator_t *comm = file->f_comm;
    return comm->c_coll->coll_allreduce(MPI_IN_PLACE, value, 1, MPI_INT64_T, operation, comm,
                                        comm->c_coll->coll_allreduce_module);
}

/* Collective: brings each rank's copy up to date with what all have moved by themselves. */
static int catch_up(ompio_file_t *file)
{
    pointer_t *pointer = pointer_of(file);
    int64_t moved = pointer->moved;
    const int status = reduce(file, &moved, MPI_SUM);

    pointer->position += moved;
    pointer->tally_in_position += moved;
    set_moved(pointer, 0);
    return status;
}

/* The same on all ranks, unless it is HAS_MOVED. They may see a file's end in different places, and
 * none writes on until all have looked. */
static int64_t agree_on_place(ompio_file_t *file, MPI_Offset offset, int whence)
{
    MPI_Offset origin = MPI_SEEK_CUR == whence ? pointer_of(file)->position : 0;
    const bool is_known =
        MPI_SEEK_END != whence || OMPI_SUCCESS == file->f_fs->fs_file_get_size(file, &origin);
    int64_t position = is_known ? origin + offset * reprise_file_etype_size(file) : -1;

    position = 0 != pointer_of(file)->moved ? HAS_MOVED : position;
    return OMPI_SUCCESS == reduce(file, &position, MPI_MAX) ? position : -1;
}

static int seek(ompio_file_t *file, MPI_Offset offset, int whence)
{
    int64_t position = agree_on_place(file, offset, whence);

    if (HAS_MOVED == position) {
        position = OMPI_SUCCESS == catch_up(file) ? agree_on_place(file, offset, whence) : -1;
    }
    if (position < 0) {
        return MPI_ERR_ARG;
    }
    pointer_of(file)->position = position;
    return OMPI_SUCCESS;
}

/* Moves the pointer past all ranks' data, and gives the offset of this one's. */
static int take_turn(ompio_file_t *file, reprise_count_t count, const ompi_datatype_t *type,
                     MPI_Offset *offset)
{
    ompi_communicator_t *comm = file->f_comm;
    pointer_t *pointer = pointer_of(file);
    const int64_t length =
        (int64_t) (count * type->super.size) | (0 != pointer->moved ? HAS_MOVED : 0);
    int64_t *lengths = reprise_must_have(calloc(file->f_size, sizeof *lengths));
    int64_t flags = 0;

    int status = comm->c_coll->coll_allgather(&length, 1, MPI_INT64_T, lengths, 1, MPI_INT64_T,
                                              comm, comm->c_coll->coll_allgather_module);
    for (int rank = 0; rank < file->f_size; rank++) {
        flags |= lengths[rank] & HAS_MOVED;
    }
    status = OMPI_SUCCESS == status && 0 != flags ? catch_up(file) : status;
    for (int rank = 0; OMPI_SUCCESS == status && rank < file->f_size; rank++) {
        if (rank == file->f_rank) {
            *offset = pointer->position / reprise_file_etype_size(file);
        }
        pointer->position += lengths[rank] & ~HAS_MOVED;
    }
    free(lengths);
    return status;
}

static int read_ordered(ompio_file_t *file, void *buffer, reprise_count_t count,
                        ompi_datatype_t *type, ompi_status_public_t *status)
{
    MPI_Offset offset = 0;
    const int result = take_turn(file, count, type, &offset);
    return OMPI_SUCCESS != result ? result
                                  : OMPIO(mca_common_ompio_file_read_at_all)(file, offset, buffer,
                                                                             count, type, status);
}

static int write_ordered(ompio_file_t *file, const void *buffer, reprise_count_t count,
                         ompi_datatype_t *type, ompi_status_public_t *status)
{
    MPI_Offset offset = 0;
    const int result = take_turn(file, count, type, &offset);
    return OMPI_SUCCESS != result ? result
                                  : OMPIO(mca_common_ompio_file_write_at_all)(file, offset, buffer,
                                                                              count, type, status);
}

static int begin_reading(ompio_file_t *file, void *buffer, reprise_count_t count,
                         ompi_datatype_t *type)
{
    return read_ordered(file, buffer, count, type, &pointer_of(file)->split_status);
}

static int begin_writing(ompio_file_t *file, const void *buffer, reprise_count_t count,
                         ompi_datatype_t *type)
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
    static mca_sharedfp_base_module_t module = {
        .sharedfp_file_open = open_pointer,
        .sharedfp_file_close = close_pointer,
        .sharedfp_get_position = get_position,
        .sharedfp_seek = seek,
        .sharedfp_read = read_shared,
        .sharedfp_write = write_shared,
        .sharedfp_iread = iread_shared,
        .sharedfp_iwrite = iwrite_shared,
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
