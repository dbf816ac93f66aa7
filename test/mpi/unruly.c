/* unruly SCENE [TWIST]: small programs that a recording must cope with, refuse or tell apart. A
 * twist makes a replay depart from a recording that was made without it. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/check.h"

enum { TAG = 7 };

static int rank, size;
static const char *twist = "";
static char *program;

static bool twisted(const char *name)
{
    return 0 == strcmp(twist, name);
}

/* Rank 0 prints the order in which the others reach it. */
static void gather_by_chance(void)
{
    for (int i = 1; 0 == rank && i < size; i++) {
        MPI_Status status;
        MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &status);
        printf("heard from %d\n", status.MPI_SOURCE);
    }
    if (0 != rank) {
        usleep((useconds_t) getpid() * 7919 % 3000);
        MPI_Send(NULL, 0, MPI_INT, 0, TAG, MPI_COMM_WORLD);
    }
    (void) fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void expect_empty_statuses(MPI_Request request)
{
    const MPI_Status stale = {.MPI_SOURCE = 1, .MPI_TAG = TAG, .MPI_ERROR = MPI_ERR_OTHER};
    MPI_Status statuses[] = {stale, stale, stale};
    int index = 0;
    int flag = 0;
    MPI_Request_get_status(request, &flag, &statuses[0]);
    MPI_Testany(1, &request, &index, &flag, &statuses[1]);
    MPI_Waitany(1, &request, &index, &statuses[2]);
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++) {
        CHECK(MPI_ANY_SOURCE == statuses[i].MPI_SOURCE && MPI_ANY_TAG == statuses[i].MPI_TAG);
        CHECK(MPI_SUCCESS == statuses[i].MPI_ERROR);
    }
}

static void empty_statuses(void)
{
    MPI_Request inactive = MPI_REQUEST_NULL;
    MPI_Recv_init(NULL, 0, MPI_INT, 0, TAG, MPI_COMM_WORLD, &inactive);
    expect_empty_statuses(inactive);
    expect_empty_statuses(MPI_REQUEST_NULL);
    MPI_Request_free(&inactive);
}

static void plain(void)
{
    int words[2] = {twisted("content"), 0};
    MPI_Request request = MPI_REQUEST_NULL;
    gather_by_chance();

    for (int i = 0; i < 3 && 1 == rank; i++) {
        MPI_Send(words, twisted("length") ? 2 : 1, MPI_INT, 0, TAG, MPI_COMM_WORLD);
    }
    for (int i = 0; i < 3 && 0 == rank; i++) {
        MPI_Recv(words, 2, MPI_INT, 1, twisted("tag") ? TAG + 1 : TAG, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    }
    if (twisted("clock")) {
        CHECK(time(NULL) > 0);
    }
    if (1 == rank && twisted("early")) {
        return;
    }
    MPI_Ibarrier(1 == rank && twisted("collective") ? MPI_COMM_SELF : MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(MPI_Wtime() >= 0);
}

/* Rank 1 ends as the twist says, or lives on. */
static void crash(void)
{
    gather_by_chance();
    if (1 == rank && twisted("segv")) {
        (void) raise(SIGSEGV);
    } else if (1 == rank && twisted("kill")) {
        (void) raise(SIGKILL);
    } else if (1 == rank && twisted("abort")) {
        MPI_Abort(MPI_COMM_WORLD, 42);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d lived on\n", rank);
}

static void many_wildcards(void)
{
    enum { MESSAGES = 30000 };
    for (int i = 0; 0 == rank && i < MESSAGES * (size - 1); i++) {
        MPI_Status status;
        MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        MPI_Send(NULL, 0, MPI_INT, status.MPI_SOURCE, TAG, MPI_COMM_WORLD);
    }
    for (int i = 0; 0 != rank && i < MESSAGES; i++) {
        MPI_Sendrecv(NULL, 0, MPI_INT, 0, TAG, NULL, 0, MPI_INT, 0, TAG, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
}

static void polls(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int flag = 0;
    MPI_Irecv(NULL, 0, MPI_INT, rank, TAG, MPI_COMM_WORLD, &request);
    for (long left = strtol(twist, NULL, 10); left > 0; left--) {
        if (0 == left % 3) {
            MPI_Iprobe(MPI_ANY_SOURCE, (int) (left % 5), MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        } else {
            MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        }
        CHECK(!flag);
    }
    MPI_Send(NULL, 0, MPI_INT, rank, TAG, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Legal only where the PML buffers the first message, as pml/custom does and ob1 does not. */
static void buffered(void)
{
    static char block[32 << 10];
    for (int tag = 0; tag < 2; tag++) {
        if (0 == rank) {
            MPI_Send(block, sizeof block, MPI_BYTE, 1, tag, MPI_COMM_WORLD);
        } else {
            MPI_Recv(block, sizeof block, MPI_BYTE, 0, 1 - tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
}

/* The second send finds room only once the first has been received. */
static void full_buffer(void)
{
    enum { SIZE = 16 << 20 };
    static char block[SIZE];
    static char space[SIZE + SIZE / 2];
    int refusals = 0;

    if (0 != rank) {
        usleep(twisted("prompt") ? 0 : 300000);
        MPI_Recv(block, SIZE, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(block, SIZE, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Buffer_attach(space, sizeof space);
    for (int sent = 0; sent < 2;) {
        const bool is_sent =
            MPI_SUCCESS == MPI_Bsend(block, SIZE, MPI_BYTE, 1, TAG, MPI_COMM_WORLD);
        sent += is_sent;
        refusals += !is_sent;
        usleep(1000);
    }
    MPI_Buffer_detach((void *) &(void *){NULL}, &(int){0});
    printf("refused %d times\n", refusals);
}

/* Strides that are no multiple of the element, which Open MPI's own packing gets wrong. */
static void odd_strides(void)
{
    enum { BLOCKS = 100, GAP = 8 };
    static unsigned char bytes[BLOCKS * 64];
    const MPI_Datatype elements[] = {MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX};
    for (int kind = 0; kind < 2; kind++) {
        MPI_Datatype layout = MPI_DATATYPE_NULL;
        int width = 0;
        MPI_Type_size(elements[kind], &width);
        MPI_Type_create_hvector(BLOCKS, 1, width + GAP, elements[kind], &layout);
        MPI_Type_commit(&layout);
        if (0 == rank) {
            for (size_t i = 0; i < sizeof bytes; i++) {
                bytes[i] = (unsigned char) i;
            }
            MPI_Send(bytes, 1, layout, 1, TAG, MPI_COMM_WORLD);
        } else {
            MPI_Recv(bytes, BLOCKS, elements[kind], 0, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (int i = 0; i < BLOCKS * width; i++) {
                CHECK(bytes[i] == (unsigned char) (i + i / width * GAP));
            }
        }
        MPI_Type_free(&layout);
    }
}

/* Two receives complete only after the first one's failure has been reported. */
static void failed_wait(void)
{
    int words[4] = {0};
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int tag = 0; tag < 4; tag++) {
        MPI_Irecv(&words[tag], 1, MPI_INT, rank, tag, MPI_COMM_WORLD, &requests[tag]);
    }
    MPI_Send((int[]){1, 2}, 2, MPI_INT, rank, 0, MPI_COMM_WORLD);
    MPI_Send(&size, 1, MPI_INT, rank, 2, MPI_COMM_WORLD);

    CHECK(MPI_ERR_IN_STATUS == MPI_Waitall(4, requests, statuses));
    CHECK(MPI_ERR_TRUNCATE == statuses[0].MPI_ERROR && MPI_ERR_PENDING == statuses[1].MPI_ERROR);
    CHECK(MPI_SUCCESS == statuses[2].MPI_ERROR && MPI_REQUEST_NULL == requests[2]);
    CHECK(MPI_ERR_PENDING == statuses[3].MPI_ERROR);
    if (twisted("kill")) {
        (void) raise(SIGKILL);
    }
    for (int tag = 1; tag < 4; tag += 2) {
        MPI_Send(&size, 1, MPI_INT, rank, tag, MPI_COMM_WORLD);
        CHECK(MPI_SUCCESS == MPI_Wait(&requests[tag], MPI_STATUS_IGNORE) && size == words[tag]);
    }
}

static void flood(void)
{
    static char block[100 << 10];
    for (int i = 0; i < 400; i++) {
        MPI_Bcast(block, sizeof block, MPI_BYTE, 0, MPI_COMM_WORLD);
    }
}

/* The logger holds on to freed communicators, but their ids must come free again. */
static void many_communicators(void)
{
    int highest = 0;
    for (int i = 0; i < 300; i++) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Request request = MPI_REQUEST_NULL;
        if (twisted("idup")) {
            MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        }
        highest = MPI_Comm_c2f(comm) > highest ? MPI_Comm_c2f(comm) : highest;
        MPI_Comm_free(&comm);
    }
    CHECK(highest < 10);
}

/* The log must survive the child's clock readings and exit handlers, and a change of directory. */
static void child_process(void)
{
    CHECK(0 == chdir("/"));
    (void) fflush(stdout);
    const pid_t child = fork();
    if (0 == child) {
        exit(time(NULL) > 0 ? 3 : 0);
    }
    CHECK(child == waitpid(child, NULL, 0));
    printf("rank %d at %.9f\n", rank, MPI_Wtime());
    gather_by_chance();
}

static void ignore_signal(int signal)
{
    (void) signal;
}

/* Python's Ctrl-C relies on its handler's interrupting a system call. */
static void interruption(void)
{
    struct sigaction loggers;
    CHECK(0 == sigaction(SIGINT, NULL, &loggers));
    CHECK(0 == (loggers.sa_flags & SA_RESTART) && 0 == raise(SIGINT));
}

static void processor_name(void)
{
    char name[MPI_MAX_PROCESSOR_NAME];
    int length = 0;
    MPI_Get_processor_name(name, &length);
    CHECK((size_t) length == strlen(name));
    printf("on %s\n", name);
}

static void shared_window(void)
{
    void *base = NULL;
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
}

static void allocated_window(void)
{
    void *base = NULL;
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    CHECK(counter("osc_pt2pt_windows") > 0);
    MPI_Win_free(&window);
}

static void file(void)
{
    MPI_File handle = MPI_FILE_NULL;
    int found = -1;
    CHECK(MPI_SUCCESS == MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR,
                                       MPI_INFO_NULL, &handle));
    MPI_File_write_at_all(handle, rank * (MPI_Offset) sizeof rank, &rank, 1, MPI_INT,
                          MPI_STATUS_IGNORE);
    MPI_File_read_at_all(handle, rank * (MPI_Offset) sizeof rank, &found, 1, MPI_INT,
                         MPI_STATUS_IGNORE);
    CHECK(found == rank);
    MPI_File_close(&handle);
}

/* Calls in which Open MPI would send names, or send from inside progress. */
static void constructions(void)
{
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Group everyone = MPI_GROUP_NULL;
    int peers = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, TAG, &comm);
    MPI_Allreduce(&(int){1 << rank}, &peers, 1, MPI_INT, MPI_SUM, comm);
    CHECK(peers == ((0xaaaa >> rank % 2) & ((1 << size) - 1)));

    /* As a library that is loaded later finds it. */
    __typeof__(MPI_Comm_create_group) *create = dlsym(RTLD_DEFAULT, "MPI_Comm_create_group");
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    const unsigned long long receives = counter("vprotocol_pessimist_receives");
    create(MPI_COMM_WORLD, everyone, TAG, &comm);
    MPI_Comm_create_group(MPI_COMM_WORLD, everyone, TAG, &comm);
    CHECK(receives == counter("vprotocol_pessimist_receives"));
    MPI_Group_free(&everyone);
    file();
    printf("rank %d: %llu receives\n", rank,
           (unsigned long long) counter("vprotocol_pessimist_receives"));
}

static void spawn(void)
{
    MPI_Comm children = MPI_COMM_NULL;
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                   MPI_ERRCODES_IGNORE);
}

static void *gather_in_thread(void *unused)
{
    gather_by_chance();
    return unused;
}

static void threads(void)
{
    pthread_t thread;
    CHECK(0 == pthread_create(&thread, NULL, gather_in_thread, NULL));
    CHECK(0 == pthread_join(thread, NULL));
    gather_by_chance();
}

static void *hold_stdin(void *unused)
{
    flockfile(stdin);
    return unused;
}

/* As if a thread were waiting in fgets. */
static void have_stdin_held(void)
{
    pthread_t thread;
    CHECK(0 == pthread_create(&thread, NULL, hold_stdin, NULL));
    CHECK(0 == pthread_join(thread, NULL));
}

/* Until the test removes the file. */
static void linger(void)
{
    FILE *sign = fopen("lingering", "w");
    CHECK(NULL != sign && 0 == fclose(sign));
    while (0 == access("lingering", F_OK)) {
        usleep(10000);
    }
}

static const struct {
    const char *name;
    void (*play)(void);
} scenes[] = {
    {"plain", plain},
    {"crash", crash},
    {"wildcards", many_wildcards},
    {"polls", polls},
    {"empty-status", empty_statuses},
    {"buffered", buffered},
    {"full-buffer", full_buffer},
    {"strides", odd_strides},
    {"failed-wait", failed_wait},
    {"flood", flood},
    {"communicators", many_communicators},
    {"child", child_process},
    {"interruption", interruption},
    {"name", processor_name},
    {"shared-window", shared_window},
    {"window", allocated_window},
    {"file", file},
    {"constructions", constructions},
    {"spawn", spawn},
    {"threads", threads},
};

int main(int argc, char **argv)
{
    const char *scene = argc > 1 ? argv[1] : "";
    int provided = 0;
    if (0 == strcmp(scene, "interruption")) {
        CHECK(0 == sigaction(SIGINT, &(struct sigaction){.sa_handler = ignore_signal}, NULL));
    }
    MPI_Init_thread(&argc, &argv,
                    0 == strcmp(scene, "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    rank = world_rank();
    size = world_size();
    program = argv[0];
    twist = argc > 2 ? argv[2] : "";

    size_t index = 0;
    while (0 != strcmp(scenes[index].name, scene)) {
        CHECK(++index < sizeof scenes / sizeof *scenes);
    }
    if (twisted("held-stdin")) {
        have_stdin_held();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    scenes[index].play();
    CHECK(counter("vprotocol_pessimist_events") > 0);
    MPI_Finalize();
    if (twisted("linger") && 0 == rank) {
        linger();
    }
    return 0;
}
