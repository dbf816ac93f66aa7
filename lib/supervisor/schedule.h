/* What a keeper does by the clock: it asks for snapshots, and injects faults. */
#pragma once

#include <event2/event.h>

#include "lib/supervisor/keeper.h"

void schedule_open(struct event_base *base, const family_t *family,
                   const keeper_settings_t *settings);

void schedule_note_snapshot(void);

/* Injects one now. */
void schedule_failure(void);
