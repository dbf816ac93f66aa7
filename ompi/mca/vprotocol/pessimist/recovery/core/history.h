/* The keeper's account of its rank's failures, which it keeps up to date on disk. */
#pragma once

#include "ompi/mca/vprotocol/pessimist/recovery/core/family.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/letter.h"

void history_open(const family_t *family, const char *directory);

void history_note_snapshot(void);
void history_note_failure(int signal);

/* Apart from noting a failure, so that a slow disk does not delay the restart. */
void history_save(void);

/* Takes LETTER_RUNNING, LETTER_CAUGHT_UP and LETTER_RESENT. */
void history_receive(const letter_t *letter);

/* Takes LETTER_OBSTRUCTED, and tells the user once for the whole job. */
void history_explain_obstacle(const letter_t *letter);

/* The event at which the snapshot was taken. */
uint64_t history_snapshot_event(void);
