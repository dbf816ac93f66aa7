#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/log/paths.h"
#include "lib/net/endpoint.h"
#include "lib/supervisor/control.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/verb.h"

enum { PATIENCE_SECONDS = 20 };

static const char *directory = "reprise-log";
static const char *rank_text;

static endpoint_t read_endpoint(int rank)
{
    char *path = log_path(directory, rank, LOG_NAME_KEEPER);
    FILE *file = fopen(path, "re");
    endpoint_t endpoint;

    if (NULL == file) {
        die("cannot read %s: %s. Give the directory of a job that is running under `reprise "
            "protect`, and one of its ranks.",
            path, strerror(errno));
    }
    if (1 != fread(&endpoint, sizeof endpoint, 1, file) ||
        endpoint.address_count > ENDPOINT_MOST_ADDRESSES) {
        die("%s is damaged. Use the same version of reprise as the job does.", path);
    }
    (void) fclose(file);
    free(path);
    return endpoint;
}

static bool send_all(int fd, const void *bytes, size_t length)
{
    return send(fd, bytes, length, MSG_NOSIGNAL) == (ssize_t) length;
}

static bool tell_keeper(const endpoint_t *endpoint, int address_index,
                        const control_message_t *message)
{
    const endpoint_address_t address = endpoint_address(endpoint, address_index);
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    const int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    uint8_t answer[ENDPOINT_SECRET_SIZE];

    (void) setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    (void) setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const bool told = 0 == connect(fd, &address.any, sizeof address) &&
                      send_all(fd, endpoint->caller_secret, ENDPOINT_SECRET_SIZE) &&
                      recv(fd, answer, sizeof answer, MSG_WAITALL) == sizeof answer &&
                      endpoint_secrets_match(answer, endpoint->listener_secret) &&
                      send_all(fd, message, control_size(message));
    (void) close(fd);
    return told;
}

static int run(char **operands)
{
    (void) operands;
    if (NULL == rank_text) {
        usage_error("name the rank to kill with --rank.");
    }
    const int rank = (int) option_integer("--rank", rank_text, 0, INT_MAX);
    const control_message_t message = {.kind = CONTROL_KILL, .from = rank, .to = rank};
    endpoint_t endpoint = read_endpoint(rank);

    endpoint_prefer_near_addresses(&endpoint);
    for (int i = 0; i < endpoint.address_count; i++) {
        if (tell_keeper(&endpoint, i, &message)) {
            return 0;
        }
    }
    die("the keeper of rank %d does not answer. If the job is still running, run this on one of "
        "its hosts.",
        rank);
}

const verb_t kill_verb = {
    .name = "kill",
    .summary = "kill one rank of a protected job, to see it come back",
    .description = "Has the keeper of a rank send it SIGKILL. The job must be running under\n"
                   "`reprise protect`, and DIR must be visible from here.\n",
    .examples = "  reprise kill -d log --rank 2\n",
    .options =
        (const option_t[]){
            {.name = "dir",
             .letter = 'd',
             .argument = "DIR",
             .help = "the job's log directory (default: reprise-log)",
             .parameter = "vprotocol_pessimist_dir",
             .value = &directory},
            {.name = "rank", .argument = "RANK", .help = "the rank to kill", .value = &rank_text},
            {0},
        },
    .run = run,
};
