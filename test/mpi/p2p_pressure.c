/* A sender that runs far ahead of its receiver. Run with a small pml_custom_unexpected_limit.
 * With the argument `synchronous`, it only leaves very many synchronous sends pending. */
#include <sys/resource.h>

#include "test/mpi/p2p.h"

enum { BUNCH = 1000 };

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Rank 1 takes nothing of 100 MB in blocking sends until rank 2 has had many round trips with it.
 */
static void a_flood_is_held_back(void)
{
    enum { MESSAGES = 50000, WORDS = 500, ROUND_TRIPS = 3000, MOST_GROWTH_KIB = 16 << 10 };
    const long before = peak_kib();
    int words[WORDS] = {0};

    for (int i = 0; i < ROUND_TRIPS && 0 != world_rank(); i++) {
        const int partner = 3 - world_rank();
        MPI_Sendrecv_replace(words, 1, MPI_INT, partner, 0, partner, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < MESSAGES; i++) {
        if (0 == world_rank()) {
            words[WORDS - 1] = i;
            MPI_Send(words, WORDS, MPI_INT, 1, 1, MPI_COMM_WORLD);
        } else if (1 == world_rank()) {
            MPI_Recv(words, WORDS, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(words[WORDS - 1] == i);
        }
    }
    CHECK(!can_measure_memory() || peak_kib() - before < MOST_GROWTH_KIB);
}

static int length_of(int index)
{
    if (0 == index % 5003) {
        return 30000;
    }
    return 0 == index % 89 ? 300 : 1;
}

static void receive_bunch(int first, int *numbers, MPI_Request *requests)
{
    MPI_Status statuses[BUNCH];
    int *place = numbers;

    for (int i = 0; i < BUNCH; place += length_of(first + i++)) {
        MPI_Irecv(place, length_of(first + i), MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD,
                  &requests[i]);
    }
    MPI_Waitall(BUNCH, requests, statuses);
    place = numbers;
    for (int i = first; i < first + BUNCH; place += length_of(i++)) {
        CHECK(statuses[i - first].MPI_TAG == i % 7);
        CHECK(bytes_in(&statuses[i - first]) == length_of(i) * (int) sizeof(int));
        CHECK(place[0] == i && place[length_of(i) - 1] == i + length_of(i) - 1);
    }
}

/* More sends than 17 bits can number are all pending, most of them out of credit, and the receiver
 * wants the last one first. */
static void order_holds_without_credit(__typeof__(MPI_Isend) *start)
{
    enum { MESSAGES = 135000, LONGEST = 30000 };
    static int numbers[MESSAGES + LONGEST];
    static MPI_Request requests[MESSAGES];

    if (0 == world_rank()) {
        for (int i = 0; i < COUNT_OF(numbers); i++) {
            numbers[i] = i;
        }
        for (int i = 0; i < MESSAGES; i++) {
            start(&numbers[i], length_of(i), MPI_INT, 1, i % 7, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Send(NULL, 0, MPI_INT, 1, 7, MPI_COMM_WORLD);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        /* A rank that repeats itself does not send again. */
        CHECK(NULL != getenv("OMPI_MCA_vprotocol") ||
              counter("pml_custom_credit_stalls") > MESSAGES / 2);
    } else if (1 == world_rank()) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int first = 0; first < MESSAGES; first += BUNCH) {
            receive_bunch(first, numbers, requests);
        }
    }
}

/* Afterwards, sends are eager again: both of these return before their receive. */
static void credit_comes_back(void)
{
    int value = world_rank();
    MPI_Barrier(MPI_COMM_WORLD);
    if (value < 2) {
        MPI_Send(&value, 1, MPI_INT, 1 - value, 8, MPI_COMM_WORLD);
        MPI_Recv(&value, 1, MPI_INT, 1 - value, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(value == 1 - world_rank());
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    CHECK(3 == world_size());
    if (argc > 1) {
        order_holds_without_credit(MPI_Issend);
    } else {
        a_flood_is_held_back();
        MPI_Barrier(MPI_COMM_WORLD);
        order_holds_without_credit(MPI_Isend);
    }
    credit_comes_back();
    return finalize_having_used_our_pml();
}
