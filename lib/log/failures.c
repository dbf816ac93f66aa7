#include "lib/log/failures.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/log/ownership.h"

#define COLUMN(field) #field, offsetof(failure_t, field)

static const struct {
    const char *name;
    size_t offset;
} columns[] = {
    {COLUMN(time_us)},        {COLUMN(signal)},     {COLUMN(event)},
    {COLUMN(snapshot_event)}, {COLUMN(snapshots)},  {COLUMN(detect_us)},
    {COLUMN(restart_us)},     {COLUMN(recover_us)}, {COLUMN(events_replayed)},
    {COLUMN(bytes_resent)},
};

enum { COLUMN_COUNT = sizeof columns / sizeof *columns, LINE_SIZE = 4096 };

static void write_cell(FILE *file, const failure_t *failure, int column)
{
    uint64_t value = 0;
    memcpy(&value, (const char *) failure + columns[column].offset, sizeof value);
    (void) (FAILURE_UNKNOWN == value ? fputs("-", file) : fprintf(file, "%" PRIu64, value));
}

typedef struct {
    const failure_t *failures;
    size_t count;
} table_t;

static bool write_table(FILE *file, const void *context)
{
    const table_t *table = context;

    for (size_t line = 0; line <= table->count; line++) {
        for (int column = 0; column < COLUMN_COUNT; column++) {
            if (0 == line) {
                (void) fputs(columns[column].name, file);
            } else {
                write_cell(file, &table->failures[line - 1], column);
            }
            (void) fputc(column + 1 < COLUMN_COUNT ? '\t' : '\n', file);
        }
    }
    return 0 == ferror(file);
}

bool failures_write(const char *directory, int rank, const failure_t *failures, size_t count)
{
    char *path = log_path(directory, rank, LOG_NAME_FAILURES);
    const int cause = log_may_replace(directory, rank, LOG_NAME_FAILURES, 0)
                          ? log_replace_file(path, write_table, &(table_t){failures, count})
                          : EEXIST;
    free(path);
    errno = cause;
    return 0 == cause;
}

static bool parse_cell(const char *name, const char *cell, failure_t *failure)
{
    for (int column = 0; column < COLUMN_COUNT; column++) {
        if (0 == strcmp(name, columns[column].name) && 0 != strcmp(cell, "-")) {
            char *end = NULL;
            const uint64_t value = strtoull(cell, &end, 10);
            memcpy((char *) failure + columns[column].offset, &value, sizeof value);
            return end != cell && '\0' == *end;
        }
    }
    return true;
}

static bool parse_line(const char *heading, char *cells, failure_t *failure)
{
    char copy[LINE_SIZE];
    char *names = memcpy(copy, heading, sizeof copy);

    memset(failure, 0xff, sizeof *failure);
    while (NULL != names && NULL != cells) {
        if (!parse_cell(strsep(&names, "\t\n"), strsep(&cells, "\t\n"), failure)) {
            return false;
        }
    }
    return NULL == names && NULL == cells;
}

bool failures_read(const char *directory, int rank, failure_t **failures, size_t *count)
{
    char heading[LINE_SIZE] = "";
    char line[LINE_SIZE];
    char *path = log_path(directory, rank, LOG_NAME_FAILURES);

    *failures = NULL;
    *count = 0;
    FILE *file = fopen(path, "re");
    free(path);
    if (NULL == file) {
        return ENOENT == errno;
    }

    bool whole = NULL != fgets(heading, sizeof heading, file);
    while (whole && NULL != fgets(line, sizeof line, file)) {
        failure_t *longer = reallocarray(*failures, *count + 1, sizeof *longer);
        *failures = NULL == longer ? *failures : longer;
        whole = NULL != longer && parse_line(heading, line, &longer[*count]);
        *count += whole;
    }
    (void) fclose(file);
    errno = whole ? 0 : EBADMSG;
    return whole;
}
