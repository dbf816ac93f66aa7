/* Carries letters for a keeper: to and from its worker, and over TCP to and from other keepers. */
#pragma once

#include <event2/event.h>

#include "lib/supervisor/card.h"
#include "lib/supervisor/family.h"
#include "lib/supervisor/letter.h"

/* Makes a listening socket, on loopback alone unless the job `spans_hosts`, and starts its card. */
int post_listen(card_t *card, bool spans_hosts);

/* `cards` has one for each rank. `receive` is given the letters that are for this keeper. */
void post_open(struct event_base *base, const family_t *family, int listener, card_t *cards,
               void (*receive)(const letter_t *letter));

void post_send(const letter_t *letter);

/* Handles what the worker has sent so far. */
void post_collect(void);

/* Whether letters to other keepers have yet to leave. */
bool post_is_sending(void);
