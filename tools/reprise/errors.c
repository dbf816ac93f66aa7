#include "tools/reprise/errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* One write, so that the lines of several ranks do not mix. */
static void report(const char *format, va_list arguments)
{
    char text[4096];
    (void) vsnprintf(text, sizeof text, format, arguments);
    (void) dprintf(STDERR_FILENO, "reprise: %s\n", text);
}

void note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
    exit(EXIT_FAILURE);
}
