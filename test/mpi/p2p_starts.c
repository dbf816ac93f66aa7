/* Seeded lists of persistent sends for MPI_Startall: runs of tiny ones to one peer, broken by other
 * peers, communicators, modes and sizes. Each rank knows every list, and checks order and content.
 */
#include <unistd.h>

#include "test/mpi/p2p.h"

enum { SENDS = 3000, STARTS = 4, COMMS = 2, TINY = 40, LONGEST = 70000 };

typedef struct {
    int receiver, comm, length;
    bool is_synchronous;
} plan_t;

static MPI_Comm comms[COMMS];

static plan_t next_plan(plan_t last, uint64_t *random)
{
    plan_t plan = {last.receiver, last.comm, random_below(random, TINY + 1), false};
    switch (random_below(random, 100)) {
    case 0:
    case 1:
        plan.receiver = random_below(random, world_size());
        break;
    case 2:
        plan.comm = random_below(random, COMMS);
        break;
    case 3:
        plan.length = TINY + 1 + random_below(random, 0 == plan.length % 4 ? LONGEST - TINY : 9);
        break;
    case 4:
        plan.is_synchronous = 0 == plan.length % 4;
        break;
    default:
        break;
    }
    return plan;
}

static plan_t *plans_of(int sender, int seed)
{
    static plan_t plans[SENDS];
    uint64_t random = (uint64_t) seed << 32 | (uint64_t) sender;
    plan_t plan = {0};
    for (int i = 0; i < SENDS; i++) {
        plans[i] = plan = next_plan(plan, &random);
    }
    return plans;
}

static void receive_all_from(int sender, const plan_t *plans, int start)
{
    static unsigned char bytes[LONGEST + 1];
    for (int i = 0; i < SENDS; i++) {
        if (plans[i].receiver == world_rank()) {
            MPI_Status status;
            bytes[plans[i].length] = GUARD;
            MPI_Recv(bytes, LONGEST, MPI_BYTE, sender, MPI_ANY_TAG, comms[plans[i].comm], &status);
            CHECK(i == status.MPI_TAG && plans[i].length == bytes_in(&status));
            CHECK(has_pattern(bytes, start + i, plans[i].length));
            CHECK(GUARD == bytes[plans[i].length]);
        }
    }
}

int main(int argc, char **argv)
{
    static MPI_Request requests[SENDS];
    static unsigned char *buffers[SENDS];
    int provided = 0;

    CHECK(argc >= 2);
    MPI_Init_thread(NULL, NULL, argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    const int seed = (int) strtol(argv[1], NULL, 10);
    for (int i = 0; i < COMMS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    const plan_t *plans = plans_of(world_rank(), seed);
    for (int i = 0; i < SENDS; i++) {
        buffers[i] = new_guarded(plans[i].length);
        (plans[i].is_synchronous ? MPI_Ssend_init : MPI_Send_init)(
            buffers[i], plans[i].length, MPI_BYTE, plans[i].receiver, i, comms[plans[i].comm],
            &requests[i]);
    }

    for (int start = 0; start < STARTS; start++) {
        plans = plans_of(world_rank(), seed);
        for (int i = 0; i < SENDS; i++) {
            for (int at = 0; at < plans[i].length; at++) {
                buffers[i][at] = pattern_at(start + i, at);
            }
        }
        /* A late rank lets the others fill its rings and use up their credit. */
        if (start % world_size() == world_rank()) {
            usleep(20000);
        }
        MPI_Startall(SENDS, requests);
        for (int sender = 0; sender < world_size(); sender++) {
            receive_all_from(sender, plans_of(sender, seed), start);
        }
        MPI_Waitall(SENDS, requests, MPI_STATUSES_IGNORE);
    }

    for (int i = 0; i < SENDS; i++) {
        MPI_Request_free(&requests[i]);
        free(buffers[i]);
    }
    return finalize_having_used_our_pml();
}
