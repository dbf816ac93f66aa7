/* partitioned_logged [TWIST]: partitioned messages around a ring, with outcomes that a log must
 * repeat. Each rank sends its count of missed polls, and prints what it was sent. */
#include <sys/resource.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { PARTS = 4, WORDS = 4096, LANES = 3, ROUNDS = 12, TAG = 9 };

static int left, right;
static uint64_t out[LANES][2 * WORDS], in[LANES][WORDS];

/* All have one envelope. The two sides differ in partitions and layout. */
static void make_requests(MPI_Request *sends, MPI_Request *receives)
{
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Datatype spaced = MPI_DATATYPE_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Type_create_resized(MPI_UINT64_T, 0, 2 * sizeof(uint64_t), &spaced);
    MPI_Type_commit(&spaced);
    for (int lane = 0; lane < LANES; lane++) {
        MPI_Psend_init(out[lane], PARTS, WORDS / PARTS, spaced, right, TAG, comm, MPI_INFO_NULL,
                       &sends[lane]);
        MPI_Precv_init(in[lane], 2, WORDS / 2, MPI_UINT64_T, left, TAG, comm, MPI_INFO_NULL,
                       &receives[lane]);
    }
    MPI_Type_free(&spaced);
    MPI_Comm_free(&comm);
}

static void send_backwards(MPI_Request *sends, uint64_t history)
{
    for (int lane = LANES - 1; lane >= 0; lane--) {
        MPI_Start(&sends[lane]);
        MPI_Pready(PARTS - 1, sends[lane]);
        for (size_t i = 0; i < WORDS - WORDS / PARTS; i++) {
            out[lane][2 * i] = 0 == i ? history : i * LANES + (size_t) lane;
        }
        usleep((useconds_t) getpid() * 7919 % 500);
        MPI_Pready_range(0, PARTS - 2, sends[lane]);
    }
}

static uint64_t receive(MPI_Request *receives, uint64_t history)
{
    for (int arrived = 0; !arrived; history++) {
        MPI_Parrived(receives[0], 0, &arrived);
    }
    CHECK(LANES == in[0][1]);
    for (int done = 0; done < LANES; done++) {
        MPI_Status status;
        int lane = 0;
        MPI_Waitany(LANES, receives, &lane, &status);
        CHECK(left == status.MPI_SOURCE && TAG == status.MPI_TAG);
        for (size_t i = 1; i < WORDS - WORDS / PARTS; i++) {
            CHECK(in[lane][i] == i * LANES + (size_t) lane);
        }
        history = history * 31 + in[lane][0] + (uint64_t) lane;
    }
    return history;
}

static void misuse(MPI_Request *sends)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_ERR_REQUEST == MPI_Pready(0, sends[0]));
    CHECK(MPI_ERR_RANK == MPI_Precv_init(in, 1, 1, MPI_INT, MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD,
                                         MPI_INFO_NULL, &request));
    /* Open MPI 6.0 serves MPI_PROC_NULL itself, with no checks. */
    const int peer = MPI_VERSION >= 4 ? world_rank() : MPI_PROC_NULL;
    MPI_Psend_init(out, 2, 1, MPI_INT, peer, TAG, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    CHECK(MPI_ERR_ARG == MPI_Pready(2, request));
    CHECK(MPI_SUCCESS == MPI_Pready(1, request));
    CHECK(MPI_ERR_ARG == MPI_Pready(1, request));
    CHECK(MPI_SUCCESS == MPI_Pready(0, request));
    CHECK(MPI_SUCCESS == MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Request_free(&request);
}

static void pass_limit(const char *twist)
{
    const int tag = 0 == strcmp(twist, "tag") ? 1 << 20 : TAG;
    for (int i = 0; i <= 1000; i++) {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Psend_init(out, 1, 1, MPI_INT, right, tag, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    }
}

/* Each tag is an envelope of its own, whose requests the logger numbers. */
static void use_and_free_communicators(int count)
{
    for (int i = 0; i < count; i++) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (int tag = 0; tag < 2000; tag++) {
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Psend_init(out, 1, 1, MPI_INT, right, tag, comm, MPI_INFO_NULL, &request);
            MPI_Request_free(&request);
        }
        MPI_Comm_free(&comm);
    }
}

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* The numbering of requests must go with its communicator, and no sooner: the second send here
 * matches the second receive, though communicators were freed while no send existed. */
static void outlive_communicators(void)
{
    MPI_Request requests[2];
    const int sent = 100 + world_rank();
    int received = 0;

    MPI_Psend_init(&sent, 1, 1, MPI_INT, right, TAG, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Request_free(&requests[0]);
    MPI_Precv_init(in, 1, 1, MPI_INT, left, TAG, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Request_free(&requests[1]);
    MPI_Precv_init(&received, 1, 1, MPI_INT, left, TAG, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &requests[1]);

    use_and_free_communicators(10);
    const long before = peak_kib();
    use_and_free_communicators(100);
    const long growth = peak_kib() - before;
    printf("rank %d: grew by %ld KiB\n", world_rank(), growth);
    CHECK(growth < 8 << 10);

    MPI_Psend_init(&sent, 1, 1, MPI_INT, right, TAG, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Startall(2, requests);
    MPI_Pready(0, requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(100 + left == received);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

int main(int argc, char **argv)
{
    MPI_Request sends[LANES];
    MPI_Request receives[LANES];
    uint64_t history = 0;
    uint64_t told = 0;
    uint64_t heard = 0;
    MPI_Init(&argc, &argv);
    left = (world_rank() + world_size() - 1) % world_size();
    right = (world_rank() + 1) % world_size();
    if (argc > 1 && 0 == strcmp(argv[1], "communicators")) {
        outlive_communicators();
    } else if (argc > 1) {
        pass_limit(argv[1]);
    }

    make_requests(sends, receives);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Startall(LANES, receives);
        send_backwards(sends, history);
        told = told * 31 + history;
        history = receive(receives, history);
        heard = heard * 31 + in[0][0];
        MPI_Waitall(LANES, sends, MPI_STATUSES_IGNORE);
    }
    misuse(sends);
    for (int lane = 0; lane < LANES; lane++) {
        MPI_Request_free(&sends[lane]);
        MPI_Request_free(&receives[lane]);
    }

    CHECK(counter("vprotocol_pessimist_receives") >= (uint64_t) ROUNDS * LANES);
    printf("rank %d: history %016llx told %016llx heard %016llx\n", world_rank(),
           (unsigned long long) history, (unsigned long long) told, (unsigned long long) heard);
    MPI_Finalize();
    return 0;
}
