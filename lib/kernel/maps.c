/* Reads the kernel's list of this process's mappings. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "lib/kernel/memory.h"
#include "lib/kernel/state.h"

static maps_line_t parse(char *text)
{
    maps_line_t line;
    char *rest = text;

    text[strcspn(text, "\n")] = '\0';
    line.start = strtoull(rest, &rest, 16);
    line.size = strtoull(rest + 1, &rest, 16) - line.start;
    const char *access = rest + 1;
    line.protection = ('r' == access[0] ? PROT_READ : 0) | ('w' == access[1] ? PROT_WRITE : 0) |
                      ('x' == access[2] ? PROT_EXEC : 0);
    line.is_shared = 's' == access[3];
    line.offset = strtoull(access + strlen("rwxs"), &rest, 16);
    line.device = strtoull(rest, &rest, 16) << 32;
    line.device |= strtoull(rest + 1, &rest, 16);
    line.inode = strtoull(rest, &rest, 10);
    line.path = rest + strspn(rest, " ");
    return line;
}

void maps_visit(void (*visit)(maps_line_t line, void *context), void *context)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *text = NULL;
    size_t room = 0;

    if (NULL == maps) {
        log_stop("cannot read /proc/self/maps: %s. See that /proc is mounted.", strerror(errno));
    }
    while (getline(&text, &room, maps) > 0) {
        visit(parse(text), context);
    }
    free(text);
    (void) fclose(maps);
}
