/* A racy program that takes checkpoints. Each step's result depends on wildcard matches and on the
 * clock, so a run prints another's lines only if it replays them.
 *
 * Each argument is one of:
 *   die=N      all ranks are killed once step N is printed
 *   lone       with that, only rank 0 is, and the others wait for the launcher to end them
 *   torn       the log's wildcard matches cannot be written
 *   early      all ranks are killed before they restore
 *   bottom     checkpoints come at the end of a step, and not at its start
 *   barrier    a barrier follows the restore, which the log does not have after a checkpoint
 *   window     each step also draws tickets from two windows
 *   locked=N   with that, an epoch is open at step N's checkpoint
 *   held       with that, one is open at the restore
 *   passing    as `window`, but each step makes and frees its own
 *   stray=N    a message is in flight at step N's checkpoint
 *   claimed    with that, a matched probe has taken it, so that no other probe finds it
 *   unmatched  at each checkpoint one receive has been cancelled, and another still waits
 *   wide       the protected state is larger
 *   steps=N    the run's length, if not STEPS
 *   twice      each step also exchanges on a communicator that outlasts the checkpoints
 *   bulky      each step also sends a long message
 */
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

#include "include/reprise.h"
#include "test/mpi/check.h"

enum { STEPS = 45, STEPS_PER_CHECKPOINT = 10, TAG_STRAY = 1, TAG_UNUSED = 2, WINDOWS = 2 };
enum { ID_STATE = 3, ID_HISTORY = 1, ID_EXPOSED = 4 };

static char **arguments;

static struct {
    int64_t step;
    uint64_t hash;
} state;
static uint64_t *history; /* of each step so far, so that its size changes */

static MPI_Win windows[WINDOWS];
static uint64_t exposed[WINDOWS][3];
static MPI_Datatype strided;

/* The number after "NAME=", 0 for a bare NAME, or -1. */
static long argument(const char *name)
{
    for (char **word = arguments; NULL != *word; word++) {
        if (0 == strncmp(*word, name, strlen(name))) {
            return NULL == strchr(*word, '=') ? 0 : strtol(strchr(*word, '=') + 1, NULL, 10);
        }
    }
    return -1;
}

static void mix(uint64_t value)
{
    state.hash ^= value;
    state.hash = random_next(&state.hash);
}

static void protect_history(size_t size)
{
    history = reallocarray(history, size / sizeof *history + 1, sizeof *history);
    CHECK(NULL != history && 0 == reprise_protect(ID_HISTORY, history, size));
}

static void exchange(MPI_Comm comm)
{
    const int size = world_size();
    MPI_Request *sends = calloc((size_t) size, sizeof(MPI_Request));
    const uint64_t sent = state.hash;
    CHECK(NULL != sends);

    for (int peer = 0; peer < size; peer++) {
        usleep((unsigned) (getpid() * (peer + 7)) % 100);
        MPI_Isend(&sent, 1, MPI_UINT64_T, peer, 0, comm, &sends[peer]);
    }
    for (int i = 0; i < size; i++) {
        uint64_t received = 0;
        MPI_Request receive = MPI_REQUEST_NULL;
        MPI_Irecv(&received, 1, MPI_UINT64_T, MPI_ANY_SOURCE, 0, comm, &receive);
        for (int is_done = 0; !is_done; mix(1)) {
            MPI_Test(&receive, &is_done, MPI_STATUS_IGNORE);
        }
        mix(received);
    }
    MPI_Waitall(size, sends, MPI_STATUSES_IGNORE);
    free(sends);
}

/* A derived datatype is sent to a target only once, and every so many operations poll, so
 * a replay depends on both counts. */
static void draw_tickets(void)
{
    const uint64_t addends[] = {1, state.hash};
    const int target = (int) (state.step % world_size());
    uint64_t drawn[2];

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, windows[0]);
    MPI_Get_accumulate(addends, 2, MPI_UINT64_T, drawn, 2, MPI_UINT64_T, target, 0, 1, strided,
                       MPI_SUM, windows[0]);
    MPI_Win_unlock(target, windows[0]);
    mix(drawn[0] + drawn[1]);

    MPI_Win_fence(MPI_MODE_NOPRECEDE, windows[1]);
    for (int i = 0; i < 40; i++) {
        MPI_Accumulate(&state.hash, 1, MPI_UINT64_T, (world_rank() + 1) % world_size(), 0, 1,
                       MPI_UINT64_T, MPI_SUM, windows[1]);
    }
    MPI_Win_fence(0, windows[1]);
    mix(exposed[1][0]);
}

static void open_windows(void)
{
    MPI_Type_vector(2, 1, 2, MPI_UINT64_T, &strided);
    MPI_Type_commit(&strided);
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_create(exposed[i], sizeof exposed[i], 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                       &windows[i]);
    }
}

static void close_windows(void)
{
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_free(&windows[i]);
    }
    MPI_Type_free(&strided);
    CHECK(counter("osc_pt2pt_operations") > 0);
}

/* Context ids and the tags of nonblocking collectives both depend on all the steps before. */
static void take_step(MPI_Comm lasting)
{
    MPI_Comm brief = MPI_COMM_NULL;
    MPI_Request sum = MPI_REQUEST_NULL;

    MPI_Comm_dup(MPI_COMM_WORLD, &brief);
    exchange(brief);
    MPI_Comm_free(&brief);
    if (argument("twice") >= 0) {
        exchange(lasting);
    }
    if (argument("bulky") >= 0) {
        static char bulk[256 << 10];
        MPI_Bcast(bulk, sizeof bulk, MPI_BYTE, 0, lasting);
    }
    if (argument("window") >= 0) {
        draw_tickets();
    } else if (argument("passing") >= 0) {
        open_windows();
        draw_tickets();
        close_windows();
    }
    mix((uint64_t) (MPI_Wtime() * 1e9));
    MPI_Iallreduce(MPI_IN_PLACE, &state.hash, 1, MPI_UINT64_T, MPI_BXOR, lasting, &sum);
    MPI_Wait(&sum, MPI_STATUS_IGNORE);

    history[state.step] = state.hash;
    protect_history((size_t) (state.step + 1) * sizeof *history);
    for (int64_t step = 0; step <= state.step; step++) {
        mix(history[step]);
    }
    if (0 == world_rank()) {
        printf("step %" PRId64 " %016" PRIx64 "\n", state.step, state.hash);
        CHECK(0 == fflush(stdout));
    }
}

static void cancel(MPI_Request *receive)
{
    MPI_Cancel(receive);
    MPI_Wait(receive, MPI_STATUS_IGNORE);
}

static int checkpoint_amid_receives(void)
{
    MPI_Request unmatched[2];

    for (int i = 0; i < 2; i++) {
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, TAG_UNUSED, MPI_COMM_WORLD, &unmatched[i]);
    }
    cancel(&unmatched[0]);
    const int number = reprise_checkpoint();
    cancel(&unmatched[1]);
    return number;
}

static void checkpoint_if_due(void)
{
    const bool has_stray = state.step == argument("stray");
    const bool is_locked = state.step == argument("locked") && 1 == world_rank();
    MPI_Request stray = MPI_REQUEST_NULL;
    MPI_Message claimed = MPI_MESSAGE_NULL;

    if (0 != state.step % STEPS_PER_CHECKPOINT) {
        return;
    }
    if (has_stray && 0 == world_rank()) {
        MPI_Isend(NULL, 0, MPI_BYTE, 1, TAG_STRAY, MPI_COMM_WORLD, &stray);
    }
    if (has_stray && 1 == world_rank() && argument("claimed") >= 0) {
        MPI_Mprobe(0, TAG_STRAY, MPI_COMM_WORLD, &claimed, MPI_STATUS_IGNORE);
    }
    if (is_locked) {
        MPI_Win_lock_all(MPI_MODE_NOCHECK, windows[0]);
    }
    const int number =
        argument("unmatched") >= 0 ? checkpoint_amid_receives() : reprise_checkpoint();
    if (is_locked) {
        MPI_Win_unlock_all(windows[0]);
    }
    if (MPI_MESSAGE_NULL != claimed) {
        MPI_Mrecv(NULL, 0, MPI_BYTE, &claimed, MPI_STATUS_IGNORE);
    } else if (1 == world_rank() && has_stray) {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, TAG_STRAY, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (has_stray) {
        MPI_Wait(&stray, MPI_STATUS_IGNORE);
    }
    if (0 == world_rank()) {
        printf("checkpoint %d at %" PRId64 "\n", number, state.step);
    }
}

/* They meet through files, since a barrier would be in the log for a resumed run to repeat. */
static void die_together(void)
{
    char name[32];
    (void) snprintf(name, sizeof name, "died-%d", world_rank());
    FILE *sign = fopen(name, "we");
    CHECK(NULL != sign && 0 == fclose(sign));
    for (int rank = 0; rank < world_size(); rank++) {
        (void) snprintf(name, sizeof name, "died-%d", rank);
        while (0 != access(name, F_OK)) {
            usleep(1000);
        }
    }
    while (argument("lone") >= 0 && 0 != world_rank()) {
        pause();
    }
    CHECK(0 == raise(SIGKILL));
}

static void block_match_log(void)
{
    char path[PATH_MAX];
    (void) snprintf(path, sizeof path, "%s/rank-%d/matches",
                    getenv("OMPI_MCA_vprotocol_pessimist_dir"), world_rank());
    CHECK(0 == symlink("absent/absent", path));
}

static void restore(void)
{
    static uint64_t wider_state[4];

    protect_history(reprise_saved_size(ID_HISTORY));
    CHECK(0 == reprise_protect(ID_STATE, &state, sizeof state));
    CHECK(0 == reprise_protect(ID_EXPOSED, exposed, sizeof exposed));
    if (argument("wide") >= 0) {
        CHECK(0 == reprise_protect(ID_STATE, wider_state, sizeof wider_state));
    }
    if (argument("early") >= 0) {
        die_together();
    }
    if (argument("torn") >= 0) {
        block_match_log();
    }
    if (argument("held") >= 0) {
        MPI_Win_lock_all(MPI_MODE_NOCHECK, windows[0]);
    }
    const int number = reprise_restore();
    if (argument("held") >= 0) {
        MPI_Win_unlock_all(windows[0]);
    }
    if (0 == world_rank()) {
        printf("restored %d at %" PRId64 "\n", number, state.step);
    }
    if (argument("barrier") >= 0) {
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    MPI_Comm lasting = MPI_COMM_NULL;

    arguments = &argv[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &lasting);
    if (argument("window") >= 0) {
        open_windows();
    }
    state.hash = (uint64_t) world_rank();
    restore();

    const bool is_at_bottom = argument("bottom") >= 0;
    while (state.step < (argument("steps") > 0 ? argument("steps") : STEPS)) {
        if (!is_at_bottom) {
            checkpoint_if_due();
        }
        take_step(lasting);
        if (state.step++ == argument("die")) {
            die_together();
        }
        if (is_at_bottom) {
            checkpoint_if_due();
        }
    }

    if (argument("window") >= 0) {
        close_windows();
    }
    MPI_Comm_free(&lasting);
    free(history);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
