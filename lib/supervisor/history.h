/* The keeper's account of its rank's failures, on disk and to the user. */
#pragma once

#include "lib/supervisor/family.h"
#include "lib/supervisor/letter.h"

/* While the process still has the program's command line. */
void history_open(const family_t *family, const char *directory);

void history_note_snapshot(void);
void history_note_failure(int signal);

/* These are about the failure that was noted last. */
int history_last_signal(void);
bool history_repeats_crash(int signal);
void history_announce_restart(void);
void history_explain_loss(const char *reason);

/* Apart from noting a failure, so that a slow disk does not delay the restart. */
void history_save(void);

/* Takes LETTER_RUNNING, LETTER_CAUGHT_UP and LETTER_RESENT. */
void history_receive(const letter_t *letter);

/* Takes LETTER_OBSTRUCTED, and tells the user once for the whole job. */
void history_explain_obstacle(const letter_t *letter);

/* The event at which the snapshot was taken. */
uint64_t history_snapshot_event(void);
