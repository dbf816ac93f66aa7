/* The forms in which a recording is shown. docs/inspect.md describes them. */
#pragma once

#include <stdio.h>

#include "lib/trace/time_window.h"
#include "tools/reprise/inspect/summary.h"

/* These two print on standard output. */
void report_as_text(const summary_t *summary);
void report_as_json(const summary_t *summary);

/* A space-time diagram in SVG: a line for each rank, and an arrow for each message. */
void diagram_draw(FILE *out, const summary_t *summary, const time_window_t *shown);
