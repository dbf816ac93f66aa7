/* The exports of a whole recording, which stream. export.c has what they share. */
#pragma once

#include "lib/trace/timeline.h"
#include "tools/reprise/inspect/history.h"

/* Times are nanoseconds from the start of the trace, and rise strictly on each track. A rank has
 * one track for its calls and one for its episodes, and the job has one for its own. */
typedef struct {
    void (*mark)(void *context, const mark_t *mark, uint64_t time);
    void (*episode)(void *context, const episode_t *episode, uint64_t begin, uint64_t end);
    void *context;
} exporter_t;

/* Returns the start, in nanoseconds since 1970, or 0 if the time is logical. */
uint64_t export_walk(const summary_t *summary, const exporter_t *exporter);

/* In the Trace Event Format. */
void export_perfetto(FILE *out, const summary_t *summary);

/* Dies if this build lacks OTF2, or the directory has an archive already. */
void export_otf2_check(const char *directory);
/* Dies on any error. */
void export_otf2(const char *directory, const summary_t *summary);
