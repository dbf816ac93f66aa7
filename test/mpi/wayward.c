/* wayward SCENE [TWIST]: two threads use MPI on one rank. A replay is given the twist, which stands
 * for a race that goes the other way, or for a change to the program. */
#include <pthread.h>
#include <unistd.h>

#include "test/mpi/check.h"

static const char *twist = "";
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;

static bool twisted(const char *name)
{
    return 0 == strcmp(name, twist);
}

static void meet(void)
{
    (void) pthread_barrier_wait(&barrier);
}

static void talk_to_self(int tag)
{
    MPI_Sendrecv_replace(&tag, 1, MPI_INT, 0, tag, 0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void poll_in_vain(void)
{
    const int count = twisted("fewer") ? 2 : twisted("more") ? 60 : 20;

    for (int i = 0, flag = 0; i < count; i++) {
        MPI_Iprobe(0, 9, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
        CHECK(!flag);
    }
}

/* The second thread polls while the first talks, and ends on a poll. */
static void polls(bool is_second)
{
    for (int phase = 0; phase < 3; phase++) {
        is_second ? poll_in_vain() : talk_to_self(phase);
        meet();
        talk_to_self(4 + is_second);
        meet();
    }
    if (is_second) {
        poll_in_vain();
    }
}

/* The first thread waits for a message that the second sends after a while, or never. */
static void late(bool is_second)
{
    int value = 7;

    if (!is_second) {
        MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    } else if (!twisted("never")) {
        (void) usleep(twisted("slow") ? 1500000 : 20000);
        MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    }
}

/* The calls come in a fixed order, from either thread. */
static void pool(bool is_second)
{
    for (int task = 0; task < 6; task++) {
        if (is_second == (twisted("other") ? 0 == task % 3 : 0 == task % 2)) {
            talk_to_self(task);
        }
        meet();
    }
}

static void locks(bool is_second)
{
    for (int i = is_second && twisted("fewer") ? 1 : 0; i < 3; i++) {
        (void) pthread_mutex_lock(&mutex);
        (void) pthread_mutex_unlock(&mutex);
    }
    meet();
    if (!is_second) {
        (void) pthread_mutex_lock(&mutex);
        talk_to_self(0);
        (void) pthread_mutex_unlock(&mutex);
    }
}

static void idle(bool is_second)
{
    (void) is_second;
}

static void (*scene)(bool is_second);
static pthread_t second;

static void *play_second(void *unused)
{
    scene(true);
    return unused;
}

static int start_second(void *state, MPI_Status *status)
{
    (void) status;
    CHECK(0 == pthread_create(&second, NULL, play_second, state));
    return MPI_SUCCESS;
}

static int do_nothing(void *state)
{
    (void) state;
    return MPI_SUCCESS;
}

static void start_second_inside_mpi(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int flag = 0;

    MPI_Grequest_start(start_second, do_nothing, NULL, NULL, &request);
    MPI_Grequest_complete(request);
    MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    CHECK(flag);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(bool is_second);
    } scenes[] = {{"polls", polls}, {"late", late}, {"pool", pool},
                  {"locks", locks}, {"idle", idle}, {"idle-wait", idle}};
    int level = 0;

    for (size_t i = 0; argc > 1 && i < sizeof scenes / sizeof *scenes; i++) {
        scene = 0 == strcmp(argv[1], scenes[i].name) ? scenes[i].play : scene;
    }
    twist = argc > 2 ? argv[2] : twist;
    const bool overlaps = polls == scene || late == scene;
    MPI_Init_thread(&argc, &argv, overlaps ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED, &level);
    CHECK(NULL != scene && 0 == pthread_barrier_init(&barrier, NULL, 2));
    MPI_Request receive = MPI_REQUEST_NULL;
    if (0 == strcmp(argv[1], "idle-wait")) {
        MPI_Irecv(NULL, 0, MPI_INT, 0, 8, MPI_COMM_SELF, &receive);
        MPI_Send(NULL, 0, MPI_INT, 0, 8, MPI_COMM_SELF);
    }
    if (twisted("inside")) {
        start_second_inside_mpi();
    } else if (!twisted("single")) {
        (void) start_second(NULL, NULL);
    }
    scene(false);
    CHECK(twisted("single") || 0 == pthread_join(second, NULL));
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    talk_to_self(0);
    (void) printf("%llu events\n", counter("vprotocol_pessimist_events"));
    return MPI_Finalize();
}
