#pragma once

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
typedef enum {
    STAT_START_TIME = 22,
    STAT_ARGUMENTS_START = 48,
    STAT_ARGUMENTS_END = 49
} stat_field_t;

/* This process's, or 0 if it cannot be read. */
static inline unsigned long reprise_stat_field(stat_field_t field)
{
    char text[2048] = "";
    const int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return 0;
    }
    const ssize_t length = read(fd, text, sizeof text - 1);
    (void) close(fd);

    /* The second field is the name, which may hold spaces. */
    const char *cursor = length > 0 ? strrchr(text, ')') : NULL;
    for (unsigned passed = 2; NULL != cursor && passed < field; passed++) {
        cursor = strchr(cursor + 1, ' ');
    }
    return NULL == cursor ? 0 : strtoul(cursor, NULL, 10);
}
