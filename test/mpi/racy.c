/* racy SEED ROUNDS: a random program over everything that MPI leaves to chance. Each rank folds
 * every outcome into its history, sends that history in its messages, and prints it at the end. The
 * seed fixes the calls; the delays between them differ in every run, a replay included. */
#include <sched.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { MOST_RANKS = 64, MOST_WORDS = 20000, TAG = 5 };

static int rank, size;
static uint64_t plan;   /* random numbers that all ranks share */
static uint64_t jitter; /* random numbers that no log holds */
static uint64_t history;

static void remember(uint64_t outcome)
{
    uint64_t state = history ^ outcome;
    history = random_next(&state);
}

static void dawdle(void)
{
    const int choice = random_below(&jitter, 8);
    if (0 == choice) {
        usleep((useconds_t) random_below(&jitter, 300));
    } else if (choice < 3) {
        sched_yield();
    }
}

/* For loops of polls: counts the miss. */
static bool missed(int flag)
{
    remember((uint64_t) flag);
    return !flag;
}

static void remember_status(const MPI_Status *status, const uint64_t *payload)
{
    int count = 0;
    MPI_Get_count(status, MPI_UINT64_T, &count);
    remember((uint64_t) status->MPI_SOURCE);
    remember((uint64_t) status->MPI_TAG);
    remember(payload[0] + payload[count - 1]);
}

static void complete_one(MPI_Request *request, MPI_Status *status, int style)
{
    int flag = 0;
    if (1 == style) {
        do {
            MPI_Test(request, &flag, status);
        } while (missed(flag));
        return;
    }
    while (2 == style && missed(flag)) {
        MPI_Request_get_status(*request, &flag, status);
    }
    MPI_Wait(request, status);
}

static void receive_probed(uint64_t *payload, MPI_Comm comm, MPI_Status *status, int style)
{
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    int flag = 0;
    if (0 == style) {
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, status);
    } else if (1 == style) {
        do {
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &flag, status);
        } while (missed(flag));
    } else if (2 == style) {
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &message, status);
        MPI_Mrecv(payload, MOST_WORDS, MPI_UINT64_T, &message, status);
    } else {
        do {
            MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &flag, &message, status);
        } while (missed(flag));
        MPI_Imrecv(payload, MOST_WORDS, MPI_UINT64_T, &message, &request);
        MPI_Wait(&request, status);
    }
    if (style < 2) {
        MPI_Recv(payload, MOST_WORDS, MPI_UINT64_T, status->MPI_SOURCE, status->MPI_TAG, comm,
                 status);
    }
}

/* Sends a message of some length, layout and mode to each of `peers` ranks. */
static void send_to_all(MPI_Comm comm, int peers, MPI_Request *requests)
{
    static uint64_t payload[2 * MOST_WORDS];
    static const int lengths[] = {1, 1, 2, 3, 100, 600, 3000, MOST_WORDS};
    const int words = lengths[random_below(&plan, 8)];
    const int mode = random_below(&plan, 4);
    MPI_Datatype layout = MPI_DATATYPE_NULL;
    MPI_Type_vector(words, 1, 1 + random_below(&plan, 2), MPI_UINT64_T, &layout);
    MPI_Type_commit(&layout);
    for (int i = 0; i < 2 * words; i++) {
        payload[i] = history + (uint64_t) i;
    }

    for (int peer = 0; peer < peers; peer++) {
        const int tag = (int) (history % 3);
        dawdle();
        if (0 == mode) {
            MPI_Issend(payload, 1, layout, peer, tag, comm, &requests[peer]);
        } else if (1 == mode) {
            MPI_Send_init(payload, 1, layout, peer, tag, comm, &requests[peer]);
        } else {
            MPI_Isend(payload, 1, layout, peer, tag, comm, &requests[peer]);
        }
    }
    if (1 == mode) {
        MPI_Startall(peers, requests);
    }
    MPI_Type_free(&layout);
}

static void finish_sends(MPI_Comm comm, int peers, MPI_Request *requests)
{
    MPI_Waitall(peers, requests, MPI_STATUSES_IGNORE);
    for (int peer = 0; peer < peers; peer++) {
        if (MPI_REQUEST_NULL != requests[peer]) {
            MPI_Request_free(&requests[peer]);
        }
    }
    MPI_Barrier(comm);
}

static void exchange_one_by_one(MPI_Comm comm, int peers)
{
    static uint64_t payload[MOST_WORDS];
    const int style = random_below(&plan, 11);
    MPI_Request sends[MOST_RANKS];
    MPI_Request persistent = MPI_REQUEST_NULL;
    MPI_Recv_init(payload, MOST_WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
                  &persistent);

    send_to_all(comm, peers, sends);
    for (int i = 0; i < peers; i++) {
        MPI_Status status;
        MPI_Request request = MPI_REQUEST_NULL;
        dawdle();
        if (style < 3) {
            MPI_Irecv(payload, MOST_WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
                      &request);
            complete_one(&request, &status, style);
        } else if (style < 6) {
            MPI_Start(&persistent);
            complete_one(&persistent, &status, style - 3);
        } else if (style < 10) {
            receive_probed(payload, comm, &status, style - 6);
        } else {
            MPI_Recv(payload, MOST_WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        }
        remember_status(&status, payload);
    }
    MPI_Request_free(&persistent);
    finish_sends(comm, peers, sends);
}

static void wildcards(void)
{
    exchange_one_by_one(MPI_COMM_WORLD, size);
}

/* Completes at least one more of the requests, or returns false if none is active. */
static bool complete_several(int count, MPI_Request *requests, int style)
{
    int indices[MOST_RANKS];
    int done = 1;
    int flag = 1;
    if (0 == style) {
        MPI_Waitany(count, requests, indices, MPI_STATUS_IGNORE);
    } else if (1 == style) {
        MPI_Testany(count, requests, indices, &flag, MPI_STATUS_IGNORE);
    } else if (2 == style) {
        MPI_Waitsome(count, requests, &done, indices, MPI_STATUSES_IGNORE);
    } else if (3 == style) {
        MPI_Testsome(count, requests, &done, indices, MPI_STATUSES_IGNORE);
    } else {
        MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE);
        return missed(flag);
    }
    remember((uint64_t) done);
    for (int i = 0; i < done; i++) {
        remember((uint64_t) indices[i]);
    }
    return MPI_UNDEFINED != done && !(style < 2 && flag && MPI_UNDEFINED == indices[0]);
}

static void many_requests(void)
{
    static uint64_t payloads[MOST_RANKS][MOST_WORDS];
    const int style = random_below(&plan, 5);
    const bool named = 0 == random_below(&plan, 2);
    MPI_Request sends[MOST_RANKS];
    MPI_Request receives[MOST_RANKS];
    for (int i = 0; i < size; i++) {
        MPI_Recv_init(payloads[i], MOST_WORDS, MPI_UINT64_T, named ? i : MPI_ANY_SOURCE,
                      MPI_ANY_TAG, MPI_COMM_WORLD, &receives[i]);
    }
    MPI_Startall(size, receives);
    send_to_all(MPI_COMM_WORLD, size, sends);
    while (complete_several(size, receives, style)) {
    }
    for (int i = 0; i < size; i++) {
        remember(payloads[i][0]);
        MPI_Request_free(&receives[i]);
    }
    finish_sends(MPI_COMM_WORLD, size, sends);
}

static void cancellation(void)
{
    const int source = 0 == random_below(&plan, 2) ? MPI_ANY_SOURCE : (rank + size - 1) % size;
    const uint64_t sent = history;
    uint64_t received = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    int flag = 0;

    MPI_Irecv(&received, 1, MPI_UINT64_T, source, TAG, MPI_COMM_WORLD, &request);
    dawdle();
    MPI_Send(&sent, 1, MPI_UINT64_T, (rank + 1) % size, TAG, MPI_COMM_WORLD);
    dawdle();
    MPI_Iprobe(MPI_ANY_SOURCE, TAG + 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    remember((uint64_t) flag);
    if (flag) {
        MPI_Recv(&received, 1, MPI_UINT64_T, source, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    remember(received);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void nonblocking_collectives(void)
{
    const uint64_t mine = history;
    uint64_t sum = 0;
    uint64_t roots = history;
    uint64_t all[MOST_RANKS];
    MPI_Request requests[4];
    const int style = random_below(&plan, 5);

    MPI_Iallreduce(&mine, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
    dawdle();
    MPI_Ibcast(&roots, 1, MPI_UINT64_T, random_below(&plan, size), MPI_COMM_WORLD, &requests[1]);
    MPI_Iallgather(&mine, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, MPI_COMM_WORLD, &requests[2]);
    dawdle();
    MPI_Ibarrier(MPI_COMM_WORLD, &requests[3]);
    while (complete_several(4, requests, style)) {
    }
    remember(sum + roots + all[size - 1]);
}

static MPI_Comm make_communicator(void)
{
    const int style = random_below(&plan, 6);
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm parent = MPI_COMM_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Group everyone = MPI_GROUP_NULL;
    const int next = (rank + 1) % size;

    if (0 == style) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    } else if (1 == style) {
        MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
        complete_one(&request, MPI_STATUS_IGNORE, 1);
    } else if (2 == style) {
        MPI_Comm_split(MPI_COMM_WORLD, (int) (history % 2), -rank, &comm);
    } else if (3 == style) {
        /* Open MPI 4.1 gives a communicator's 24th nonblocking collective this call's own tag. */
        MPI_Comm_dup(MPI_COMM_WORLD, &parent);
        MPI_Dist_graph_create(parent, 1, &rank, (const int[]){1}, &next, (const int[]){1},
                              MPI_INFO_NULL, 0, &comm);
        MPI_Comm_free(&parent);
    } else if (4 == style) {
        MPI_Comm_group(MPI_COMM_WORLD, &everyone);
        MPI_Comm_create_group(MPI_COMM_WORLD, everyone, TAG, &comm);
        MPI_Group_free(&everyone);
    } else {
        MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &parent);
        MPI_Intercomm_create(parent, 0, MPI_COMM_WORLD, 1 - rank % 2, TAG, &comm);
        MPI_Comm_free(&parent);
    }
    return comm;
}

/* Ends by freeing the communicator with a send in flight, so its id comes free at no fixed time. */
static void communicators(void)
{
    static const uint64_t farewell = 1;
    uint64_t received = 0;
    MPI_Comm comm = make_communicator();
    MPI_Request request = MPI_REQUEST_NULL;
    int is_inter = 0;
    int peers = 0;
    int own = 0;
    MPI_Comm_test_inter(comm, &is_inter);
    (is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &peers);
    MPI_Comm_rank(comm, &own);
    remember((uint64_t) MPI_Comm_c2f(comm));
    exchange_one_by_one(comm, peers);

    if (!is_inter) {
        MPI_Issend(&farewell, 1, MPI_UINT64_T, (own + 1) % peers, TAG, comm, &request);
        MPI_Request_free(&request);
        dawdle();
        MPI_Recv(&received, 1, MPI_UINT64_T, MPI_ANY_SOURCE, TAG, comm, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&comm);
}

static void passive_target(MPI_Win window, const MPI_Aint *places)
{
    for (int i = 0; i < 4; i++) {
        const int target = (int) (history % (uint64_t) size);
        const uint64_t mine = history;
        const uint64_t expected = 0;
        uint64_t earlier = 0;
        MPI_Request request = MPI_REQUEST_NULL;
        const int style = random_below(&plan, 3);

        dawdle();
        MPI_Win_lock(2 == style ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, window);
        if (0 == style) {
            MPI_Fetch_and_op(&mine, &earlier, MPI_UINT64_T, target, places[target], MPI_SUM,
                             window);
        } else if (1 == style) {
            MPI_Compare_and_swap(&mine, &expected, &earlier, MPI_UINT64_T, target, places[target],
                                 window);
        } else {
            MPI_Rget(&earlier, 1, MPI_UINT64_T, target, places[target], 1, MPI_UINT64_T, window,
                     &request);
            complete_one(&request, MPI_STATUS_IGNORE, 1);
            MPI_Put(&mine, 1, MPI_UINT64_T, target, places[target], 1, MPI_UINT64_T, window);
        }
        MPI_Win_unlock(target, window);
        remember(earlier);
    }
}

static void active_target(MPI_Win window, const MPI_Aint *places)
{
    const uint64_t mine = history;
    MPI_Group everyone = MPI_GROUP_NULL;
    int flag = 0;
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Win_post(everyone, 0, window);
    MPI_Win_start(everyone, 0, window);
    for (int target = 0; target < size; target++) {
        dawdle();
        MPI_Accumulate(&mine, 1, MPI_UINT64_T, target, places[target], 1, MPI_UINT64_T, MPI_REPLACE,
                       window);
    }
    MPI_Win_complete(window);
    do {
        MPI_Win_test(window, &flag);
    } while (missed(flag));
    MPI_Group_free(&everyone);
}

static void one_sided(void)
{
    const bool is_dynamic = 0 == random_below(&plan, 3);
    MPI_Aint places[MOST_RANKS] = {0};
    MPI_Win window = MPI_WIN_NULL;
    static uint64_t cell;
    cell = 0;

    if (is_dynamic) {
        /* Addresses differ from run to run, which --strict would report. */
        MPI_Aint address = 0;
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        MPI_Win_attach(window, &cell, sizeof cell);
        MPI_Get_address(&cell, &address);
        MPI_Allgather(&address, 1, MPI_AINT, places, 1, MPI_AINT, MPI_COMM_WORLD);
    } else {
        MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    }
    passive_target(window, places);
    /* Slower ranks' operations are served in the middle of these. */
    (0 == random_below(&plan, 2) ? communicators : wildcards)();
    MPI_Barrier(MPI_COMM_WORLD);
    remember(cell);
    active_target(window, places);
    remember(cell);
    MPI_Win_free(&window);
}

static void clocks(void)
{
    struct timeval coarse;
    struct timespec fine;
    uint64_t noise[2] = {0};
    gettimeofday(&coarse, NULL);
    clock_gettime(CLOCK_MONOTONIC, &fine);
    CHECK(13 == getrandom(noise, 13, 0));
    remember((uint64_t) (time(NULL) + coarse.tv_usec + fine.tv_nsec) + noise[0] + noise[1]);
    for (const double start = MPI_Wtime(); MPI_Wtime() < start + 2e-5;) {
        remember(1);
    }
}

int main(int argc, char **argv)
{
    static void (*const scenes[])(void) = {
        wildcards,     wildcards, many_requests, cancellation, nonblocking_collectives,
        communicators, one_sided, clocks};

    CHECK(sizeof history == getrandom(&history, sizeof history, 0));
    MPI_Init(&argc, &argv);
    CHECK(argc >= 3 && world_size() >= 2 && world_size() <= MOST_RANKS);
    rank = world_rank();
    size = world_size();
    plan = strtoull(argv[1], NULL, 10);
    jitter = (uint64_t) getpid();

    /* Without the clocks, nothing but MPI's own races tells two runs apart. */
    const bool is_unlogged = argc > 3 && 0 == strcmp(argv[3], "unlogged");
    history = is_unlogged ? 0 : history;
    for (long round = strtol(argv[2], NULL, 10); round > 0; round--) {
        scenes[random_below(&plan, is_unlogged ? 7 : 8)]();
    }
    CHECK(is_unlogged || counter("vprotocol_pessimist_events") > 0);
    MPI_Finalize();

    if (!is_unlogged) {
        remember((uint64_t) time(NULL));
    }
    printf("rank %d: %016llx\n", rank, (unsigned long long) history);
    return 0;
}
