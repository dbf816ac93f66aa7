#include "lib/supervisor/faults.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static bool take_word(const char **text, const char *word)
{
    const bool present = 0 == strncmp(*text, word, strlen(word));
    *text += present ? strlen(word) : 0;
    return present;
}

static bool take_number(const char **text, uint64_t *number)
{
    char *end = NULL;
    if (!isdigit((unsigned char) **text)) {
        return false;
    }
    *number = strtoull(*text, &end, 10);
    *text = end;
    return *number < FAULT_AFTER_FINALIZE;
}

static bool take_item(const char **list, uint64_t *rank, uint64_t *moment)
{
    if (!take_number(list, rank) || !take_word(list, ":")) {
        return false;
    }
    if (take_word(list, "snapshot")) {
        *moment = FAULT_IN_SNAPSHOT;
    } else if (take_word(list, "finalize")) {
        *moment = FAULT_IN_FINALIZE;
    } else if (take_word(list, "exit")) {
        *moment = FAULT_AFTER_FINALIZE;
    } else if (!take_number(list, moment)) {
        return false;
    }
    return '\0' == **list || take_word(list, ",");
}

bool faults_list_is_valid(const char *list, int size)
{
    uint64_t rank = 0;
    uint64_t moment = 0;

    while (NULL != list && '\0' != *list) {
        if (!take_item(&list, &rank, &moment) || rank >= (uint64_t) size) {
            return false;
        }
    }
    return true;
}

uint64_t faults_next(const faults_t *faults, int rank, uint64_t passed)
{
    uint64_t victim = 0;
    uint64_t moment = 0;
    uint64_t seen = 0;

    for (const char *list = faults->list; NULL != list && take_item(&list, &victim, &moment);) {
        if (victim == (uint64_t) rank && seen++ == passed) {
            return moment;
        }
    }
    if (0 == faults->mean_events) {
        return FAULT_NEVER;
    }
    double draws = 0;
    for (uint64_t index = seen; index <= passed; index++) {
        draws += faults_draw(faults->seed, rank, index);
    }
    return (uint64_t) fmin(draws * (double) faults->mean_events, 0x1p62);
}

double faults_draw(uint64_t seed, int rank, uint64_t index)
{
    const uint64_t key[] = {(uint64_t) rank, index};
    const double uniform = (double) (XXH64(key, sizeof key, seed) >> 11) * 0x1p-53;
    return -log1p(-uniform);
}
