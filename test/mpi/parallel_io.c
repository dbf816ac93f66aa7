/* parallel_io STEPS: uses MPI-IO in the usual ways, and leaves the same files in every run. */
#include <unistd.h>

#include "test/mpi/check.h"

enum { MOST_VALUES = 64, NEW_FILE = MPI_MODE_CREATE | MPI_MODE_WRONLY };

static int rank;
static int values[MOST_VALUES];

static MPI_File must_open(MPI_Comm comm, const char *path, int mode)
{
    MPI_File file = MPI_FILE_NULL;
    CHECK(MPI_SUCCESS == MPI_File_open(comm, path, mode, MPI_INFO_NULL, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

/* The ranks' parts move from one step to the next. */
static void rewrite(const char *path, int count)
{
    MPI_File file = must_open(MPI_COMM_WORLD, path, NEW_FILE);
    int before = 0;

    MPI_File_set_size(file, 0);
    MPI_Scan(&count, &before, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_File_write_at(file, (before - count) * sizeof *values, values, count, MPI_INT,
                      MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void replace(int step, int count)
{
    char name[32];

    rewrite("draft", count);
    MPI_Barrier(MPI_COMM_WORLD);
    (void) snprintf(name, sizeof name, "kept-%d", step / 4);
    CHECK(0 != rank || 0 == rename("draft", name));
    MPI_Barrier(MPI_COMM_WORLD);
}

static void append(int count)
{
    MPI_File file = must_open(MPI_COMM_WORLD, "appended", NEW_FILE | MPI_MODE_APPEND);
    MPI_File_write_ordered_begin(file, values, count, MPI_INT);
    MPI_File_write_ordered_end(file, values, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void read_back(void)
{
    int found[MOST_VALUES];
    char name[32];

    (void) snprintf(name, sizeof name, "scratch-%d", rank);
    MPI_File file = must_open(MPI_COMM_SELF, name, NEW_FILE);
    MPI_File_write(file, values, MOST_VALUES, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    file = must_open(MPI_COMM_SELF, name, MPI_MODE_RDONLY);
    MPI_File_read(file, found, MOST_VALUES, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    CHECK(0 == memcmp(values, found, sizeof found));
}

static int fill(int step)
{
    for (int i = 0; i < MOST_VALUES; i++) {
        values[i] = (step * 100 + rank) * 100 + i;
    }
    return 1 + (step * 29 + rank * 17) % MOST_VALUES;
}

static void check_in_order(MPI_File file, int steps)
{
    int found[MOST_VALUES];
    MPI_Offset size = 0;
    MPI_Offset position = 0;

    MPI_File_sync(file);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    for (int step = 0; step < steps; step++) {
        const int count = fill(step);
        MPI_File_read_ordered(file, found, count, MPI_INT, MPI_STATUS_IGNORE);
        CHECK(0 == memcmp(values, found, count * sizeof *found));
    }
    MPI_File_get_size(file, &size);
    MPI_File_get_position_shared(file, &position);
    CHECK(size == position * (MPI_Offset) sizeof *values);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    CHECK(2 == argc);
    rank = world_rank();

    const int steps = (int) strtol(argv[1], NULL, 10);
    MPI_File kept_open = must_open(MPI_COMM_WORLD, "kept-open", MPI_MODE_CREATE | MPI_MODE_RDWR);
    MPI_File_set_view(kept_open, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    for (int step = 0; step < steps; step++) {
        const int count = fill(step);
        MPI_File_write_ordered(kept_open, values, count, MPI_INT, MPI_STATUS_IGNORE);
        /* It stops early, so that what a replay spoils would stay. */
        if (step < steps / 2) {
            rewrite("rewritten", count);
        }
        replace(step, count);
        append(count);
        read_back();
    }
    check_in_order(kept_open, steps);
    MPI_File_close(&kept_open);
    CHECK(counter("pml_custom_messages_sent") > 0);
    MPI_Finalize();
    return 0;
}
