/* In a rank that is restored from an image, PMIx believes in a launcher that has gone, and would
 * wait for its answers for ever. So the calls that need one are replaced. */
#include "ompi_config.h"

#include "ompi/mca/vprotocol/pessimist/host/runtime.h"

#include <dirent.h>
#include <dlfcn.h>
#include <netdb.h>
#include <pmix.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "opal/constants.h"

#include "lib/base/report.h"
#include "lib/supervisor/exchange.h"
#include "ompi/mca/common/reprise/compat_help.h"
#include "ompi/mca/common/reprise/contract.h"
#include "ompi/mca/common/reprise/patch.h"

static int exchange = -1;

/* The new launcher ends the other ranks when one exits without finalizing. */
static _Noreturn void abort_job(int status, const char *message)
{
    if (NULL != message && '\0' != *message && 0 != strcmp(message, "N/A")) {
        reprise_warn("%s", message);
    }
    _exit(status);
}

static pmix_status_t refuse(void)
{
    return PMIX_ERR_UNREACH;
}

static int show_help_here(const char *file, const char *topic, int want_header, ...)
{
    va_list arguments;

    va_start(arguments, want_header);
    char *text = opal_show_help_vstring(file, topic, want_header, arguments);
    va_end(arguments);
    if (NULL != text) {
        (void) dprintf(STDERR_FILENO, "%s", text);
    }
    free(text);
    return OPAL_SUCCESS;
}

static void replace_requests(void)
{
    static const char *const requests[] = {
        "PMIx_Publish",     "PMIx_Publish_nb",    "PMIx_Lookup", "PMIx_Lookup_nb",
        "PMIx_Unpublish",   "PMIx_Unpublish_nb",  "PMIx_Fence",  "PMIx_Fence_nb",
        "PMIx_Query_info",  "PMIx_Query_info_nb", "PMIx_Log",    "PMIx_Log_nb",
        "PMIx_Job_control", "PMIx_Job_control_nb"};

    reprise_replace_show_help(show_help_here);
    (void) reprise_patch((void *) PMIx_Abort, (reprise_function_t *) abort_job);
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
        void *request = dlsym(RTLD_NEXT, requests[i]);
        if (NULL != request) {
            (void) reprise_patch(request, (reprise_function_t *) refuse);
        }
    }
}

void launcher_change(int socket)
{
    if (exchange < 0) {
        replace_requests();
    }
    exchange = socket;
}

void launcher_await_all(int size)
{
    const uint32_t length = 1;
    char *all = reprise_must_have(calloc((size_t) size, length));

    if (exchange_send(exchange, &length, sizeof length) && exchange_send(exchange, all, length)) {
        while (poll(&(struct pollfd){.fd = exchange, .events = POLLIN}, 1, 0) <= 0) {
            reprise_wait_turn();
        }
        (void) exchange_receive(exchange, all, (size_t) size * length);
    }
    free(all);
}

static bool leads_to_port(int fd, const char *port)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    char own[NI_MAXSERV];

    return 0 == getpeername(fd, (struct sockaddr *) &peer, &size) &&
           0 == getnameinfo((struct sockaddr *) &peer, size, NULL, 0, own, sizeof own,
                            NI_NUMERICSERV) &&
           0 == strcmp(own, port);
}

/* PMIx does not show its descriptor, but its server's address ends with the port. */
int launcher_find_socket(void)
{
    const char *server = getenv("PMIX_SERVER_URI2");
    const char *colon = NULL == server ? NULL : strrchr(server, ':');
    DIR *descriptors = exchange >= 0 || NULL == colon ? NULL : opendir("/proc/self/fd");
    int found = -1;

    if (NULL == descriptors) {
        return -1;
    }
    for (const struct dirent *entry; found < 0 && NULL != (entry = readdir(descriptors));) {
        const int fd = (int) strtol(entry->d_name, NULL, 10);
        found = leads_to_port(fd, colon + 1) ? fd : -1;
    }
    (void) closedir(descriptors);
    return found;
}

void launcher_take_leave(void)
{
    if (exchange < 0) {
        host_finalize_pmix();
    } else {
        exchange_take_leave(exchange);
    }
}
