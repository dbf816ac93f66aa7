#include "lib/supervisor/terminal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/supervisor/process.h"

enum { QUIET_US = 2000000 };

static void replace_line(const char *text)
{
    const int terminal = open("/dev/tty", O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);

    if (terminal >= 0) {
        (void) dprintf(terminal, "\r%s\033[K", text);
        (void) close(terminal);
    }
}

void terminal_show(terminal_line_t *line, uint64_t done, uint64_t total)
{
    char text[80];

    if (0 != total && process_now() - line->begun_at >= QUIET_US) {
        (void) snprintf(text, sizeof text, "reprise: %s, %" PRIu64 "%%", line->verb,
                        100 * done / total);
        replace_line(text);
        line->is_shown = true;
    }
}

void terminal_clear(terminal_line_t *line)
{
    if (line->is_shown) {
        line->is_shown = false;
        replace_line("");
    }
}
