/* outside STEPS: uses files and the standard streams in the usual ways. What it leaves behind is
 * the same in every run, so a run with failures can be compared with one without. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/mpi/check.h"

static FILE *must_open(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    CHECK(NULL != file);
    return file;
}

static void write_line(const char *path, const char *mode, long number)
{
    FILE *file = must_open(path, mode);
    CHECK(fprintf(file, "%ld\n", number) > 0 && 0 == fclose(file));
}

static long read_line(FILE *file)
{
    char line[32];
    CHECK(NULL != fgets(line, sizeof line, file));
    return strtol(line, NULL, 10);
}

static void count_by_rewriting(const char *path, const char *draft)
{
    FILE *file = must_open(path, "r");
    const long count = read_line(file);
    CHECK(0 == fclose(file));
    write_line(draft, "w", count + 1);
    CHECK(0 == rename(draft, path));
}

static void count_in_place(int fd, long expected)
{
    long count = 0;
    CHECK(pread(fd, &count, sizeof count, 0) >= 0 && expected == count++);
    CHECK(pwrite(fd, &count, sizeof count, 0) == sizeof count);
}

static void make_and_remove(int step)
{
    char name[32];

    (void) snprintf(name, sizeof name, "step-%d", step);
    CHECK(0 == mkdir(name, 0700));
    (void) snprintf(name, sizeof name, "step-%d/once", step);
    write_line(name, "wx", step);
    if (step > 0) {
        (void) snprintf(name, sizeof name, "step-%d/once", step - 1);
        CHECK(0 == unlink(name));
        *strchr(name, '/') = '\0';
        CHECK(0 == rmdir(name));
    }
}

static void replace_through_temporary(int step)
{
    char name[] = "temporary-XXXXXX";
    const int fd = mkstemp(name);
    CHECK(dprintf(fd, "%d\n", step) > 0 && 0 == close(fd) && 0 == rename(name, "renamed"));
}

static FILE *rotate(FILE *file, int step)
{
    char name[32];
    (void) snprintf(name, sizeof name, "rotated-%d", step);
    CHECK(0 == rename("rotating", name) && 0 == fclose(file));
    return must_open("rotating", "a");
}

static void read_back_own_part(long step)
{
    const off_t place = world_rank() * sizeof step;
    const int writing = open("../shared-parts", O_WRONLY | O_CREAT, 0600);
    const int reading = open("../shared-parts", O_RDONLY);
    long found = -1;

    CHECK(pwrite(writing, &step, sizeof step, place) == sizeof step);
    CHECK(pread(reading, &found, sizeof found, place) == sizeof found && step == found);
    CHECK(0 == close(writing) && 0 == close(reading));
}

/* It holds a lock meanwhile, as HDF5 does, which no snapshot may keep. */
static void write_in_turn(int step)
{
    const int locked = open("input", O_RDONLY);

    CHECK(0 == flock(locked, LOCK_EX | LOCK_NB));
    for (int turn = 0; turn < world_size(); turn++) {
        if (turn == world_rank()) {
            write_line("../shared", 0 == step + turn ? "w" : "a", 100L * step + turn);
            write_line("../shared-anew", 0 == turn ? "w" : "a", 1L << (step + turn) % 40);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK(0 == close(locked));
}

int main(int argc, char **argv)
{
    char home[32];

    MPI_Init(&argc, &argv);
    const int rank = world_rank();
    (void) snprintf(home, sizeof home, "home-%d", rank);
    CHECK(2 == argc && 0 == mkdir(home, 0700) && 0 == chdir(home));

    const int steps = (int) strtol(argv[1], NULL, 10);
    for (int step = 0; step < steps; step++) {
        write_line("input", "a", step);
    }
    write_line("rewritten", "w", 0);
    write_line("replaced", "w", 0);
    FILE *input = must_open("input", "r");
    FILE *kept_open = must_open("kept-open", "w");
    FILE *rotating = must_open("rotating", "a");
    FILE *scratch = tmpfile();
    const int in_place = open("in-place", O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(NULL != scratch && in_place >= 0 && 0 == setvbuf(input, NULL, _IONBF, 0));

    for (int step = 0; step < steps; step++) {
        CHECK(step == read_line(input));
        CHECK(0 != rank || step == read_line(stdin));
        CHECK(fprintf(kept_open, "%300d\n", step) > 0);
        CHECK(fprintf(rotating, "%d\n", step) > 0 && 0 == fflush(rotating));
        rotating = 0 == step % 16 ? rotate(rotating, step) : rotating;
        write_line("appended", "a", step);
        count_by_rewriting("rewritten", "rewritten");
        count_by_rewriting("replaced", "draft");
        count_in_place(in_place, step);
        count_in_place(fileno(scratch), step);
        make_and_remove(step);
        replace_through_temporary(step);
        read_back_own_part(step);
        (void) printf("rank %d out %d\n", rank, step);
        (void) fprintf(stderr, "rank %d err %d\n", rank, step);
        write_in_turn(step);
        (void) usleep(500);
    }
    CHECK(0 != rank || EOF == getchar());
    CHECK(counter("vprotocol_pessimist_snapshots") > 0);
    MPI_Finalize();
    write_line("appended", "a", -1);
    (void) printf("rank %d out last\n", rank);
    return 0;
}
