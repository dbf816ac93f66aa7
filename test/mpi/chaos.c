/* chaos KIND SEED ROUNDS: a racy program for killing. KIND is messages, collectives, windows,
 * sparse, all or fickle. The last is all with arithmetic that no restart repeats, and a file that
 * ranks share. KIND drifting is sparse with the same two.
 *
 * Each rank's state depends on every race that it has seen, and all that it sends depends on its
 * state. So if a restarted rank took another path, what it believes that it sent would differ from
 * what the others received, and the ranks compare the two at the end. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/syscall.h"
#include "test/mpi/check.h"

enum { MOST_RANKS = 16, MOST_WORDS = 48 * 1024, BURST = 6, MOST_INCOMING = BURST * MOST_RANKS };
enum { TAG_SLOW = 1, TAG_NEVER, TAG_FIRST_ROUND };
enum { SLOT_TICKET, SLOT_SUM, SLOT_GUARDED, SLOT_MAIL, SLOT_BULK, BULK_WORDS = 4096 };

static int rank, size;
static uint64_t plan;  /* the same on all ranks */
static uint64_t state; /* this rank's history */
static uint64_t sent[MOST_RANKS], received[MOST_RANKS];
static uint64_t balance; /* adds up to 0 over all ranks */

static void absorb(uint64_t value)
{
    state = random_next(&state) + value;
    state = random_next(&state);
}

static uint64_t emit(int target)
{
    absorb(target);
    sent[target] += state;
    return state;
}

static void accept_from(int source, uint64_t value)
{
    received[source] += value;
    absorb(value);
}

static uint64_t *make_message(int target, int words)
{
    uint64_t *message = malloc(words * sizeof *message);
    if (NULL == message) {
        abort();
    }
    message[0] = emit(target);
    for (int i = 1; i < words; i++) {
        message[i] = message[0] + i;
    }
    return message;
}

static void take_message(const uint64_t *message, const MPI_Status *status)
{
    int words = 0;
    MPI_Get_count(status, MPI_UINT64_T, &words);
    for (int i = 1; i < words; i++) {
        CHECK(message[i] == message[0] + i);
    }
    accept_from(status->MPI_SOURCE, message[0]);
}

static void receive_together(int count, int tag, bool polling)
{
    static uint64_t messages[MOST_INCOMING][MOST_WORDS];
    MPI_Request requests[MOST_INCOMING];
    MPI_Status status;

    for (int i = 0; i < count; i++) {
        MPI_Irecv(messages[i], MOST_WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD,
                  &requests[i]);
    }
    for (int done = 0; done < count; done++) {
        int index = 0;
        for (int found = 0; polling && !found; absorb(1)) {
            MPI_Testany(count, requests, &index, &found, &status);
        }
        if (!polling) {
            MPI_Waitany(count, requests, &index, &status);
        }
        take_message(messages[index], &status);
    }
}

static void receive_one(int tag)
{
    static uint64_t message[MOST_WORDS];
    MPI_Message handle = MPI_MESSAGE_NULL;
    MPI_Status status;

    if (0 == state % 3) {
        MPI_Recv(message, MOST_WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
    } else if (1 == state % 3) {
        MPI_Mprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &handle, &status);
        MPI_Mrecv(message, MOST_WORDS, MPI_UINT64_T, &handle, &status);
    } else {
        for (int found = 0; !found; absorb(2)) {
            MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status);
        }
        MPI_Recv(message, MOST_WORDS, MPI_UINT64_T, status.MPI_SOURCE, tag, MPI_COMM_WORLD,
                 &status);
    }
    take_message(message, &status);
}

static void start_send(const uint64_t *message, int words, int target, int tag,
                       MPI_Request *request)
{
    if (0 == state % 4) {
        MPI_Issend(message, words, MPI_UINT64_T, target, tag, MPI_COMM_WORLD, request);
    } else if (1 == state % 4) {
        MPI_Send_init(message, words, MPI_UINT64_T, target, tag, MPI_COMM_WORLD, request);
        MPI_Start(request);
    } else {
        MPI_Isend(message, words, MPI_UINT64_T, target, tag, MPI_COMM_WORLD, request);
    }
}

static void exchange_burst(int tag)
{
    static const int lengths[] = {1, 1, 1, 2, 5, 9, 100, 700, 3000, MOST_WORDS};
    uint64_t *messages[BURST];
    MPI_Request requests[BURST];
    int incoming = 0;

    for (int i = 0; i < BURST; i++) {
        for (int source = 0; source < size; source++) {
            const int target = random_below(&plan, size);
            const int words = lengths[random_below(&plan, sizeof lengths / sizeof *lengths)];
            incoming += target == rank;
            if (source == rank) {
                messages[i] = make_message(target, words);
                start_send(messages[i], words, target, tag, &requests[i]);
            }
        }
    }
    if (0 == state % 2) {
        receive_together(incoming, tag, 0 == state % 4);
    } else {
        while (incoming-- > 0) {
            receive_one(tag);
        }
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < BURST; i++) {
        if (MPI_REQUEST_NULL != requests[i]) {
            MPI_Request_free(&requests[i]);
        }
        free(messages[i]);
    }
}

/* Two wildcard receives and a doomed one stay posted meanwhile, so snapshots catch them pending. */
static void exchange_messages(int round)
{
    uint64_t slow[3];
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int cancelled = 0;

    for (int i = 0; i < 3; i++) {
        MPI_Irecv(&slow[i], 1, MPI_UINT64_T, MPI_ANY_SOURCE, i < 2 ? TAG_SLOW : TAG_NEVER,
                  MPI_COMM_WORLD, &requests[i]);
    }
    exchange_burst(TAG_FIRST_ROUND + round);
    for (int step = 1; step <= 2; step++) {
        const int target = (rank + step) % size;
        const uint64_t value = emit(target);
        MPI_Bsend(&value, 1, MPI_UINT64_T, target, TAG_SLOW, MPI_COMM_WORLD);
    }
    MPI_Cancel(&requests[2]);
    MPI_Waitall(3, requests, statuses);
    MPI_Test_cancelled(&statuses[2], &cancelled);
    CHECK(cancelled);
    take_message(&slow[0], &statuses[0]);
    take_message(&slow[1], &statuses[1]);
}

/* Most pairs have nothing to say to each other for many rounds, and then a message one way only.
 * Nobody waits for more than its own, so the ranks drift apart. */
static void exchange_sparsely(int tag)
{
    static const int lengths[] = {1, 1, 9, 3000, MOST_WORDS};
    const int shift = 1 + tag / 5 % size;
    MPI_Request request = MPI_REQUEST_NULL;
    uint64_t *message = NULL;
    int incoming = 0;

    for (int source = 0; source < size; source++) {
        const int choice = random_below(&plan, 8);
        const int target = (source + (0 == choice ? random_below(&plan, size) : shift)) % size;
        const int words = lengths[random_below(&plan, sizeof lengths / sizeof *lengths)];
        if (choice < 5) {
            incoming += target == rank;
        }
        if (choice < 5 && source == rank) {
            message = make_message(target, words);
            start_send(message, words, target, tag, &request);
        }
    }
    while (incoming-- > 0) {
        receive_one(tag);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (MPI_REQUEST_NULL != request) {
        MPI_Request_free(&request);
    }
    free(message);
    /* Kills and checkpoints need some time to land in. */
    (void) usleep(3000);
}

static void reduce_over(MPI_Comm comm, int words)
{
    static uint64_t values[MOST_WORDS];
    MPI_Request request = MPI_REQUEST_NULL;
    int members = 0;

    MPI_Comm_size(comm, &members);
    for (int i = 0; i < words; i++) {
        values[i] = state + i;
    }
    balance += state * members;
    if (0 == random_below(&plan, 2)) {
        MPI_Allreduce(MPI_IN_PLACE, values, words, MPI_UINT64_T, MPI_SUM, comm);
    } else {
        MPI_Iallreduce(MPI_IN_PLACE, values, words, MPI_UINT64_T, MPI_SUM, comm, &request);
        for (int done = 0; !done; absorb(3)) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
    }
    for (int i = 0; i < words; i++) {
        CHECK(values[i] == values[0] + (uint64_t) i * members);
    }
    balance -= values[0];
    absorb(values[0]);
}

static void run_collectives(void)
{
    uint64_t outgoing[MOST_RANKS];
    uint64_t incoming[MOST_RANKS];
    MPI_Comm part = MPI_COMM_NULL;

    reduce_over(MPI_COMM_WORLD, 0 == random_below(&plan, 8) ? MOST_WORDS : 3);
    for (int peer = 0; peer < size; peer++) {
        outgoing[peer] = emit(peer);
    }
    MPI_Alltoall(outgoing, 1, MPI_UINT64_T, incoming, 1, MPI_UINT64_T, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++) {
        accept_from(peer, incoming[peer]);
    }
    MPI_Comm_split(MPI_COMM_WORLD, (int) (state % 2), (int) (state % 100), &part);
    reduce_over(part, 1 + random_below(&plan, 500));
    MPI_Barrier(part);
    MPI_Comm_free(&part);
}

static uint64_t exposed[SLOT_BULK + BULK_WORDS];
static MPI_Win window = MPI_WIN_NULL;

/* A ticket that was drawn twice or skipped, or an addition that was, upsets the balance. */
static void access_passively(void)
{
    static uint64_t bulk[BULK_WORDS];
    const uint64_t one = 1;
    const uint64_t addend = state;
    uint64_t value = 0;
    int target = (int) (state % size);

    MPI_Win_lock_all(0, window);
    MPI_Fetch_and_op(&one, &value, MPI_UINT64_T, target, SLOT_TICKET, MPI_SUM, window);
    MPI_Win_flush(target, window);
    balance += random_next(&(uint64_t){value * MOST_RANKS + target});
    absorb(value);
    MPI_Accumulate(&addend, 1, MPI_UINT64_T, (int) (state % size), SLOT_SUM, 1, MPI_UINT64_T,
                   MPI_SUM, window);
    balance += addend;
    MPI_Win_unlock_all(window);

    target = (int) (state % size);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
    MPI_Get(&value, 1, MPI_UINT64_T, target, SLOT_GUARDED, 1, MPI_UINT64_T, window);
    MPI_Get(bulk, BULK_WORDS, MPI_UINT64_T, target, SLOT_BULK, BULK_WORDS, MPI_UINT64_T, window);
    MPI_Win_flush(target, window);
    absorb(value);
    for (int i = 0; i < BULK_WORDS; i++) {
        CHECK(bulk[i] == value);
        bulk[i] += state;
    }
    balance += state;
    MPI_Put(bulk, 1, MPI_UINT64_T, target, SLOT_GUARDED, 1, MPI_UINT64_T, window);
    MPI_Put(bulk, BULK_WORDS, MPI_UINT64_T, target, SLOT_BULK, BULK_WORDS, MPI_UINT64_T, window);
    MPI_Win_unlock(target, window);
}

static MPI_Group group_of(int member)
{
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static void access_actively(void)
{
    const int shift = random_below(&plan, size);
    const int target = (rank + shift) % size;
    const int origin = (rank + size - shift) % size;
    const bool fenced = 0 == random_below(&plan, 2);
    const uint64_t value = emit(target);
    MPI_Group targets = group_of(target);
    MPI_Group origins = group_of(origin);

    MPI_Barrier(MPI_COMM_WORLD);
    if (fenced) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    } else {
        MPI_Win_post(origins, 0, window);
        MPI_Win_start(targets, 0, window);
    }
    MPI_Put(&value, 1, MPI_UINT64_T, target, SLOT_MAIL, 1, MPI_UINT64_T, window);
    if (fenced) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    } else {
        MPI_Win_complete(window);
        MPI_Win_wait(window);
    }
    accept_from(origin, exposed[SLOT_MAIL]);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Group_free(&targets);
    MPI_Group_free(&origins);
}

static void compare_histories(void)
{
    uint64_t claimed[MOST_RANKS];

    for (uint64_t ticket = 0; ticket < exposed[SLOT_TICKET]; ticket++) {
        balance -= random_next(&(uint64_t){ticket * MOST_RANKS + rank});
    }
    balance -= exposed[SLOT_SUM] + exposed[SLOT_GUARDED];
    MPI_Allreduce(MPI_IN_PLACE, &balance, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK(0 == balance);
    MPI_Alltoall(sent, 1, MPI_UINT64_T, claimed, 1, MPI_UINT64_T, MPI_COMM_WORLD);
    CHECK(0 == memcmp(claimed, received, size * sizeof *claimed));
}

/* A count that no restart takes back, being in a file that is mapped behind the log's back. */
static uint64_t *map_odometer(void)
{
    FILE *file = tmpfile();
    CHECK(NULL != file && 0 == ftruncate(fileno(file), sizeof(uint64_t)));
    const long count = reprise_syscall(
        SYS_mmap, (long[6]){0, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file)});
    CHECK(count > 0 && 0 == fclose(file));
    return (uint64_t *) count;
}

static void play_round(const char *kind, int round)
{
    const bool all = 0 == strcmp(kind, "all") || 0 == strcmp(kind, "fickle");

    if (all || 0 == strcmp(kind, "messages")) {
        exchange_messages(round);
    }
    if (0 == strcmp(kind, "sparse") || 0 == strcmp(kind, "drifting")) {
        exchange_sparsely(TAG_FIRST_ROUND + round);
    }
    if (all || 0 == strcmp(kind, "collectives")) {
        run_collectives();
    }
    if (MPI_WIN_NULL != window) {
        access_passively();
        if (0 == random_below(&plan, 4)) {
            access_actively();
        }
    }
}

static void note_in_shared_file(int round)
{
    FILE *file = fopen("shared", "a");

    CHECK(NULL != file);
    (void) fprintf(file, "rank %d round %d state %" PRIx64 "\n", rank, round, state);
    CHECK(0 == fclose(file));
}

int main(int argc, char **argv)
{
    static char send_buffer[1 << 20];
    uint64_t *rounds_played = map_odometer();
    char name[32];

    /* The kills keep pace with the lines. */
    setlinebuf(stdout);
    MPI_Init(&argc, &argv);
    rank = world_rank();
    size = world_size();
    CHECK(4 == argc && size <= MOST_RANKS);
    plan = strtoull(argv[2], NULL, 10);
    state = plan * MOST_RANKS + rank;
    MPI_Buffer_attach(send_buffer, sizeof send_buffer);
    const bool is_fickle = 0 == strcmp(argv[1], "fickle") || 0 == strcmp(argv[1], "drifting");
    if (0 == strcmp(argv[1], "fickle") || 0 == strcmp(argv[1], "all") ||
        0 == strcmp(argv[1], "windows")) {
        MPI_Win_create(exposed, sizeof exposed, sizeof *exposed, MPI_INFO_NULL, MPI_COMM_WORLD,
                       &window);
    }

    (void) snprintf(name, sizeof name, "history-%d", rank);
    FILE *history = fopen(name, "w");
    CHECK(NULL != history);
    const int rounds = (int) strtol(argv[3], NULL, 10);
    for (int round = 0; round < rounds; round++) {
        ++*rounds_played;
        play_round(argv[1], round);
        if (is_fickle) {
            /* Not in every round, so that some recoveries do succeed. */
            absorb(0 == state % 4 ? *rounds_played : 0);
            note_in_shared_file(round);
        }
        (void) printf("rank %d round %d state %" PRIx64 "\n", rank, round, state);
        (void) fprintf(history, "rank %d round %d state %" PRIx64 "\n", rank, round, state);
    }
    if (MPI_WIN_NULL != window) {
        MPI_Win_free(&window);
        CHECK(counter("osc_pt2pt_operations") > 0);
    }
    compare_histories();

    CHECK(counter("vprotocol_pessimist_snapshots") > 0);
    if (0 == counter("vprotocol_pessimist_restarts")) {
        CHECK(*rounds_played == (uint64_t) rounds);
        CHECK(0 == counter("vprotocol_pessimist_events_redone"));
    }
    MPI_Finalize();
    (void) printf("rank %d agrees\n", rank);
    (void) fprintf(history, "rank %d agrees\n", rank);
    return fclose(history);
}
