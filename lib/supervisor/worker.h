/* The worker's side of its family. */
#pragma once

#include "lib/supervisor/family.h"
#include "lib/supervisor/letter.h"

extern family_t worker_family;

/* Whether a dead incarnation has been where the program is, and on to a later call. */
static inline bool worker_is_repeating(void)
{
    return worker_family.page->calls < worker_family.page->most_calls;
}

/* Signs the letter and hands it to the keeper. */
void worker_send(letter_t *letter);

/* The same for a letter that holds only a value, and is about this incarnation. */
void worker_tell(int rank, letter_kind_t kind, uint64_t value);

bool worker_receive(letter_t *letter);

/* Injects a fault. */
_Noreturn void worker_die(void);
