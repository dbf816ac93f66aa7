#include "tools/reprise/keepers.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/log/paths.h"
#include "lib/net/endpoint.h"
#include "lib/supervisor/exchange.h"
#include "tools/reprise/errors.h"

/* A resume waits this long for each address of a host that has been lost. */
enum { PATIENCE_SECONDS = 20, BRIEF_SECONDS = 2 };

static bool read_endpoint(const char *directory, int rank, endpoint_t *endpoint, log_error_t *error)
{
    char *path = log_path(directory, rank, LOG_NAME_KEEPER);
    FILE *file = fopen(path, "re");
    bool is_read = false;

    if (NULL == file) {
        (void) log_refuse(error, LOG_MISSING,
                          "cannot read %s: %s. Give the directory of a job that is running under "
                          "`reprise protect`, and one of its ranks.",
                          path, strerror(errno));
    } else {
        is_read =
            (1 == fread(endpoint, sizeof *endpoint, 1, file) &&
             endpoint->address_count <= ENDPOINT_MOST_ADDRESSES) ||
            log_refuse(error, LOG_DAMAGED,
                       "%s is damaged. Use the same version of reprise as the job does.", path);
        (void) fclose(file);
    }
    free(path);
    return is_read;
}

/* Returns -1 if no address answers. */
static int connect_to(endpoint_t *endpoint, time_t seconds)
{
    const struct timeval patience = {.tv_sec = seconds};
    uint8_t answer[ENDPOINT_SECRET_SIZE];

    endpoint_prefer_near_addresses(endpoint);
    for (int i = 0; i < endpoint->address_count; i++) {
        const endpoint_address_t address = endpoint_address(endpoint, i);
        const int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        (void) setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        (void) setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        if (0 == connect(fd, &address.any, sizeof address) &&
            exchange_send(fd, endpoint->caller_secret, ENDPOINT_SECRET_SIZE) &&
            exchange_receive(fd, answer, sizeof answer) &&
            endpoint_secrets_match(answer, endpoint->listener_secret)) {
            /* A keeper that is busy with a slow disk is worth waiting for. */
            (void) setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0}, sizeof patience);
            return fd;
        }
        (void) close(fd);
    }
    return -1;
}

int keeper_call(const char *directory, int rank)
{
    endpoint_t endpoint;
    log_error_t error;

    if (!read_endpoint(directory, rank, &endpoint, &error)) {
        die("%s", error.text);
    }
    const int fd = connect_to(&endpoint, PATIENCE_SECONDS);
    if (fd < 0) {
        die("the keeper of rank %d does not answer. If the job is still running, run this on one "
            "of its hosts.",
            rank);
    }
    return fd;
}

bool keeper_answers(const char *directory, int rank)
{
    endpoint_t endpoint;
    const int fd = read_endpoint(directory, rank, &endpoint, &(log_error_t){0})
                       ? connect_to(&endpoint, BRIEF_SECONDS)
                       : -1;

    return fd >= 0 && 0 == close(fd);
}
