/* heavy SCENE: rank 0 fills its log until the file `stop` exists, and says "started" once it has
 * begun. The other ranks poll.
 *
 *   once      It sends rank 1 one long message, and a short one after that.
 *   stream    It sends rank 1 medium messages as fast as it can.
 *   reads     It reads the clock and random bytes, and makes no MPI call.
 *   clock     It reads only the clock.
 *   file      It reads only random bytes, in long pieces, beside a thread that flushes stdio. */
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { LONG = 1 << 20, MEDIUM = 1 << 14, TAG_DATA = 0, TAG_END };

static int words[LONG];

static bool goes_on(void)
{
    return 0 != access("stop", F_OK);
}

static void say_started(void)
{
    (void) printf("started\n");
    (void) fflush(stdout);
    while (0 == access("hold", F_OK)) {
        usleep(10000);
    }
}

static void poll_until_stop(void)
{
    do {
        int found = 0;
        MPI_Iprobe(MPI_ANY_SOURCE, TAG_END, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        (void) usleep(2000);
    } while (goes_on());
}

static void send_numbered(int count, int *sent)
{
    words[0] = words[count - 1] = (*sent)++;
    MPI_Ssend(words, count, MPI_INT, 1, TAG_DATA, MPI_COMM_WORLD);
}

static void *flush_all(void *unused)
{
    for (;; (void) usleep(1000)) {
        (void) fflush(NULL);
    }
    return unused;
}

static void read_much(long bytes, int readings)
{
    const int file = open("/dev/urandom", O_RDONLY);

    while (goes_on()) {
        CHECK(0 == bytes || read(file, words, bytes) > 0);
        for (int i = 0; i < readings; i++) {
            CHECK(MPI_Wtime() >= 0);
        }
    }
}

static void produce(const char *scene)
{
    int sent = 0;

    if (0 == strcmp(scene, "once")) {
        send_numbered(LONG, &sent);
        send_numbered(1, &sent);
        say_started();
        poll_until_stop();
    } else if (0 == strcmp(scene, "stream")) {
        for (say_started(); goes_on();) {
            send_numbered(MEDIUM, &sent);
        }
    } else if (0 == strcmp(scene, "file")) {
        CHECK(0 == pthread_create(&(pthread_t){0}, NULL, flush_all, NULL));
        say_started();
        read_much(1 << 18, 0);
    } else {
        say_started();
        read_much(0 == strcmp(scene, "clock") ? 0 : 4096, 1000);
    }
    MPI_Send(&sent, 1, MPI_INT, 1, TAG_END, MPI_COMM_WORLD);
}

static void consume(void)
{
    MPI_Status status = {.MPI_TAG = TAG_DATA};

    for (int received = 0; TAG_END != status.MPI_TAG; received++) {
        int count = 0;
        MPI_Recv(words, LONG, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(received == words[0] && received == words[count - 1]);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    CHECK(2 == argc && world_size() >= 2);
    if (0 == world_rank()) {
        produce(argv[1]);
    } else if (1 == world_rank()) {
        consume();
    } else {
        poll_until_stop();
    }
    CHECK(counter("vprotocol_pessimist_events") > 0);
    return MPI_Finalize();
}
