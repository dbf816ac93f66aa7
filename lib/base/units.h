/* Times, sizes and signals, as people type them in options and MCA parameters.
 *
 * Each parser returns NULL and stores the value, or else returns what the text should have been.
 * That phrase completes REPRISE_UNITS_REFUSAL. */
#pragma once

#include <ctype.h>
#include <locale.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* For the option's name, the parser's phrase and the text. */
#define REPRISE_UNITS_REFUSAL "%s takes %s, not \"%s\"."

enum { REPRISE_LONGEST_SECONDS = 1000000000 };

typedef struct {
    const char *spellings; /* divided by spaces */
    long double factor;
} reprise_unit_t;

/* Moves `*text` past a number that is not negative. The program's locale has no say in its form. */
static inline bool reprise_take_number(const char **text, long double *number)
{
    const char *start = *text + strspn(*text, " ");
    const char *digits = start + ('+' == *start);
    if (!isdigit((unsigned char) *digits) && '.' != *digits) {
        return false;
    }
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t) 0);
    if ((locale_t) 0 == plain) {
        return false;
    }
    char *end = NULL;
    *number = strtold_l(start, &end, plain);
    freelocale(plain);
    *text = end + strspn(end, " ");
    return end != start;
}

/* Moves `*text` past one of the units, which end with {0}, and returns its factor; or else 0. */
static inline long double reprise_take_unit(const char **text, const reprise_unit_t *units)
{
    size_t length = 0;
    while (isalpha((unsigned char) (*text)[length])) {
        length++;
    }
    for (; NULL != units->spellings; units++) {
        for (const char *word = units->spellings; '\0' != *word; word += strspn(word, " ")) {
            const size_t word_length = strcspn(word, " ");
            if (word_length == length && 0 == strncasecmp(word, *text, length)) {
                *text += length;
                *text += strspn(*text, " ");
                return units->factor;
            }
            word += word_length;
        }
    }
    return 0;
}

/* Reads 90, 5m or 1h30m. Units must descend, and only a number on its own may go without one. */
static inline bool reprise_read_time_units(const char *text, long double *seconds)
{
    static const reprise_unit_t units[] = {{"d day days", 86400},
                                           {"h hr hrs hour hours", 3600},
                                           {"m min mins minute minutes", 60},
                                           {"s sec secs second seconds", 1},
                                           {"ms", 1e-3L},
                                           {"us", 1e-6L},
                                           {0}};
    long double previous = 0;

    *seconds = 0;
    do {
        long double number = 0;
        if (!reprise_take_number(&text, &number)) {
            return false;
        }
        const long double factor =
            '\0' == *text && 0 == previous ? 1 : reprise_take_unit(&text, units);
        if (0 == factor || (0 != previous && factor >= previous)) {
            return false;
        }
        *seconds += number * factor;
        previous = factor;
    } while ('\0' != *text);
    return true;
}

/* Reads H:M:S, and Slurm's D-H, D-H:M and D-H:M:S. Returns how many fields there are, or 0. */
static inline int reprise_read_time_fields(const char *text, long double *seconds)
{
    enum { DAYS, HOURS, MINUTES, SECONDS };
    static const int factors[] = {86400, 3600, 60, 1};
    const int first = NULL != strchr(text, '-') ? DAYS : HOURS;

    *seconds = 0;
    for (int field = first; field <= SECONDS; field++) {
        const char *end = text + strspn(text, SECONDS == field ? "0123456789." : "0123456789");
        long double number = 0;
        if (end == text || !reprise_take_number(&text, &number) || text != end ||
            (field > first && number * factors[field] >= factors[field - 1])) {
            return 0;
        }
        *seconds += number * factors[field];
        if ('\0' == *text) {
            return field - first + 1;
        }
        if (*text++ != (DAYS == field ? '-' : ':')) {
            return 0;
        }
    }
    return 0;
}

static inline const char *reprise_parse_time(const char *text, double *seconds)
{
    long double value = 0;

    if (!reprise_read_time_units(text, &value)) {
        const int fields = reprise_read_time_fields(text, &value);
        if (0 == fields) {
            return "a number of seconds, or a time such as 5m, 1.5h, 1h30m, 00:30:00 or 1-12:00:00";
        }
        /* Slurm reads 1:30 as 90 seconds, and LSF as 90 minutes. */
        if (2 == fields && NULL == strchr(text, '-')) {
            return "hours, minutes and seconds in full, such as 01:30:00 or 00:01:30";
        }
    }
    if (value > REPRISE_LONGEST_SECONDS) {
        return "a time of at most 1000000000 seconds";
    }
    *seconds = (double) value;
    return NULL;
}

/* All units are powers of 1024, as in Open MPI and Slurm. A fraction is rounded down to bytes. */
static inline const char *reprise_parse_size(const char *text, size_t *bytes)
{
    static const reprise_unit_t units[] = {{"b byte bytes", 1},      {"k kb ki kib", 0x1p10L},
                                           {"m mb mi mib", 0x1p20L}, {"g gb gi gib", 0x1p30L},
                                           {"t tb ti tib", 0x1p40L}, {0}};
    long double number = 0;
    long double factor = 0;

    if (reprise_take_number(&text, &number)) {
        factor = '\0' == *text ? 1 : reprise_take_unit(&text, units);
    }
    if (0 == factor || '\0' != *text) {
        return "a size such as 500M, 1.5G or 2GiB";
    }
    if (number * factor > (long double) SIZE_MAX) {
        return "a size below 16777216T";
    }
    const size_t whole = (size_t) (number * factor);
    if (1 == factor && (long double) whole != number) {
        return "a whole number of bytes, or a size with its unit such as 1.5G";
    }
    *bytes = whole;
    return NULL;
}

/* Takes the signals that schedulers and people send, by name or number. */
static inline const char *reprise_parse_signal(const char *text, int *signal)
{
    static const struct {
        const char *name;
        int number;
    } known[] = {{"HUP", SIGHUP},   {"INT", SIGINT},   {"QUIT", SIGQUIT}, {"USR1", SIGUSR1},
                 {"USR2", SIGUSR2}, {"TERM", SIGTERM}, {"XCPU", SIGXCPU}, {"PWR", SIGPWR}};
    const char *name = 0 == strncasecmp(text, "SIG", 3) ? text + 3 : text;
    char *end = NULL;
    const long number = strtol(text, &end, 10);

    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (0 == strcasecmp(name, known[i].name) || ('\0' == *end && number == known[i].number)) {
            *signal = known[i].number;
            return NULL;
        }
    }
    return "one of the signals USR1, USR2, TERM, INT, HUP, QUIT, XCPU and PWR";
}
