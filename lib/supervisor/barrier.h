/* The last barrier: every rank serves its log until all have reached MPI_Finalize. Keepers run it,
 * over a binary tree, so it does not matter who dies meanwhile. */
#pragma once

#include "lib/supervisor/family.h"
#include "lib/supervisor/letter.h"

void barrier_open(const family_t *family);

/* A rank that rolls back to before MPI_Finalize is no longer finished. */
void barrier_set_finished(bool finished);
bool barrier_is_finished(void);

/* Takes LETTER_SUBTREE_STATE and LETTER_RELEASE. */
void barrier_receive(const letter_t *letter);
