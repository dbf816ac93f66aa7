/* entangled KIND SEED ROUNDS: programs for killing that no log can repeat, with the output of
 * chaos.c's kind fickle. Each kind keeps sums that a mixture of two histories would upset.
 *
 *   threads    Threads come and go, and are inside MPI together.
 *   progress   The ranks draw tickets from windows whose owners make no MPI call meanwhile.
 *   memory     Two threads of each rank draw tickets from each kind of memory that ranks can share.
 *   pointer    The ranks write and read records through a shared file pointer.
 *   absent     The ranks compute, sleep and wait for long between their calls.
 *
 * After round 9 the ranks sleep for as long as the file `hold` exists. With NO_SYSTEM_V set, a
 * window stands in for that kind of memory. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { THREADS = 3, LONG_WORDS = 20000, COUNTER_BYTES = 3 * 4096 };

static int rank, size;
static _Atomic uint64_t state;   /* this rank's history */
static _Atomic uint64_t balance; /* adds up to 0 over all ranks */

static uint64_t mix(uint64_t value)
{
    return random_next(&value);
}

/* Threads may lose each other's updates, which only adds to the races. */
static uint64_t absorb(uint64_t value)
{
    const uint64_t next = mix(state + value);

    state = next;
    return next;
}

/* A ticket that was drawn twice, or skipped, upsets the balance. */
static void note_ticket(uint64_t ticket, int booth)
{
    balance += mix(ticket * 64 + booth);
    (void) absorb(ticket);
}

static void account_for_tickets(uint64_t count, int booth)
{
    for (uint64_t ticket = 0; ticket < count; ticket++) {
        balance -= mix(ticket * 64 + booth);
    }
}

static void pass_on(MPI_Comm comm, int words)
{
    uint64_t *sent = calloc(2, words * sizeof *sent);
    MPI_Request requests[2];
    int done = 0;

    CHECK(NULL != sent);
    uint64_t *received = sent + words;
    sent[0] = sent[words - 1] = absorb(words);
    MPI_Irecv(received, words, MPI_UINT64_T, MPI_ANY_SOURCE, words, comm, &requests[0]);
    MPI_Issend(sent, words, MPI_UINT64_T, (rank + 1) % size, words, comm, &requests[1]);
    while (0 == sent[0] % 2 && !done) {
        MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(received[0] == received[words - 1]);
    balance += sent[0] - received[0];
    (void) absorb(received[0]);
    free(sent);
}

static void reduce_over(MPI_Comm comm)
{
    uint64_t value = absorb(1);
    MPI_Request request = MPI_REQUEST_NULL;

    balance += value * size;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    balance -= value;
    (void) absorb(value);
}

/* The kinds threads and progress. */

static uint64_t exposed;
static MPI_Win window = MPI_WIN_NULL;
static MPI_Comm comms[THREADS];
static int round_now;

static void draw_from_window(void)
{
    const int target = (int) (state % size);
    uint64_t ticket = 0;

    MPI_Fetch_and_op(&(uint64_t){1}, &ticket, MPI_UINT64_T, target, 0, MPI_SUM, window);
    MPI_Win_flush(target, window);
    note_ticket(ticket, target);
}

static void open_window(void)
{
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
}

static void close_window(void)
{
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    account_for_tickets(exposed, rank);
    CHECK(counter("osc_pt2pt_operations") > 0);
}

static void *converse(void *place)
{
    MPI_Comm *comm = place;

    pass_on(*comm, 1);
    draw_from_window();
    pass_on(*comm, LONG_WORDS);
    reduce_over(*comm);
    if (comm - comms == round_now % THREADS) {
        MPI_Comm copy = MPI_COMM_NULL;
        MPI_Comm_dup(*comm, &copy);
        MPI_Comm_free(comm);
        *comm = copy;
    }
    return NULL;
}

static void open_threads(void)
{
    open_window();
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
}

static void play_threads(void)
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++) {
        CHECK(0 == pthread_create(&threads[i], NULL, converse, &comms[i]));
    }
    CHECK(MPI_Wtime() >= 0);
    for (int i = 0; i < THREADS; i++) {
        CHECK(0 == pthread_join(threads[i], NULL));
    }
    /* This fails in a process whose first thread has ended. */
    CHECK(0 == access("/proc/self/fd/1", F_OK));
}

/* The left neighbour's ticket comes only by the work of this rank's progress thread. */
static void play_progress(void)
{
    uint64_t ticket = 0;
    const int target = (rank + 1) % size;

    MPI_Fetch_and_op(&(uint64_t){1}, &ticket, MPI_UINT64_T, target, 0, MPI_SUM, window);
    MPI_Win_flush(target, window);
    note_ticket(ticket, target);
    while (*(volatile uint64_t *) &exposed <= (uint64_t) round_now) {
        CHECK(0 == usleep(200));
    }
    reduce_over(MPI_COMM_WORLD);
}

/* The kind memory. */

enum { IN_WINDOW, IN_SYSTEM_V, IN_DELETED_FILE, IN_NAMED_FILE, IN_PASSING_WINDOW, BOOTHS };

static _Atomic uint64_t *booths[BOOTHS];
static MPI_Win windows[BOOTHS];
static MPI_Comm node;
static int node_rank, node_leader;
static atomic_bool is_over;
static pthread_t drawer;

/* The counter is kept twice, pages apart, which a copy that was taken piecemeal would show. */
static void draw_from_memory(int booth)
{
    note_ticket(booths[booth][0]++, node_leader * BOOTHS + booth);
    booths[booth][COUNTER_BYTES / sizeof(uint64_t) - 1]++;
}

static void close_booth(int booth)
{
    MPI_Barrier(node);
    if (0 == node_rank) {
        CHECK(booths[booth][0] == booths[booth][COUNTER_BYTES / sizeof(uint64_t) - 1]);
        account_for_tickets(booths[booth][0], node_leader * BOOTHS + booth);
    }
    if (NULL != windows[booth]) {
        MPI_Win_free(&windows[booth]);
    } else {
        CHECK(0 ==
              (IN_SYSTEM_V == booth ? shmdt(booths[booth]) : munmap(booths[booth], COUNTER_BYTES)));
    }
}

static void share_window(int booth)
{
    MPI_Win_allocate_shared(0 == node_rank ? COUNTER_BYTES : 0, 1, MPI_INFO_NULL, node,
                            (void *) &booths[booth], &windows[booth]);
    MPI_Win_shared_query(windows[booth], 0, &(MPI_Aint){0}, &(int){0}, (void *) &booths[booth]);
    if (0 == node_rank) {
        memset(booths[booth], 0, COUNTER_BYTES);
    }
    MPI_Barrier(node);
}

static void share_segment(void)
{
    int id = 0 == node_rank ? shmget(IPC_PRIVATE, COUNTER_BYTES, 0600) : 0;

    MPI_Bcast(&id, 1, MPI_INT, 0, node);
    booths[IN_SYSTEM_V] = shmat(id, NULL, 0);
    CHECK(MAP_FAILED != booths[IN_SYSTEM_V]);
    MPI_Barrier(node);
    CHECK(0 != node_rank || 0 == shmctl(id, IPC_RMID, NULL));
}

static void share_file(int booth)
{
    char name[32];

    (void) snprintf(name, sizeof name, "booth-%d-%d", node_leader, booth);
    const int fd = open(name, O_RDWR | O_CREAT | (0 == node_rank ? O_TRUNC : 0), 0600);
    CHECK(fd >= 0 && (0 != node_rank || 0 == ftruncate(fd, COUNTER_BYTES)));
    MPI_Barrier(node);
    booths[booth] = mmap(NULL, COUNTER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(MAP_FAILED != booths[booth] && 0 == close(fd));
    MPI_Barrier(node);
    CHECK(0 != node_rank || IN_NAMED_FILE == booth || 0 == unlink(name));
}

static void *draw_all_along(void *unused)
{
    for (unsigned turn = 0; !is_over; turn++) {
        draw_from_memory((int) (turn % IN_DELETED_FILE));
        CHECK(0 != turn % 64 || 0 == usleep(300));
    }
    return unused;
}

static void open_memory(void)
{
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &node_rank);
    node_leader = rank;
    MPI_Bcast(&node_leader, 1, MPI_INT, 0, node);
    share_window(IN_WINDOW);
    if (NULL == getenv("NO_SYSTEM_V")) {
        share_segment();
    } else {
        share_window(IN_SYSTEM_V);
    }
    share_file(IN_DELETED_FILE);
    share_file(IN_NAMED_FILE);
    share_window(IN_PASSING_WINDOW);
    CHECK(0 == pthread_create(&drawer, NULL, draw_all_along, NULL));
}

static void play_memory(void)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, windows[IN_WINDOW]);
    for (int booth = 0; booth < BOOTHS; booth++) {
        draw_from_memory(booth);
    }
    MPI_Win_unlock(0, windows[IN_WINDOW]);
    reduce_over(MPI_COMM_WORLD);
    if (3 == round_now % 8) {
        close_booth(IN_PASSING_WINDOW);
        share_window(IN_PASSING_WINDOW);
    } else if (7 == round_now % 8) {
        close_booth(IN_DELETED_FILE);
        share_file(IN_DELETED_FILE);
    }
}

static void close_memory(void)
{
    is_over = true;
    CHECK(0 == pthread_join(drawer, NULL));
    for (int booth = 0; booth < BOOTHS; booth++) {
        close_booth(booth);
    }
}

/* The kind pointer. */

static MPI_File records;
static int records_written; /* by each rank */

static void open_records(void)
{
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, "records", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL,
                  &records);
    MPI_File_set_view(records, 0, MPI_UINT64_T, MPI_UINT64_T, "native", MPI_INFO_NULL);
}

static void play_records(void)
{
    const uint64_t record = absorb(2);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Offset position = 0;

    if (4 == round_now % 5) {
        MPI_File_write_ordered(records, &record, 1, MPI_UINT64_T, MPI_STATUS_IGNORE);
    } else if (0 == record % 2) {
        MPI_File_write_shared(records, &record, 1, MPI_UINT64_T, MPI_STATUS_IGNORE);
    } else {
        MPI_File_iwrite_shared(records, &record, 1, MPI_UINT64_T, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    balance += mix(record);
    records_written++;
    MPI_File_get_position_shared(records, &position);
    CHECK(position >= records_written);
    (void) absorb(position);
    pass_on(MPI_COMM_WORLD, 1);
}

static void close_records(void)
{
    MPI_Offset end = 0;
    uint64_t record = 0;

    MPI_File_sync(records);
    MPI_File_seek_shared(records, 0, MPI_SEEK_CUR);
    MPI_File_get_position_shared(records, &end);
    CHECK(end == (MPI_Offset) records_written * size);
    MPI_File_seek_shared(records, 0, MPI_SEEK_SET);
    for (int i = 0; i < records_written; i++) {
        MPI_File_read_shared(records, &record, 1, MPI_UINT64_T, MPI_STATUS_IGNORE);
        balance -= mix(record);
    }
    MPI_File_close(&records);
}

/* The kind absent. */

static void play_absent(void)
{
    enum { MILLISECONDS = 12, STEPS = 1 << 22 };
    double sum = 0;

    switch (state % 3) {
    case 0:
        for (int i = 1; i <= STEPS; i++) {
            sum += i;
        }
        CHECK(sum == (double) STEPS * (STEPS + 1) / 2);
        break;
    case 1:
        CHECK(0 == nanosleep(&(struct timespec){.tv_nsec = MILLISECONDS * 1000000L}, NULL));
        break;
    default:
        CHECK(0 == poll(NULL, 0, MILLISECONDS));
        break;
    }
    pass_on(MPI_COMM_WORLD, LONG_WORDS);
}

static void do_nothing(void)
{
}

static const struct {
    const char *name;
    int thread_level;
    void (*open)(void), (*play)(void), (*close)(void);
} kinds[] = {
    {"threads", MPI_THREAD_MULTIPLE, open_threads, play_threads, close_window},
    {"progress", MPI_THREAD_SINGLE, open_window, play_progress, close_window},
    {"memory", MPI_THREAD_FUNNELED, open_memory, play_memory, close_memory},
    {"pointer", MPI_THREAD_SINGLE, open_records, play_records, close_records},
    {"absent", MPI_THREAD_SINGLE, do_nothing, play_absent, do_nothing},
};

static void report(FILE *history)
{
    FILE *shared = fopen("shared", "a");
    FILE *const streams[] = {stdout, history, shared};
    const uint64_t now = state;

    CHECK(NULL != shared);
    for (size_t i = 0; i < sizeof streams / sizeof(FILE *); i++) {
        (void) fprintf(streams[i], "rank %d round %d state %" PRIx64 "\n", rank, round_now, now);
    }
    CHECK(0 == fclose(shared));
}

int main(int argc, char **argv)
{
    __typeof__(*kinds) *kind = kinds;
    char name[32];

    while (4 == argc && 0 != strcmp(argv[1], kind->name)) {
        CHECK(++kind < kinds + sizeof kinds / sizeof *kinds);
    }
    setlinebuf(stdout);
    MPI_Init_thread(&argc, &argv, kind->thread_level, &(int){0});
    rank = world_rank();
    size = world_size();
    CHECK(4 == argc);
    state = strtoull(argv[2], NULL, 10) * size + rank;
    (void) snprintf(name, sizeof name, "history-%d", rank);
    FILE *history = fopen(name, "w");
    CHECK(NULL != history);

    kind->open();
    for (const int rounds = (int) strtol(argv[3], NULL, 10); round_now < rounds; round_now++) {
        kind->play();
        report(history);
        while (9 == round_now && 0 == access("hold", F_OK)) {
            CHECK(0 == usleep(10000));
        }
    }
    kind->close();

    uint64_t total = balance;
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK(0 == total);
    CHECK(counter("vprotocol_pessimist_snapshots") > 0);
    MPI_Finalize();
    (void) printf("rank %d agrees\n", rank);
    (void) fprintf(history, "rank %d agrees\n", rank);
    return fclose(history);
}
