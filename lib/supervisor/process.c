#include "lib/supervisor/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "lib/base/proc_stat.h"
#include "lib/base/times.h"
#include "lib/log/error.h"
#include "lib/process/fork.h"

void process_tie_to(pid_t keeper)
{
    if (0 != prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != keeper) {
        _exit(1);
    }
}

process_side_t process_fork_for(pid_t keeper, _Atomic pid_t *published)
{
    const pid_t child = process_fork_sibling(published);

    if (0 != child) {
        return child > 0 ? PROCESS_PARENT : PROCESS_FAILED;
    }
    process_tie_to(keeper);
    return PROCESS_CHILD;
}

static char *arguments(size_t *size)
{
    const unsigned long start = reprise_stat_field(STAT_ARGUMENTS_START);
    *size = reprise_stat_field(STAT_ARGUMENTS_END) - start;
    return 0 == start || 0 == *size ? NULL : (char *) start;
}

void process_disguise(const char *name, process_title_t *original)
{
    size_t size = 0;
    char *shown = arguments(&size);

    original->arguments = NULL;
    (void) prctl(PR_GET_NAME, original->name);
    (void) prctl(PR_SET_NAME, name);
    if (NULL != shown) {
        original->arguments = memcpy(log_must_have(malloc(size)), shown, size);
        memset(shown, 0, size);
        (void) snprintf(shown, size, "%s", name);
    }
}

void process_unmask(process_title_t *original)
{
    size_t size = 0;
    char *shown = arguments(&size);

    (void) prctl(PR_SET_NAME, original->name);
    if (NULL != shown && NULL != original->arguments) {
        memcpy(shown, original->arguments, size);
        free(original->arguments);
    }
}

void process_quote(FILE *line, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=./,:@";
    if ('\0' != *word && '\0' == word[strspn(word, plain)]) {
        (void) fprintf(line, " %s", word);
        return;
    }
    (void) fputs(" '", line);
    for (; '\0' != *word; word++) {
        (void) ('\'' == *word ? fputs("'\\''", line) : fputc(*word, line));
    }
    (void) fputc('\'', line);
}

void process_quote_command(FILE *line)
{
    size_t size = 0;
    const char *words = arguments(&size);
    for (size_t at = 0; NULL != words && at < size; at += strlen(words + at) + 1) {
        process_quote(line, words + at);
    }
}

double process_age(void)
{
    return (double) reprise_raw_clock(CLOCK_BOOTTIME) / REPRISE_NANOSECONDS -
           (double) reprise_stat_field(STAT_START_TIME) / (double) sysconf(_SC_CLK_TCK);
}

uint64_t process_now(void)
{
    return (uint64_t) reprise_raw_clock(CLOCK_MONOTONIC) / 1000;
}
