/* `reprise inspect` reads a recording and changes nothing. summary.c reads all of it once, which
 * also checks it. The summary is then printed as text or as JSON, or else lib/trace orders the
 * calls for diagram.c or an export. history.c and hang.c work out what befell a protected job, and
 * one that stands still. formatting.c has the wording that they all share. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tools/reprise/errors.h"
#include "tools/reprise/inspect/export.h"
#include "tools/reprise/inspect/report.h"
#include "tools/reprise/verb.h"

enum { MOST_LAST_CALLS = 1000000, MOST_STEPS = 100000 };

static const char *json;
static const char *svg;
static const char *perfetto;
static const char *otf2;
static const char *last;
static const char *rank;
static const char *event;
static const char *steps;

static long long integer_or(const char *option, const char *text, long long otherwise,
                            long long least, long long most)
{
    return NULL == text ? otherwise : option_integer(option, text, least, most);
}

static uint64_t chosen_event(const rank_summary_t *chosen)
{
    if (NULL != event && 0 == strcmp(event, "end")) {
        return UINT64_MAX;
    }
    const long long most = chosen->events < LLONG_MAX ? (long long) chosen->events : LLONG_MAX;
    return (uint64_t) integer_or("--event", event, 0, 0, most);
}

static FILE *create(const char *path)
{
    FILE *out = fopen(path, "we");
    if (NULL == out) {
        die("cannot write %s: %s.", path, strerror(errno));
    }
    return out;
}

static void finish(FILE *out, const char *path)
{
    if (0 != fflush(out) || 0 != ferror(out) || 0 != fclose(out)) {
        die("cannot write %s: %s.", path, strerror(errno));
    }
}

static void write_diagram(const summary_t *summary)
{
    const int centre = (int) integer_or("--rank", rank, 0, 0, summary->size - 1);
    const uint64_t width = (uint64_t) integer_or("--steps", steps, 40, 1, MOST_STEPS);
    time_window_t shown =
        time_window_around(&summary->trace, centre, chosen_event(&summary->ranks[centre]), width);
    FILE *out = create(svg);

    diagram_draw(out, summary, &shown);
    finish(out, svg);
    free(shown.marks);
}

/* For a fault that the chosen form has no place for. */
static void note_fault(const log_error_t *error)
{
    if (LOG_OK != error->status) {
        note("%s", error->text);
    }
}

static void write_file(const summary_t *summary)
{
    for (int number = 0; number < summary->size; number++) {
        note_fault(&summary->ranks[number].error);
    }
    note_fault(&summary->saved_error);
    if (NULL != svg) {
        write_diagram(summary);
    } else if (NULL != otf2) {
        export_otf2(otf2, summary);
    } else {
        FILE *out = create(perfetto);
        export_perfetto(out, summary);
        finish(out, perfetto);
    }
}

static void check_usage(char **operands)
{
    if (NULL == operands[0]) {
        usage_error("say which directory to inspect.");
    }
    if (NULL != operands[1]) {
        usage_error("inspect takes one directory, and \"%s\" is a second.", operands[1]);
    }
    if ((NULL != json) + (NULL != svg) + (NULL != perfetto) + (NULL != otf2) > 1) {
        usage_error("give only one of --json, --svg, --perfetto and --otf2.");
    }
    if (NULL != otf2) {
        export_otf2_check(otf2);
    }
    if (NULL == svg && (NULL != rank || NULL != event || NULL != steps)) {
        usage_error("--rank, --event and --steps choose what --svg draws.");
    }
}

static int inspect(char **operands)
{
    check_usage(operands);
    summary_t summary =
        summary_read(operands[0], (size_t) integer_or("--last", last, 5, 0, MOST_LAST_CALLS));

    if (NULL != svg || NULL != perfetto || NULL != otf2) {
        write_file(&summary);
    } else if (NULL != json) {
        note_fault(&summary.saved_error);
        report_as_json(&summary);
    } else {
        report_as_text(&summary);
    }

    const bool is_intact = summary_is_intact(&summary);
    summary_free(&summary);
    return is_intact ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const option_t options[] = {
    {.name = "json", .help = "print the report as JSON", .value = &json},
    {.name = "last",
     .argument = "N",
     .help = "show this many of each rank's last calls (default 5)",
     .value = &last},
    {.name = "svg",
     .argument = "FILE",
     .help = "draw messages, failures and recoveries instead of the report",
     .value = &svg},
    {.name = "rank",
     .argument = "R",
     .help = "the rank whose event the diagram is centred on (default 0)",
     .value = &rank},
    {.name = "event",
     .argument = "N",
     .help = "that event's number, or \"end\" (default: the first)",
     .value = &event},
    {.name = "steps",
     .argument = "N",
     .help = "how many steps of logical time to draw (default 40)",
     .value = &steps},
    {.name = "perfetto",
     .argument = "FILE",
     .help = "write the whole timeline as a trace that Perfetto opens",
     .value = &perfetto},
    {.name = "otf2",
     .argument = "DIR",
     .help = "write it as the OTF2 archive DIR/traces.otf2",
     .value = &otf2},
    {0},
};

const verb_t inspect_verb = {
    .name = "inspect",
    .operands = "DIR",
    .summary = "report on a recording, check it, draw it or export it",
    .description =
        "Reads the whole recording in DIR, and reports how the run ended, each rank's\n"
        "events, bytes and last calls, and the traffic between ranks. For a job that\n"
        "hangs it says who waits for whom, and for a protected one where the time went.\n"
        "The exit status is 1 if any part of the recording is damaged or missing.\n",
    .examples = "  reprise inspect log\n"
                "  reprise inspect log --json\n"
                "  reprise inspect log --svg crash.svg --rank 2 --event end\n"
                "  reprise inspect log --perfetto trace.json\n",
    .options = options,
    .run = inspect,
};
