/* Joining a restarted rank to the others again. Each pair goes through this by itself:
 *
 *   1. The new incarnation detaches, and says so. On hearing that, the other does the same.
 *   2. Once a side has heard it said of the present two incarnations, no more connections can come
 *      from the other. It gets rid of those that have come, and sends its receipt.
 *   3. On the other's receipt it attaches, with the sum of the two incarnations as the epoch.
 *
 * A death at any step starts the pair afresh, and letters about earlier incarnations are dropped.
 */
#pragma once

#include "lib/supervisor/letter.h"

void peers_open(void);

/* In a new incarnation, before anything else may use the PML; and once its log is ready. */
void peers_leave_all(void);
void peers_rejoin_all(void);

/* Takes LETTER_DETACHED, LETTER_UNFINISHED and LETTER_RECEIPT. */
void peers_receive(const letter_t *letter);

/* How many of the peer's first messages this process will never need again. */
uint64_t peers_messages_held(int rank);
