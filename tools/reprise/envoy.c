#include "tools/reprise/envoy.h"

#include <pmix.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/supervisor/exchange.h"
#include "lib/supervisor/process.h"
#include "lib/supervisor/terminal.h"
#include "tools/reprise/errors.h"

typedef struct {
    envoy_t envoy;
    pmix_proc_t self;
    bool has_launcher;
    unsigned exchanges;
    terminal_line_t line;
} server_t;

/* The rank's first process, or 0 once it has taken its leave. */
static _Atomic pid_t tied_rank;

static void require(pmix_status_t status)
{
    if (PMIX_SUCCESS != status) {
        die("cannot reach the other ranks through PMIx: %s. Start the job with mpirun, or with "
            "srun --mpi=pmix.",
            PMIx_Error_string(status));
    }
}

/* The caller releases it. */
static pmix_value_t *fetch(const server_t *server, pmix_rank_t rank, const char *key)
{
    pmix_proc_t owner = server->self;
    pmix_value_t *value = NULL;

    owner.rank = rank;
    require(PMIx_Get(&owner, key, NULL, 0, &value));
    return value;
}

static int32_t fetch_count(const server_t *server, const char *key)
{
    pmix_value_t *value = fetch(server, PMIX_RANK_WILDCARD, key);
    const int32_t count = (int32_t) value->data.uint32;

    PMIX_VALUE_RELEASE(value);
    return count;
}

static void end_rank(size_t handler, pmix_status_t event, const pmix_proc_t *source,
                     pmix_info_t details[], size_t detail_count, pmix_info_t *results,
                     size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *context)
{
    const pid_t rank = tied_rank;

    (void) handler, (void) event, (void) source;
    (void) details, (void) detail_count, (void) results, (void) result_count;
    if (0 != rank) {
        (void) kill(rank, SIGKILL);
    }
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

/* Open MPI ends a rank that loses its launcher, but a restored rank's never hears of that. */
static void tie_to_launcher(pid_t rank)
{
    /* The versions of PMIx differ in what they call it. */
    static pmix_status_t losses[] = {
#ifdef PMIX_ERR_LOST_CONNECTION
        PMIX_ERR_LOST_CONNECTION,
#endif
        PMIX_ERR_LOST_CONNECTION_TO_SERVER, PMIX_ERR_UNREACH};

    tied_rank = rank;
    (void) PMIx_Register_event_handler(losses, sizeof losses / sizeof *losses, NULL, 0, end_rank,
                                       NULL, NULL);
}

static bool answer(server_t *server, char *own, uint32_t size)
{
    const pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
                                 .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_value_t offer = {.type = PMIX_BYTE_OBJECT, .data.bo = {own, size}};
    pmix_key_t key;
    bool is_heard = true;

    if (1 == server->envoy.place.size) {
        return exchange_send(server->envoy.socket, own, size);
    }
    (void) snprintf(key, sizeof key, "reprise.exchange.%u", server->exchanges++);
    require(PMIx_Put(PMIX_GLOBAL, key, &offer));
    require(PMIx_Commit());
    require(PMIx_Fence(NULL, 0, &collect, 1));
    for (int rank = 0; is_heard && rank < server->envoy.place.size; rank++) {
        pmix_value_t *value = fetch(server, (pmix_rank_t) rank, key);
        is_heard = size == value->data.bo.size &&
                   exchange_send(server->envoy.socket, value->data.bo.bytes, size);
        PMIX_VALUE_RELEASE(value);
    }
    return is_heard;
}

static void show_progress_until_asked(server_t *server)
{
    enum { TURN_MILLISECONDS = 250 };
    image_progress_t *progress = server->envoy.progress;
    struct pollfd request = {.fd = server->envoy.socket, .events = POLLIN};

    while (0 == poll(&request, 1, TURN_MILLISECONDS) && 0 != progress->total) {
        terminal_show(&server->line, progress->done, progress->total);
    }
    terminal_clear(&server->line);
}

static _Noreturn void serve(server_t *server)
{
    const int socket = server->envoy.socket;

    for (uint32_t size = 0;;) {
        if (0 == server->envoy.place.rank) {
            show_progress_until_asked(server);
        }
        /* The launcher must see that the rank has not finalized, and end the others. */
        if (!exchange_receive(socket, &size, sizeof size)) {
            _exit(EXIT_FAILURE);
        }
        if (0 == size) {
            tied_rank = 0;
            (void) (server->has_launcher && PMIx_Finalize(NULL, 0));
            _exit(EXIT_SUCCESS);
        }
        char *own = must_have(malloc(size));
        if (!exchange_receive(socket, own, size)) {
            _exit(EXIT_FAILURE);
        }
        server->envoy.progress->total = 0;
        if (!answer(server, own, size)) {
            _exit(EXIT_FAILURE);
        }
        free(own);
    }
}

static _Noreturn void become_envoy(envoy_t envoy, pid_t parent)
{
    server_t server = {.envoy = envoy,
                       .has_launcher = NULL != getenv("PMIX_RANK"),
                       .line = {.verb = "restoring", .begun_at = process_now()}};
    process_title_t title;
    sigset_t all;

    (void) sigfillset(&all);
    (void) sigprocmask(SIG_SETMASK, &all, NULL);
    process_tie_to(parent);
    process_disguise("reprise-envoy", &title);
    server.envoy.place = (launch_place_t){0, 1, 1};
    if (server.has_launcher) {
        require(PMIx_Init(&server.self, NULL, 0));
        tie_to_launcher(parent);
        server.envoy.place =
            (launch_place_t){(int32_t) server.self.rank, fetch_count(&server, PMIX_JOB_SIZE),
                             fetch_count(&server, PMIX_LOCAL_SIZE)};
    }
    (void) exchange_send(envoy.socket, &server.envoy.place, sizeof server.envoy.place);
    serve(&server);
}

envoy_t envoy_start(void)
{
    const pid_t parent = getpid();
    envoy_t envoy = {.progress = mmap(NULL, sizeof *envoy.progress, PROT_READ | PROT_WRITE,
                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    int ends[2];
    pid_t child = -1;

    if (MAP_FAILED == envoy.progress ||
        0 != socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (child = fork()) < 0) {
        die("cannot start a process: %s. Check the limits that `ulimit -a` shows.",
            strerror(errno));
    }
    envoy.socket = ends[0 == child];
    (void) close(ends[0 != child]);
    if (0 == child) {
        become_envoy(envoy, parent);
    }
    /* It has said why. */
    if (!exchange_receive(envoy.socket, &envoy.place, sizeof envoy.place)) {
        exit(EXIT_FAILURE);
    }
    return envoy;
}

void *envoy_gather(const envoy_t *envoy, const void *own, uint32_t size)
{
    void *all = must_have(calloc((size_t) envoy->place.size, size));

    if (!exchange_gather(envoy->socket, own, size, all, envoy->place.size)) {
        die("has lost the other ranks before they could resume. Start the job again.");
    }
    return all;
}
