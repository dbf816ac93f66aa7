#include "lib/base/report.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <unistd.h>

#include "lib/base/streams.h"
#include "ompi/mca/common/reprise/compat.h"
#include "ompi/mca/common/reprise/refusal.h"

static void report(const char *format, va_list arguments)
{
    char text[4096];
    (void) vsnprintf(text, sizeof text, format, arguments);

    /* One write, so that ranks do not interleave; fprintf to stderr may make several. */
    const int rank = reprise_world_rank();
    if (rank < 0) {
        (void) dprintf(STDERR_FILENO, "reprise: %s\n", text);
    } else {
        (void) dprintf(STDERR_FILENO, "reprise: rank %d: %s\n", rank, text);
    }
}

void reprise_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
}

/* fflush(NULL) would wait for ever for a thread that is blocked or stopped inside stdio. */
static void flush_free_streams(void)
{
    for (FILE *stream = first_stream(); NULL != stream; stream = next_stream(stream)) {
        if (__fpending(stream) > 0 && 0 == ftrylockfile(stream)) {
            (void) fflush(stream);
            funlockfile(stream);
        }
    }
}

void reprise_fatal(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);

    /* The launcher ends the other ranks when one exits without finalizing. */
    flush_free_streams();
    _exit(1);
}

int reprise_refuse(MPI_Errhandler handler, const char *text)
{
    static const char *_Atomic latest;

    if (NULL == handler || MPI_ERRORS_ARE_FATAL == handler) {
        reprise_fatal("%s", text);
    }
    if (text != atomic_exchange(&latest, text)) {
        reprise_warn("%s The call returns an error.", text);
    }
    return MPI_ERR_UNSUPPORTED_OPERATION;
}
