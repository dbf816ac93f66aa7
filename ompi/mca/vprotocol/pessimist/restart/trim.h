/* Keeps the sender logs short. A message can go once the receiver's snapshot holds it, and the
 * sender's is past it too, since a restarted sender checks what it repeats against the log. */
#pragma once

#include <stdint.h>

#include "lib/supervisor/letter.h"

/* `limit` is for this rank's messages to all peers together, in bytes. */
void trim_open(uint64_t limit);

void trim_note_growth(int peer);
void trim_after_snapshot(void);

/* Takes LETTER_SNAPSHOT_WANTED and LETTER_MAY_TRIM. */
void trim_receive(const letter_t *letter);
