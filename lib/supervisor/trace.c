#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "lib/base/report.h"
#include "lib/supervisor/supervisor.h"

void supervisor_trace(const protected_rank_t *self, trace_level_t level, const char *format, ...)
{
    if (self->verbosity < (int) level) {
        return;
    }
    const int program_errno = errno;
    char text[256];
    va_list arguments;

    va_start(arguments, format);
    (void) vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    reprise_warn("trace: %s", text);
    errno = program_errno;
}
