#pragma once

#include <stdio.h>

#include "tools/reprise/inspect/stretch.h"

/* A space-time diagram in SVG: a line for each rank, and an arrow for each message. */
void diagram_draw(FILE *out, const survey_t *survey, const stretch_t *stretch);
