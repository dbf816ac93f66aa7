/* Seeded traffic among all ranks, self included, in every send mode and size class, received in
 * every way. Each rank knows the whole plan, so it can check order, envelope and content. */
#include "test/mpi/p2p.h"

enum { ROUNDS = 12, PER_PAIR = 24, TAGS = 3, LONGEST = 300000, MOST_RANKS = 24 };

typedef struct {
    int stamp, tag, length;
} plan_t;

typedef struct {
    MPI_Request request;
    unsigned char *bytes;
    bool persistent;
} operation_t;

typedef int (*send_call_t)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static int seed, round_number, per_pair;
static uint64_t own_random;
static bool taken[MOST_RANKS][PER_PAIR];

static plan_t plan_of(int sender, int receiver, int index)
{
    static const int limits[] = {1, 9, 17, 48, 48, 300, 300, 2000, 9000, 70000, LONGEST};
    const int stamp = ((round_number * MOST_RANKS + sender) * MOST_RANKS + receiver) * 32 + index;
    uint64_t random = (uint64_t) seed << 32 | (uint64_t) stamp;
    const int tag = random_below(&random, TAGS);
    return (plan_t){stamp, tag,
                    random_below(&random, limits[random_below(&random, COUNT_OF(limits))])};
}

static void start_send(operation_t *send, plan_t plan, int receiver, MPI_Comm comm)
{
    static const send_call_t calls[] = {MPI_Isend,     MPI_Isend,      MPI_Issend,    MPI_Ibsend,
                                        MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init};
    const int choice = random_below(&own_random, COUNT_OF(calls));

    send->bytes = new_pattern(plan.stamp, plan.length);
    send->persistent = choice >= 4;
    calls[choice](send->bytes, plan.length, MPI_BYTE, receiver, plan.tag, comm, &send->request);
    if (send->persistent) {
        MPI_Start(&send->request);
    }
}

/* The earliest message from `sender` not yet taken that has this tag, or -1. */
static int earliest(int sender, int tag)
{
    for (int index = 0; index < per_pair; index++) {
        if (!taken[sender][index] &&
            (MPI_ANY_TAG == tag || plan_of(sender, world_rank(), index).tag == tag)) {
            return index;
        }
    }
    return -1;
}

/* Receives must be checked in the order in which they were posted. */
static void check_received(unsigned char *bytes, const MPI_Status *status, int tag)
{
    const int index = earliest(status->MPI_SOURCE, tag);
    CHECK(index >= 0);

    const plan_t plan = plan_of(status->MPI_SOURCE, world_rank(), index);
    taken[status->MPI_SOURCE][index] = true;
    CHECK(status->MPI_TAG == plan.tag && bytes_in(status) == plan.length);
    CHECK(has_pattern(bytes, plan.stamp, plan.length) && GUARD == bytes[plan.length]);
    free(bytes);
}

static void receive_one(int source, int tag, MPI_Comm comm)
{
    unsigned char *bytes = new_guarded(LONGEST);
    MPI_Status status;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    int found = 0;

    switch (random_below(&own_random, 5)) {
    case 0:
        MPI_Recv(bytes, LONGEST, MPI_BYTE, source, tag, comm, &status);
        break;
    case 1:
        MPI_Probe(source, tag, comm, &status);
        MPI_Recv(bytes, bytes_in(&status), MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, comm,
                 &status);
        break;
    case 2:
        MPI_Mprobe(source, tag, comm, &message, &status);
        MPI_Mrecv(bytes, bytes_in(&status), MPI_BYTE, &message, &status);
        break;
    case 3:
        while (0 == found) {
            MPI_Improbe(source, tag, comm, &found, &message, &status);
        }
        MPI_Imrecv(bytes, LONGEST, MPI_BYTE, &message, &request);
        MPI_Wait(&request, &status);
        break;
    default:
        MPI_Recv_init(bytes, LONGEST, MPI_BYTE, source, tag, comm, &request);
        MPI_Start(&request);
        while (0 == found) {
            MPI_Test(&request, &found, &status);
        }
        MPI_Request_free(&request);
    }
    CHECK(MPI_ANY_SOURCE == source || status.MPI_SOURCE == source);
    check_received(bytes, &status, tag);
}

static void receive_rest(int count, MPI_Comm comm)
{
    while (count > 0) {
        const int source = random_below(&own_random, world_size());
        const int tag = random_below(&own_random, TAGS + 1) - 1;
        if (earliest(source, tag) >= 0) {
            receive_one(0 == random_below(&own_random, 3) ? MPI_ANY_SOURCE : source, tag, comm);
            count--;
        }
    }
}

static void play_round(MPI_Comm comm)
{
    static operation_t sends[MOST_RANKS * PER_PAIR];
    static operation_t early[MOST_RANKS * PER_PAIR];
    const int total = world_size() * per_pair;
    const int early_count = random_below(&own_random, total);

    memset(taken, 0, sizeof taken);
    for (int i = 0; i < early_count; i++) {
        early[i].bytes = new_guarded(LONGEST);
        MPI_Irecv(early[i].bytes, LONGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
                  &early[i].request);
    }
    for (int i = 0; i < total; i++) {
        const int receiver = i % world_size();
        start_send(&sends[i], plan_of(world_rank(), receiver, i / world_size()), receiver, comm);
    }
    for (int i = 0; i < early_count; i++) {
        MPI_Status status;
        MPI_Wait(&early[i].request, &status);
        check_received(early[i].bytes, &status, MPI_ANY_TAG);
    }
    receive_rest(total - early_count, comm);
    for (int i = 0; i < total; i++) {
        MPI_Wait(&sends[i].request, MPI_STATUS_IGNORE);
        if (sends[i].persistent) {
            MPI_Request_free(&sends[i].request);
        }
        free(sends[i].bytes);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    CHECK(2 == argc && world_size() <= MOST_RANKS);
    seed = (int) strtol(argv[1], NULL, 10);
    own_random = (uint64_t) seed * MOST_RANKS + (uint64_t) world_rank();
    per_pair = world_size() > 4 ? 2 : PER_PAIR;

    int size = 2 * world_size() * per_pair * (LONGEST + MPI_BSEND_OVERHEAD);
    void *space = malloc((size_t) size);
    MPI_Buffer_attach(space, size);
    for (round_number = 0; round_number < (world_size() > 4 ? 2 : ROUNDS); round_number++) {
        /* Context ids are reused, and a fast rank sends before a slow one has the communicator. */
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        play_round(comm);
        MPI_Comm_free(&comm);
    }
    MPI_Buffer_detach(&space, &size);
    free(space);
    return finalize_having_used_our_pml();
}
