/* A survey on standard output, for people and for scripts. docs/inspect.md describes both. */
#pragma once

#include "tools/reprise/inspect/survey.h"

void report_as_text(const survey_t *survey);
void report_as_json(const survey_t *survey);
