#include "tools/reprise/logging.h"

#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <unistd.h>

#include "lib/base/processor.h"
#include "lib/kernel/kernel.h"
#include "lib/log/file.h"
#include "lib/log/saved.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/parameters.h"

const char *logging_directory = "reprise-log";

/* pml/v must come last, or it finds no PML to wrap and does nothing. */
static void select_pml(void)
{
    select_components("pml", "custom");
    const char *given = parameter_get("pml");
    if (!list_has(given, "custom") && !list_has(given, "ob1")) {
        die("--mca pml %s cannot be logged. Leave it out, or use --mca pml ob1.", given);
    }
    parameter_set("pml", list_has(given, "custom") ? "custom,v" : "ob1,v");
}

void logging_prepare(const char *mode)
{
#if !REPRISE_IS_PORTED
    die(REPRISE_NOT_PORTED_TEXT);
#endif
    offer_components();
    select_pml();
    select_components("osc", "sm,pt2pt");
    parameter_set("vprotocol", "pessimist");
    parameter_set("vprotocol_pessimist_mode", mode);
    /* A wrapper script may change directory before the program starts. */
    logging_directory = log_absolute_path(logging_directory);
    parameter_set("vprotocol_pessimist_dir", logging_directory);
    preload_library(KERNEL_LIBRARY);
    (void) setenv(SAVED_LAUNCH_VARIABLE, log_format("%d", getpid()), true);
    /* So that a replay has the recording's addresses. A container may forbid it. */
    (void) personality((unsigned) personality(UINT32_MAX) | ADDR_NO_RANDOMIZE);
}
